"""A diagnosis as blocks of a report. These modules take plain data, and fit nothing."""
