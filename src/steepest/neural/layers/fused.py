"""A convolution fused with the batch norm and max pooling that follow it."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from steepest.neural.backend import Tensor
from steepest.neural.backend.convolution import convolve
from steepest.neural.kernels.drivers import ConvSpec, prepare_conv
from steepest.neural.kernels.windows import Window
from steepest.neural.layers.basic import BatchNorm, Layer, Shape, Weights, activate
from steepest.neural.layers.spatial import Conv2D, MaxPool2D


class FusedConv(NamedTuple):
    """Up to three layers in one pass over the images.

    It has a layer's ``apply`` and ``prepared``, which take [convolution's weights, norm's weights].
    """

    convolution: Conv2D
    norm: BatchNorm | None = None
    pooling: MaxPool2D | None = None

    @classmethod
    def fuse(cls, convolution: Conv2D, later: Sequence[Layer], shape: Shape) -> "FusedConv":
        """``convolution`` with as many of the ``later`` layers as fuse, for rows of ``shape``."""
        first, second, *_ = *later[:2], None, None
        if isinstance(first, BatchNorm) and convolution.activation == "linear":
            fused, pooling = cls(convolution, first), second
        else:
            fused, pooling = cls(convolution), first
        # Pooling moves before the activation, which needs a monotonic, elementwise one.
        if not isinstance(pooling, MaxPool2D) or fused.activation == "softmax":
            return fused
        height, width, _channels = pooling._image_shape(convolution.output_shape(shape))
        window = pooling._window(height, width)
        if window != Window(window.size, window.size) or pooling.axes != convolution.axes:
            return fused
        # The fused kernel skips pixels outside every window, but a batch's moments need them.
        if fused.norm and (height % window.size[0] or width % window.size[1]):
            return fused
        return fused._replace(pooling=pooling)

    @property
    def activation(self) -> str:
        return (self.norm or self.convolution).activation

    def apply(self, weights: Sequence[Weights], x: Tensor, seed: Tensor | None) -> Tensor:
        norm = self.norm if self.norm and self.norm.measures(seed) else None
        spec, kernel, bias = self._operands(weights, x.shape[1:], batch_moments=norm is not None)
        images = x.reshape(len(x), *spec.shape)
        if norm is None:
            return self._activate(convolve(images, kernel, bias, spec)[0], spec)
        # Pooling comes before the scale. Where that is negative, it must pick the smallest value.
        sign = 1 - 2 * (weights[1]["scale"] < 0)
        out, (mean, variance) = convolve(images, sign * kernel, 0 * bias, spec)
        _, factor = norm.line(weights[1], (sign * mean + bias, variance))
        return self._activate((out - mean) * (sign * factor) + weights[1]["shift"], spec)

    def prepared(
        self, weights: Sequence[Weights], shape: Shape
    ) -> Callable[[np.ndarray], np.ndarray]:
        spec, kernel, bias = self._operands(weights, shape, batch_moments=False)
        run = prepare_conv(spec, kernel, bias)
        return lambda x: self._activate(run(x.reshape(len(x), *spec.shape)), spec)

    def _operands(
        self, weights: Sequence[Weights], shape: Shape, batch_moments: bool
    ) -> tuple[ConvSpec, Tensor, Tensor]:
        """The spec, the kernel and the bias. A norm's stored moments are folded into those two."""
        layer, shape = self.convolution, self.convolution._image_shape(shape)
        window = layer._window(*shape[:2])
        kernel = weights[0]["kernel"].reshape(*window.size, -1, layer.filters)
        bias = weights[0]["bias"]
        if self.norm and not batch_moments:
            mean, factor = self.norm.line(weights[1])
            kernel, bias = kernel * factor, (bias - mean) * factor + weights[1]["shift"]
        spec = ConvSpec(
            shape=shape,
            filters=layer.filters,
            window=window,
            pool=layer._pair(self.pooling.pool_size if self.pooling else 1),
            relu=self.activation == "relu" and not batch_moments,
            batch_moments=batch_moments,
        )
        return spec, kernel, bias

    def _activate(self, out: Tensor, spec: ConvSpec) -> Tensor:
        return self.convolution._from_images(out if spec.relu else activate(self.activation, out))
