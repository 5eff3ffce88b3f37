from steepest.storage.records import Upgrade

CLASSES = {
    "ImageModel": "steepest.models.images.ImageModel",
}
FROM_FORMAT_1 = {
    "images.ImageModel": Upgrade("ImageModel"),
}
