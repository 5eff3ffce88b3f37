"""Image files, and pretrained networks for them."""

from steepest.core.errors import require_extra

require_extra("neural", "Working with images", "PIL")
