"""``steepest compare``: runs of ``train`` side by side."""
