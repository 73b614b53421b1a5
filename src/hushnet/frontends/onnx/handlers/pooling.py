"""Pooling."""

import math
from dataclasses import replace

from hushnet.frontends.onnx.handlers.windows import Window, read_windows
from hushnet.frontends.onnx.site import Site, handles
from hushnet.ir import build
from hushnet.ir.composites import Pool
from hushnet.ir.graph import Node, elementwise
from hushnet.ir.problems import Unsupported


def _pads(site: Site, length: int, window: Window) -> tuple[int, int]:
    """With `ceil_mode` the last window may overhang, but must start before the input ends."""
    (before, after), stride = window.pads, window.stride
    if not site.attribute("ceil_mode", 0):
        return before, after
    room = length + before + after - window.span
    last_start = min(-(-room // stride), (length + before - 1) // stride) * stride
    needed = max(last_start, 0) + window.span - length - before
    return before, after if needed <= after < needed + stride or last_start < 0 else max(needed, 0)


def _pool(site: Site, kind: str) -> tuple[Pool, tuple[tuple[int, int], ...]]:
    """Also the padding as the model states it."""
    windows = read_windows(site, site.attribute("kernel_shape"))
    kernel, strides, dilations, stated = zip(
        *((w.kernel, w.stride, w.dilation, w.pads) for w in windows), strict=True
    )
    pads = tuple(_pads(site, *pair) for pair in zip(site[0].shape[2:], windows, strict=True))
    return Pool(kind, kernel, strides, dilations, pads, ((0, 0),) * len(pads)), stated


@handles("AveragePool")
def _average_pool(site: Site) -> Node:
    pool, stated = _pool(site, "mean")
    if site.attribute("count_include_pad", 0):
        counted = tuple(map(min, pool.pads, stated))
        if site.opset >= 22 and not site.from_pytorch and counted != pool.pads:
            raise Unsupported(
                "its last window overhangs the padding, and ONNX's own tests and ONNX Runtime "
                "disagree on the divisor",
                "count_include_pad=0, or padding in place of ceil_mode",
            )
        pool = replace(pool, counted=counted)
    return site.composite(pool, site[0])


@handles("MaxPool")
def _max_pool(site: Site) -> Node:
    site.ignore("storage_order")
    x, pool = site[0], _pool(site, "max")[0]
    if not all(pool.divisors(x.shape, axis).all() for axis in range(2, x.rank)):
        raise ValueError("a window lies wholly in the padding")
    return site.composite(pool, x)


@handles("LpPool", "GlobalLpPool")
def _lp_pool(site: Site) -> Node:
    p = site.attribute("p", 2)
    powers = elementwise("pow", elementwise("abs", site[0]), p)
    if site.node.op_type == "GlobalLpPool":
        return elementwise("pow", build.reduce("sum", powers, range(2, powers.rank)), 1 / p)
    pool = _pool(site, "mean")[0]
    means = site.composite(replace(pool, counted=pool.pads), powers)
    return elementwise("pow", means * math.prod(pool.kernel), 1 / p)


@handles("GlobalAveragePool", "GlobalMaxPool")
def _global_pool(site: Site) -> Node:
    kind = "max" if site.node.op_type == "GlobalMaxPool" else "mean"
    return site.composite(Pool.over_all(kind, site[0].shape), site[0])
