"""Pooling, one axis at a time: overlapping windows then share their partial maxima."""

import numpy as np

from hushnet.arrays import Array
from hushnet.frontends.onnx.handlers.windows import Window, read_windows
from hushnet.frontends.onnx.site import Site, handles
from hushnet.ir import build
from hushnet.ir.graph import Node, constant, elementwise
from hushnet.ir.problems import Unsupported


def _cells(site: Site, length: int, window: Window) -> Array:
    """[window, cell]: indices into an axis, which stray outside it where it is padded."""
    before, after = window.pads
    room = length + before + after - window.span
    count = (
        -(-room // window.stride) if site.attribute("ceil_mode", 0) else room // window.stride
    ) + 1
    starts = np.arange(count) * window.stride - before
    if site.attribute("ceil_mode", 0):
        starts = starts[starts < length]
    if not len(starts):
        raise ValueError(f"its window is larger than the input, of shape {site[0].shape}")
    return starts[:, None] + np.arange(window.kernel) * window.dilation


def _pool(kind: str, x: Node, axis: int, cells: Array) -> Node:
    return build.squeeze(build.reduce(kind, build.take(x, axis, cells), [axis + 1]), [axis + 1])


def _counted(site: Site, cells: Array, length: int, window: Window) -> Array:
    if not site.attribute("count_include_pad", 0):
        return (cells >= 0) & (cells < length)
    counted = cells < length + window.pads[1]
    if site.opset >= 22 and not site.from_pytorch and not counted.all():
        raise Unsupported(
            "its last window overhangs the padding, and ONNX's own tests and ONNX Runtime disagree "
            "on the divisor",
            "count_include_pad=0, or padding in place of ceil_mode",
        )
    return counted


def _window_sums(site: Site, x: Node, *, average: bool) -> Node:
    for axis, window in enumerate(read_windows(site, site.attribute("kernel_shape")), 2):
        length = x.shape[axis]
        cells = _cells(site, length, window)
        inside = (cells >= 0) & (cells < length)
        padded = x if inside.all() else build.pad(x, axis, 0, 1)
        x = _pool("sum", padded, axis, np.where(inside, cells, length))
        if average:
            counts = _counted(site, cells, length, window).sum(1)
            x = x / build.along(constant(counts, x.dtype), axis, x.rank)
    return x


@handles("AveragePool")
def _average_pool(site: Site) -> Node:
    return _window_sums(site, site[0], average=True)


@handles("MaxPool")
def _max_pool(site: Site) -> Node:
    site.ignore("storage_order")
    x = site[0]
    for axis, window in enumerate(read_windows(site, site.attribute("kernel_shape")), 2):
        cells = _cells(site, x.shape[axis], window)
        inside = (cells >= 0) & (cells < x.shape[axis])
        if not inside.any(1).all():
            raise ValueError("a window lies wholly in the padding")
        # Repeating a real cell in place of padding leaves the maximum as it is.
        real = np.take_along_axis(cells, inside.argmax(1)[:, None], 1)
        x = _pool("max", x, axis, np.where(inside, cells, real))
    return x


@handles("LpPool", "GlobalLpPool")
def _lp_pool(site: Site) -> Node:
    p = site.attribute("p", 2)
    powers = elementwise("pow", elementwise("abs", site[0]), p)
    if site.node.op_type == "LpPool":
        return elementwise("pow", _window_sums(site, powers, average=False), 1 / p)
    return elementwise("pow", build.reduce("sum", powers, range(2, powers.rank)), 1 / p)


@handles("GlobalAveragePool")
def _global_average_pool(site: Site) -> Node:
    return build.mean(site[0], range(2, site[0].rank))


@handles("GlobalMaxPool")
def _global_max_pool(site: Site) -> Node:
    return build.reduce("max", site[0], range(2, site[0].rank))
