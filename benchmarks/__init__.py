"""Speed, memory and quality against peer libraries: ``python -m benchmarks --help``."""
