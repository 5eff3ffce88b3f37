"""Random changes that keep a row's label, made inside the training step on the device.

Strengths are arrays, so a new strength compiles nothing. A strength of 0 is stored as ``None``,
which leaves that change out of the compiled code.
"""

from collections.abc import Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from steepest.core.errors import SteepestError
from steepest.core.validation import check_number
from steepest.neural.backend import Tensor
from steepest.neural.backend.prng import fold_in, normal, uniform
from steepest.neural.backend.runtime import jit
from steepest.neural.training.inputs import to_finite_array

WARP_KNOTS = 4  # A warp moves a grid of this many points a side, and the pixels between follow.


class Augmentation(eqx.Module):
    def apply(self, x: Tensor, seed: Tensor) -> Tensor:
        raise NotImplementedError

    def __call__(self, X: ArrayLike, seed: int = 0) -> np.ndarray:
        """Augmented copies of the rows of ``X``, to see what training would be given."""
        check_number("seed", seed, 0, 2**32 - 1, whole=True)
        rows = to_finite_array(X, "X").astype(np.float32, copy=False)
        return np.array(jit(_preview, ())(self, rows, np.uint32(seed)))


def _preview(augmentation: Augmentation, rows: Tensor, seed: Tensor) -> Tensor:
    return augmentation.apply(rows, seed)


def _strength(name: str, value: float, maximum: float) -> np.ndarray | None:
    check_number(name, value, 0, maximum)
    return np.asarray(value, np.float32) if value else None


class ImageAugmentation(Augmentation):
    """Change each image by its own random amounts, up to these. Edge pixels fill any gap.

    Parameters
    ----------
    rotate : float, default=0.0
        The largest rotation in degrees, either way.
    scale : float, default=0.0
        The largest fraction by which the image grows or shrinks.
    shift : float, default=0.0
        The largest translation, as a fraction of the side.
    warp : float, default=0.0
        The largest smooth local displacement, as a fraction of the side.
    noise : float, default=0.0
        The standard deviation of added noise, as a fraction of the image's range of values.
    flip : bool, default=False
        Mirror half of the images, left to right.
    """

    rotate: Tensor | None
    scale: Tensor | None
    shift: Tensor | None
    warp: Tensor | None
    noise: Tensor | None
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

    def apply(self, x: Tensor, seed: Tensor) -> Tensor:
        if x.ndim not in (3, 4):
            raise SteepestError(
                "ImageAugmentation needs rows of shape (height, width) or (height, width, "
                f"channels); they have shape {x.shape[1:]}."
            )
        images = x.reshape(*x.shape[:3], -1)
        per_image = (len(x), 1, 1, 1)
        if self.flip:
            is_flipped = uniform(fold_in(seed, 0), per_image) < 0.5
            images = jnp.where(is_flipped, images[:, :, ::-1], images)
        if any(limit is not None for limit in (self.rotate, self.scale, self.shift, self.warp)):
            rows, columns = self._source_coordinates(images.shape[:3], fold_in(seed, 1))
            images = _bilinear_sample(images, rows, columns)
        if self.noise is not None:
            value_range = jnp.ptp(images.reshape(len(x), -1), axis=1).reshape(per_image)
            images += self.noise * value_range * normal(fold_in(seed, 2), images.shape)
        return images.reshape(x.shape)

    def _source_coordinates(self, shape: tuple[int, ...], seed: Tensor) -> tuple[Tensor, Tensor]:
        """The row and column that each output pixel is taken from."""
        count, height, width = shape

        def draw(index: int, strength: Tensor, *shape: int) -> Tensor:
            limit = 0.0 if strength is None else strength
            return uniform(fold_in(seed, index), (count, *(shape or (1, 1))), -limit, limit)

        angle, zoom = jnp.deg2rad(draw(0, self.rotate)), 1 + draw(1, self.scale)
        # The barrier stops XLA from working these out again for every pixel.
        cos, sin, row_shift, column_shift = jax.lax.optimization_barrier(
            (jnp.cos(angle) / zoom, jnp.sin(angle) / zoom, draw(2, self.shift), draw(3, self.shift))
        )
        if self.warp is not None:
            row_basis, column_basis = _knot_basis(height), _knot_basis(width)
            row_shift += row_basis @ draw(4, self.warp, WARP_KNOTS, WARP_KNOTS) @ column_basis.T
            column_shift += row_basis @ draw(5, self.warp, WARP_KNOTS, WARP_KNOTS) @ column_basis.T
        y = np.arange(height, dtype=np.float32)[:, None] - (height - 1) / 2
        x = np.arange(width, dtype=np.float32) - (width - 1) / 2
        return (
            cos * y - sin * x + row_shift * height + (height - 1) / 2,
            sin * y + cos * x + column_shift * width + (width - 1) / 2,
        )


