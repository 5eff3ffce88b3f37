"""Image files, and pretrained networks for them."""
