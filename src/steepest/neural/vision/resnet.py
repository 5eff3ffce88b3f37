"""Published ResNets, read from timm's files into our own layers."""

import json
import os
from collections import Counter
from pathlib import Path

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from steepest.core.errors import SteepestError, require_extra
from steepest.neural.layers.basic import BatchNorm, Dense, Layer, Normalize
from steepest.neural.layers.residual import Residual
from steepest.neural.layers.spatial import Conv2D, GlobalAveragePool, MaxPool2D
from steepest.neural.sequential import Sequential

DEFAULT_MODEL = "timm/resnet18.a1_in1k"
_REVISIONS = {DEFAULT_MODEL: "491b427b45c94c7fb0e78b5474cc919aff584bbf"}
_ARCHITECTURES = ("resnet18", "resnet34")
_FILES = ("config.json", "model.safetensors")
_READ_ERRORS = (OSError, ValueError, KeyError, TypeError, AttributeError, SafetensorError)


class DownloadError(SteepestError):
    """The model hub could not be reached, or lacks the model."""


def pretrained(name: str | os.PathLike[str] = DEFAULT_MODEL, image_size: int = 224) -> Sequential:
    """A ResNet-18 or ResNet-34 in timm's format, by its name on Hugging Face or from a folder.

    It takes RGB images (rows, image_size, image_size, 3) with values from 0 to 255, and gives the
    probability of each class. Its batch statistics stay fixed, which suits training on few images.

    Parameters
    ----------
    name : str or path, default="timm/resnet18.a1_in1k"
        A Hugging Face repository, or a folder with config.json and model.safetensors.
    image_size : int, default=224
        The height and width of the input.
    """
    config_file, weights_file = _files(name)
    try:
        config = json.loads(config_file.read_bytes())
        if config.get("architecture") not in _ARCHITECTURES:
            raise SteepestError(f"its architecture is {config.get('architecture')!r}")
        tensors = safetensors.numpy.load_file(weights_file)
        return _build_resnet(tensors, config["pretrained_cfg"], image_size)
    except _READ_ERRORS as error:
        raise SteepestError(
            f"Cannot use {name}: {error}. It must be timm's {' or '.join(_ARCHITECTURES)}, "
            f"with the files {' and '.join(_FILES)}."
        ) from error


def _files(name: str | os.PathLike[str]) -> list[Path]:
    if os.path.isdir(name) or not isinstance(name, str):
        return [Path(name) / file for file in _FILES]
    require_extra("neural", "A pretrained network", "huggingface_hub")
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    try:
        # A copy in the cache is used without asking the hub, so that results stay the same.
        revision = _REVISIONS.get(name)
        cached = [try_to_load_from_cache(name, file, revision=revision) for file in _FILES]
        return [
            Path(
                cached_path
                if isinstance(cached_path, str)
                else hf_hub_download(name, file, revision=revision)
            )
            for cached_path, file in zip(cached, _FILES, strict=True)
        ]
    except Exception as error:  # The hub's client raises those of its own HTTP library too.
        raise DownloadError(
            f"{name} is not a folder, and could not be downloaded from Hugging Face "
            f"({type(error).__name__}). Check the name and the connection, or give a folder "
            f"that holds its {' and '.join(_FILES)}."
        ) from error


def _build_resnet(tensors: dict[str, np.ndarray], config: dict, image_size: int) -> Sequential:
    def conv_norm_weights(convolution: str, norm: str) -> list[np.ndarray]:
        kernel = tensors[f"{convolution}.weight"].transpose(2, 3, 1, 0)
        parts = ("weight", "bias", "running_mean", "running_var")
        return [kernel, np.zeros(kernel.shape[-1]), *(tensors[f"{norm}.{part}"] for part in parts)]

    layers: list[Layer] = [
        Normalize(),
        Conv2D(len(tensors["conv1.weight"]), 7, "linear", strides=2, padding=3),
        BatchNorm("relu", momentum=1.0),
        MaxPool2D(3, strides=2, padding=1),
    ]
    mean, std = 255 * np.array(config["mean"]), 255 * np.array(config["std"])
    weights = [mean, std**2, *conv_norm_weights("conv1", "bn1")]
    blocks = Counter(name.split(".")[0] for name in tensors if name.endswith(".conv2.weight"))
    for stage in sorted(blocks):
        for index in range(blocks[stage]):
            block = f"{stage}.{index}"
            downsamples = index == 0 and stage != "layer1"
            filters = len(tensors[f"{block}.conv1.weight"])
            layers.append(Residual(filters, 2 if downsamples else 1, momentum=1.0, name=block))
            weights += conv_norm_weights(f"{block}.conv1", f"{block}.bn1")
            weights += conv_norm_weights(f"{block}.conv2", f"{block}.bn2")
            if downsamples:
                weights += conv_norm_weights(f"{block}.downsample.0", f"{block}.downsample.1")
    layers += [GlobalAveragePool(name="features"), Dense(len(tensors["fc.bias"]), "softmax")]
    weights += [tensors["fc.weight"].T, tensors["fc.bias"]]
    return Sequential(layers, input_shape=(image_size, image_size, 3)).set_weights(weights)
