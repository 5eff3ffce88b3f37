"""The search behind ``train``: linear, forest and boosting candidates, tuned and blended."""

from steepest.jobs.search.choice import Choice, choose_model

__all__ = ["Choice", "choose_model"]
