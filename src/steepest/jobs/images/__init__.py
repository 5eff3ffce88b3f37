"""Train on a folder of images, with a subfolder for each class; predict and score image files."""

from steepest.models.images import require_image_extra

require_image_extra()
