"""Files of each format to cells, and frames back to files."""
