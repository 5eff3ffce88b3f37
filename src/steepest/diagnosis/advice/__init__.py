"""What to try next: changes to the model, each refitted and compared on the same folds."""
