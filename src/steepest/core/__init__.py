"""What every method shares: kernels, threads, losses, validation and errors."""
