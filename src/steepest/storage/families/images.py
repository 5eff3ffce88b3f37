from steepest.storage.records import Upgrade

CLASSES = {
    "ImageModel": "steepest.jobs.images.model.ImageModel",
}
FROM_FORMAT_1 = {
    "images.ImageModel": Upgrade("ImageModel"),
}
