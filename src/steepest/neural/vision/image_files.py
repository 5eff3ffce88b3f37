"""Image files as rows for a network, read a batch at a time."""

import contextlib
import copy
import os
import tempfile
import threading
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from steepest.core.errors import SteepestError
from steepest.core.threads import map_threads
from steepest.neural.layers.basic import Shape

# Pillow knows more formats, but some of its readers run other programs.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "PPM")
_MAX_PIXELS = 150_000_000


class UnreadableImageError(SteepestError):
    def __init__(self, path: str | os.PathLike[str], reason: str) -> None:
        super().__init__(f"Cannot read the image {path}: {reason}. Replace it or remove it.")
        self.reason = reason


def open_image(
    path: str | os.PathLike[str], min_size: tuple[int, int]
) -> tuple[Image.Image, tuple[int, int]]:
    """The image as a viewer shows it, in grey or RGB, with white behind what is transparent.

    A JPEG is decoded at a fraction of its size, down to ``min_size``, so the size on file is
    returned too.
    """
    try:
        with Image.open(path, formats=_FORMATS) as image:
            size = image.size
            if size[0] * size[1] > _MAX_PIXELS:
                raise Image.DecompressionBombError
            image.draft(None, (max(min_size), max(min_size)))
            image.load()
            # Pillow turns the image and then writes its tags again, which fails on a mistyped one.
            with contextlib.suppress(Exception):
                ImageOps.exif_transpose(image, in_place=True)
            return _to_eight_bit(image), size
    except Image.DecompressionBombError:
        reason = f"it has over {_MAX_PIXELS:,} pixels"
    except Image.UnidentifiedImageError:
        reason = f"it is empty, damaged or none of {', '.join(_FORMATS)}"
    except (OSError, ValueError, SyntaxError, EOFError, TypeError) as error:
        reason = getattr(error, "strerror", None) or f"it is damaged ({error})"
    raise UnreadableImageError(path, reason)


def _to_eight_bit(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # Pillow's own conversion would clip, not scale.
        values = np.nan_to_num(np.asarray(image, np.float64), posinf=0, neginf=0)
        # Only 16 bits say where white is. Otherwise the image's own values must.
        black, white = min(values.min(), 0), max(values.max(), 1)
        if image.mode != "F" and (image.mode != "I" or image.format != "TIFF"):
            white = 65535
        elif 1 < white <= 255 and not (values % 1).any():
            white = 255
        return Image.fromarray(
            ((values - black) * (255 / (white - black))).round().astype(np.uint8)
        )
    if image.has_transparency_data:
        background = Image.new("RGBA", image.size, "white")
        return Image.alpha_composite(background, image.convert("RGBA")).convert("RGB")
    return image if image.mode in ("L", "RGB") else image.convert("RGB")


def read_image(path: str | os.PathLike[str], shape: Shape) -> np.ndarray:
    """Bytes of ``shape``: (height, width), or with 1 or 3 channels. It is stretched to fit."""
    size = (shape[1], shape[0])
    image, _ = open_image(path, size)
    image = image.resize(size, Image.Resampling.BICUBIC, reducing_gap=3.0)
    return np.asarray(image.convert("RGB" if shape[2:] == (3,) else "L")).reshape(shape)


class _DiskCache:
    """Decoded images in a temporary file. One that finds no room there is decoded again."""

    def __init__(self, images: int) -> None:
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._is_cached, self._lock = np.zeros(images, bool), threading.Lock()

    def get(self, slot: int, out: np.ndarray) -> bool:
        with self._lock:
            if not self._is_cached[slot]:
                return False
            self._file.seek(slot * out.nbytes)
            return self._file.readinto(out.data) == out.nbytes

    def put(self, slot: int, image: np.ndarray) -> None:
        with self._lock, contextlib.suppress(OSError):
            self._file.seek(slot * image.nbytes)
            self._is_cached[slot] = self._file.write(image.data) == image.nbytes


class ImageFiles:
    """Stands for an array of bytes (files, *shape) in ``fit`` and ``predict``; holds only paths.

    Parameters
    ----------
    paths : sequence of str or path
        The image files, one for each row.
    shape : tuple of int
        (height, width), or (height, width, 1 or 3). Each image is stretched to it.
    cache : bool, default=False
        Decode each image once and keep it in a temporary file, which pays over several epochs.
    """

    dtype = np.dtype(np.uint8)

    def __init__(
        self, paths: Sequence[str | os.PathLike[str]], shape: Shape, cache: bool = False
    ) -> None:
        if len(shape) < 2 or tuple(shape[2:]) not in ((), (1,), (3,)) or not len(paths):
            raise SteepestError("ImageFiles needs paths, and a shape (height, width, 1 or 3).")
        self._paths = np.array([os.fspath(path) for path in paths], object)
        self._slots, self._row_shape = np.arange(len(paths)), tuple(shape)
        self._cache = _DiskCache(len(paths)) if cache else None

    @property
    def paths(self) -> list[str]:
        return self._paths[self._slots].tolist()

    @property
    def shape(self) -> Shape:
        return (len(self), *self._row_shape)

    def __len__(self) -> int:
        return len(self._slots)

    def subset(self, rows: Any) -> "ImageFiles":
        selection = copy.copy(self)
        selection._slots = self._slots[rows]
        return selection

    def __getitem__(self, rows: Any) -> np.ndarray:
        slots = self._slots[rows]
        out = np.empty((slots.size, *self._row_shape), np.uint8)

        def decode(job: tuple[int, np.ndarray]) -> None:
            slot, image = job
            image[:] = read_image(self._paths[slot], self._row_shape)
            if self._cache:
                self._cache.put(slot, image)

        pairs = zip(slots.ravel().tolist(), out, strict=True)
        map_threads(
            decode, [pair for pair in pairs if not (self._cache and self._cache.get(*pair))]
        )
        return out.reshape(*slots.shape, *self._row_shape)

    def take(self, rows: np.ndarray, *, out: np.ndarray, **_: Any) -> None:
        out[...] = self[rows]