def _knot_basis(length: int) -> np.ndarray:
    """(length, knots): each knot's weight at each pixel, for cosine interpolation."""
    distance = np.abs(np.linspace(0, WARP_KNOTS - 1, length)[:, None] - np.arange(WARP_KNOTS))
    return ((1 + np.cos(np.pi * np.minimum(distance, 1))) / 2).astype(np.float32)


def _bilinear_sample(images: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """Bilinear interpolation: the four nearest pixels, weighted by how near they are."""
    count, height, width, channels = images.shape
    rows, columns = rows.clip(0, height - 1), columns.clip(0, width - 1)
    top, left = rows.astype(np.int32), columns.astype(np.int32)
    row_fraction, column_fraction = (rows - top)[..., None], (columns - left)[..., None]
    corner = (np.arange(count, dtype=np.int32)[:, None, None] * height + top) * width + left
    pixels = images.reshape(-1, channels)

    def pixel(offset: int) -> Tensor:  # A neighbour beyond the edge has weight 0.
        return pixels.take(corner + offset, axis=0, mode="clip")

    upper = pixel(0) * (1 - column_fraction) + pixel(1) * column_fraction
    lower = pixel(width) * (1 - column_fraction) + pixel(width + 1) * column_fraction
    return upper * (1 - row_fraction) + lower * row_fraction


class AudioAugmentation(Augmentation):
    """Mix noise into waveforms (samples,) or (samples, channels), each by its own random amount.

    Parameters
    ----------
    background : sequence of array-like, default=None
        Recordings of noise, of any lengths, at the waveforms' sample rate. Each waveform gets a
        random stretch of them. The default is white noise.
    snr : tuple of two floats, default=(5.0, 20.0)
        The lowest and highest ratio of signal to noise, in decibels.
    shift : float, default=0.0
        The largest shift either way, as a fraction of the length. Silence fills the gap.
    gain : float, default=0.0
        The largest change in the mixture's loudness, in decibels.
    """

    background: Tensor | None
    snr: Tensor
    shift: Tensor | None
    gain: Tensor | None

    def __init__(
        self,
        background: Sequence[Tensor] | None = None,
        snr: tuple[float, float] = (5.0, 20.0),
        shift: float = 0.0,
        gain: float = 0.0,
    ) -> None:
        self.background = None
        if background is not None:
            recordings = background if len(background) and np.ndim(background[0]) else [background]
            clips = [to_finite_array(clip, "background") for clip in recordings]
            self.background = np.concatenate(
                [clip.reshape(len(clip), -1).mean(1, dtype=np.float32) for clip in clips]
            )
        self.snr = to_finite_array(np.atleast_1d(snr), "snr").astype(np.float32)[[0, -1]]
        self.shift, self.gain = _strength("shift", shift, 1), _strength("gain", gain, 60)

    def apply(self, x: Tensor, seed: Tensor) -> Tensor:
        if x.ndim not in (2, 3):
            raise SteepestError(
                "AudioAugmentation needs rows of shape (samples,) or (samples, channels); "
                f"they have shape {x.shape[1:]}."
            )
        count, length = x.shape[:2]
        waves, times = x.reshape(count, length, -1), np.arange(length, dtype=np.int32)

        def draw(index: int, low: Tensor, high: Tensor) -> Tensor:
            return uniform(fold_in(seed, index), (count, 1, 1), low, high)

        def rms(sound: Tensor) -> Tensor:
            return jnp.sqrt(jnp.mean(sound**2, axis=(1, 2), keepdims=True))

        noise_rms = rms(waves) * 10 ** (-draw(0, *self.snr) / 20)
        if self.shift is not None:
            shifts = (draw(1, -self.shift, self.shift) * length).astype(np.int32)
            source_times = times[:, None] + shifts
            inside = (source_times >= 0) & (source_times < length)
            waves = inside * jnp.take_along_axis(waves, source_times.clip(0, length - 1), axis=1)
        if self.background is None:
            noise = normal(fold_in(seed, 2), waves.shape)
        else:
            starts = draw(2, 0, len(self.background)).astype(np.int32)
            noise = self.background.take(starts + times[:, None], mode="wrap")
        waves += noise * (noise_rms / jnp.maximum(rms(noise), 1e-12))
        if self.gain is not None:
            waves *= 10 ** (draw(3, -self.gain, self.gain) / 20)
        return waves.reshape(x.shape)
