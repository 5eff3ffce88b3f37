"""Where the table lies among the cells: its header, and the rows that are not data."""
