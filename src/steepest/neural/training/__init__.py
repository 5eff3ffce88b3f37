"""Training: inputs, batches, the loop over epochs, and the two ways to take its steps."""
