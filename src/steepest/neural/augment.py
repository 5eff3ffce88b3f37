"""Random changes that keep a row's label, made inside the training step on the device.

Strengths are arrays, so a new strength compiles nothing; a change of strength 0 is left out.
"""

from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from steepest.core.errors import SteepestError
from steepest.core.validation import check_number
from steepest.neural.chance import branch, normal, uniform
from steepest.neural.inputs import numbers
from steepest.neural.runtime import compiled

WARP_KNOTS = 4  # A warp moves a grid of this many points a side, and the pixels between follow.


class _Augmentation(eqx.Module):
    def apply(self, x: Any, seed: Any) -> Any:
        raise NotImplementedError

    def __call__(self, X: Any, seed: int = 0) -> np.ndarray:
        """Changed copies of the rows of ``X``, to see what training would be given."""
        check_number("seed", seed, 0, 2**32 - 1, whole=True)
        rows = numbers(X, "X").astype(np.float32, copy=False)
        return np.array(compiled(_preview, ())(self, rows, np.uint32(seed)))


def _preview(augmentation: _Augmentation, rows: Any, seed: Any) -> Any:
    return augmentation.apply(rows, seed)


def _strength(name: str, value: float, most: float) -> np.ndarray | None:
    check_number(name, value, 0, most)
    return np.asarray(value, np.float32) if value else None


class ImageAugmentation(_Augmentation):
    """Change each image by its own random amounts, up to these. Edge pixels fill any gap.

    Parameters
    ----------
    rotate
        Degrees, either way.
    scale
        The share by which it grows or shrinks.
    shift, warp
        Shares of its side by which all of it moves, and by which its parts move apart smoothly.
    noise
        The deviation of the noise added, as a share of that image's range of values.
    flip
        Mirror half of the images, left to right.
    """

    rotate: Any
    scale: Any
    shift: Any
    warp: Any
    noise: Any
    flip: bool = eqx.field(static=True)

    def __init__(
        self,
        rotate: float = 0.0,
        scale: float = 0.0,
        shift: float = 0.0,
        warp: float = 0.0,
        noise: float = 0.0,
        flip: bool = False,
    ) -> None:
        self.rotate, self.scale = _strength("rotate", rotate, 180), _strength("scale", scale, 0.9)
        self.shift, self.warp = _strength("shift", shift, 1), _strength("warp", warp, 1)
        self.noise, self.flip = _strength("noise", noise, 1), bool(flip)

    def apply(self, x: Any, seed: Any) -> Any:
        if x.ndim not in (3, 4):
            raise SteepestError(
                "ImageAugmentation needs rows of shape (height, width) or (height, width, "
                f"channels); they have shape {x.shape[1:]}."
            )
        images = x.reshape(*x.shape[:3], -1)
        each = (len(x), 1, 1, 1)
        if self.flip:
            images = jnp.where(uniform(branch(seed, 0), each) < 0.5, images[:, :, ::-1], images)
        if any(one is not None for one in (self.rotate, self.scale, self.shift, self.warp)):
            images = _sample(images, *self._sources(images.shape[:3], branch(seed, 1)))
        if self.noise is not None:
            span = jnp.ptp(images.reshape(len(x), -1), axis=1).reshape(each)
            images += self.noise * span * normal(branch(seed, 2), images.shape)
        return images.reshape(x.shape)

    def _sources(self, shape: tuple[int, ...], seed: Any) -> tuple[Any, Any]:
        """The row and column that each output pixel is taken from."""
        count, height, width = shape

        def draw(number: int, most: Any, *each: int) -> Any:
            limit = 0.0 if most is None else most
            return uniform(branch(seed, number), (count, *(each or (1, 1))), -limit, limit)

        angle, zoom = jnp.deg2rad(draw(0, self.rotate)), 1 + draw(1, self.scale)
        # The barrier stops XLA from working these out again for every pixel.
        cos, sin, down, across = jax.lax.optimization_barrier(
            (jnp.cos(angle) / zoom, jnp.sin(angle) / zoom, draw(2, self.shift), draw(3, self.shift))
        )
        if self.warp is not None:
            tall, wide = _between_knots(height), _between_knots(width)
            down += tall @ draw(4, self.warp, WARP_KNOTS, WARP_KNOTS) @ wide.T
            across += tall @ draw(5, self.warp, WARP_KNOTS, WARP_KNOTS) @ wide.T
        y = np.arange(height, dtype=np.float32)[:, None] - (height - 1) / 2
        x = np.arange(width, dtype=np.float32) - (width - 1) / 2
        return (
            cos * y - sin * x + down * height + (height - 1) / 2,
            sin * y + cos * x + across * width + (width - 1) / 2,
        )


