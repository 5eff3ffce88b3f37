"""The model of an image folder."""

from steepest.jobs.images import ImageModel

CLASSES = (ImageModel,)
