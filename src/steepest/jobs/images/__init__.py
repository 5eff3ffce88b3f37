"""Train on a folder of images, with a subfolder for each class; predict and score image files."""

from steepest.core.lazy_imports import lazy_getattr
from steepest.models.images import require_image_extra

require_image_extra()
__getattr__ = lazy_getattr(__name__, {"train_images": "run"})
