"""Table schemas, and atomic reads and writes."""