def _between_knots(length: int) -> np.ndarray:
    """(length, knots): each knot's pull on each pixel, which fades as a cosine."""
    distance = np.abs(np.linspace(0, WARP_KNOTS - 1, length)[:, None] - np.arange(WARP_KNOTS))
    return ((1 + np.cos(np.pi * np.minimum(distance, 1))) / 2).astype(np.float32)


def _sample(images: Any, rows: Any, columns: Any) -> Any:
    """Bilinear interpolation: the four nearest pixels, weighted by how near they are."""
    count, height, width, channels = images.shape
    rows, columns = rows.clip(0, height - 1), columns.clip(0, width - 1)
    top, left = rows.astype(np.int32), columns.astype(np.int32)
    low, right = (rows - top)[..., None], (columns - left)[..., None]
    corner = (np.arange(count, dtype=np.int32)[:, None, None] * height + top) * width + left
    pixels = images.reshape(-1, channels)

    def at(offset: int) -> Any:  # A neighbour beyond the edge has weight 0.
        return pixels.take(corner + offset, axis=0, mode="clip")

    upper = at(0) * (1 - right) + at(1) * right
    return upper * (1 - low) + (at(width) * (1 - right) + at(width + 1) * right) * low


class AudioAugmentation(_Augmentation):
    """Mix noise into waveforms (samples,) or (samples, channels), each by its own random amount.

    Parameters
    ----------
    background
        Recordings of noise, of any lengths, at the waveforms' sample rate. Each waveform gets a
        random stretch of them. The default is white noise.
    snr
        The lowest and highest ratio of signal to noise, in decibels.
    shift
        The share of its length by which a waveform moves, either way; silence fills the gap.
    gain
        Decibels by which the mixture gets louder or softer.
    """

    background: Any
    snr: Any
    shift: Any
    gain: Any

    def __init__(
        self,
        background: Sequence[Any] | None = None,
        snr: tuple[float, float] = (5.0, 20.0),
        shift: float = 0.0,
        gain: float = 0.0,
    ) -> None:
        self.background = None
        if background is not None:
            given = background if len(background) and np.ndim(background[0]) else [background]
            clips = [numbers(clip, "background") for clip in given]
            self.background = np.concatenate(
                [clip.reshape(len(clip), -1).mean(1, dtype=np.float32) for clip in clips]
            )
        self.snr = numbers(np.atleast_1d(snr), "snr").astype(np.float32)[[0, -1]]
        self.shift, self.gain = _strength("shift", shift, 1), _strength("gain", gain, 60)

    def apply(self, x: Any, seed: Any) -> Any:
        if x.ndim not in (2, 3):
            raise SteepestError(
                "AudioAugmentation needs rows of shape (samples,) or (samples, channels); "
                f"they have shape {x.shape[1:]}."
            )
        count, length = x.shape[:2]
        waves, times = x.reshape(count, length, -1), np.arange(length, dtype=np.int32)

        def draw(number: int, low: Any, high: Any) -> Any:
            return uniform(branch(seed, number), (count, 1, 1), low, high)

        def loudness(sound: Any) -> Any:
            return jnp.sqrt(jnp.mean(sound**2, axis=(1, 2), keepdims=True))

        level = loudness(waves) * 10 ** (-draw(0, *self.snr) / 20)
        if self.shift is not None:
            moved = times[:, None] + (draw(1, -self.shift, self.shift) * length).astype(np.int32)
            inside = (moved >= 0) & (moved < length)
            waves = inside * jnp.take_along_axis(waves, moved.clip(0, length - 1), axis=1)
        if self.background is None:
            noise = normal(branch(seed, 2), waves.shape)
        else:
            starts = draw(2, 0, len(self.background)).astype(np.int32)
            noise = self.background.take(starts + times[:, None], mode="wrap")
        waves += noise * (level / jnp.maximum(loudness(noise), 1e-12))
        if self.gain is not None:
            waves *= 10 ** (draw(3, -self.gain, self.gain) / 20)
        return waves.reshape(x.shape)
