"""The search behind ``train``: linear, forest and boosting candidates, tuned and blended."""
