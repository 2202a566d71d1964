"""One module per format, each giving a table of images and a table of pairs."""
