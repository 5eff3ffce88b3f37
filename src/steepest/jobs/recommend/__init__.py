"""``steepest recommend``: a file of ratings or clicks in; a model, its scores and lists out."""

from steepest.jobs.recommend.run import train_recommender

__all__ = ["train_recommender"]
