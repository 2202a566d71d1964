"""One entry module per rule: read tables, call the library, write tables."""
