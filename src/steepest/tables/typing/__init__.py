"""Type inference: parse the cells of each column, and decide how the column is used."""
