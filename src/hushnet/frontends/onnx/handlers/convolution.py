"""Convolutions, plain and transposed."""

import numpy as np

from hushnet.frontends.onnx.handlers.windows import auto_pad, halves, read_windows
from hushnet.frontends.onnx.site import Site, handles
from hushnet.ir import build
from hushnet.ir.graph import Node, check_size, make, reshape
from hushnet.ir.operators import Conv


def convolve(site: Site, x: Node, weights: Node) -> Node:
    site.ignore("kernel_shape")
    windows = read_windows(site, weights.shape[2:])
    strides, dilations, pads = zip(*((w.stride, w.dilation, w.pads) for w in windows), strict=True)
    return make(Conv(strides, dilations, pads, site.attribute("group", 1)), x, weights)


def add_bias(x: Node, bias: Node | None) -> Node:
    return x + build.along(bias, 1, x.rank) if bias else x


@handles("Conv")
def _conv(site: Site) -> Node:
    return add_bias(convolve(site, site[0], site[1]), site.optional(2))


@handles("ConvTranspose")
def _conv_transpose(site: Site) -> Node:
    """A plain convolution, with the kernel flipped, of the input spread out with zeros."""
    site.ignore("kernel_shape")
    x, weights, groups = site[0], site[1], site.attribute("group", 1)
    kernel, mode = weights.shape[2:], auto_pad(site)
    windows, extra = read_windows(site, kernel), site.attribute("output_padding", [0] * len(kernel))
    sizes = site.attribute("output_shape", None)
    for i, window in enumerate(windows):
        axis, length, (before, after) = i + 2, x.shape[i + 2], window.pads
        whole = (length - 1) * window.stride + window.span + extra[i]
        if sizes or mode.startswith("SAME"):
            cropped = whole - (sizes[i - len(kernel)] if sizes else length * window.stride)
            before, after = halves(cropped, mode) if cropped > 0 else (0, cropped)
        check_size([whole - before - after])
        spread = np.arange(before - window.span + 1, whole - after)
        source, gap = np.divmod(spread, window.stride)
        is_zero = (gap != 0) | (source < 0) | (source >= length)
        x = build.take(build.pad(x, axis, 0, 1), axis, np.where(is_zero, length, source))
        weights = build.take(weights, axis, np.arange(window.kernel)[::-1])
    grouped = reshape(weights, (groups, -1, *weights.shape[1:]))
    weights = reshape(build.move_axis(grouped, 1, 2), (-1, grouped.shape[1], *kernel))
    dilations = tuple(window.dilation for window in windows)
    conv = Conv((1,) * len(kernel), dilations, ((0, 0),) * len(kernel), groups)
    return add_bias(make(conv, x, weights), site.optional(2))
