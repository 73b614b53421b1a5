"""Normalization layers."""

from collections.abc import Sequence

import numpy as np

from hushnet.frontends.onnx.site import Site, handles
from hushnet.ir import build
from hushnet.ir.graph import Node, elementwise, reshape


@handles("BatchNormalization")
def _batch_normalization(site: Site) -> Node:
    site.ignore("momentum")
    site.choice("training_mode", 0)
    site.choice("spatial", 1)
    x = site[0]
    scale, bias, mean, variance = (
        build.along(build.cast(node, x.dtype), min(1, x.rank - 1), x.rank)
        for node in site.all()[1:]
    )
    factor = scale / elementwise("sqrt", variance + site.attribute("epsilon", 1e-5))
    return x * factor + (bias - mean * factor)


def _inverse_root(square: Node, site: Site) -> Node:
    return 1 / elementwise("sqrt", square + float(site.attribute("epsilon", 1e-5)))


def _standardize(site: Site, x: Node, axes: Sequence[int]) -> tuple[Node, Node, Node]:
    """The result, the mean, and the inverse of the deviation."""
    site.ignore("stash_type")
    wide = build.widened(x)
    centred = wide - (mean := build.mean(wide, axes))
    factor = _inverse_root(build.mean(centred * centred, axes), site)
    return build.cast(centred * factor, x.dtype), mean, factor


def _per_channel(site: Site, x: Node) -> Node:
    return x * build.along(site[1], 1, x.rank) + build.along(site[2], 1, x.rank)


@handles("InstanceNormalization")
def _instance_normalization(site: Site) -> Node:
    return _per_channel(site, _standardize(site, site[0], range(2, site[0].rank))[0])


@handles("GroupNormalization")
def _group_normalization(site: Site) -> Node:
    x, groups = site[0], site.attribute("num_groups")
    grouped = reshape(x, (x.shape[0], groups, -1, *x.shape[2:]))
    result = _standardize(site, grouped, range(2, grouped.rank))[0]
    if site.opset < 21:  # The scale and the bias were per group.
        return reshape(_per_channel(site, result), x.shape)
    return _per_channel(site, reshape(result, x.shape))


def _last_axes(site: Site) -> range:
    return range(build.axis_of(site[0], site.attribute("axis", -1)), site[0].rank)


@handles("LayerNormalization")
def _layer_normalization(site: Site) -> list[Node]:
    result, mean, factor = _standardize(site, site[0], _last_axes(site))
    bias = site.optional(2)
    return [result * site[1] + bias if bias else result * site[1], mean, factor]


@handles("RMSNormalization")
def _rms_normalization(site: Site) -> Node:
    site.ignore("stash_type")
    x = build.widened(site[0])
    result = x * _inverse_root(build.mean(x * x, _last_axes(site)), site)
    return build.cast(result, site[1].dtype) * site[1]


@handles("MeanVarianceNormalization")
def _mean_variance_normalization(site: Site) -> Node:
    axes = site.attribute("axes", (0, 2, 3))
    centred = site[0] - build.mean(site[0], axes)
    return centred / (
        elementwise("sqrt", build.mean(centred * centred, axes))
        + float(site.attribute("epsilon", 1e-9))
    )


@handles("LpNormalization")
def _lp_normalization(site: Site) -> Node:
    x, axes = site[0], [site.attribute("axis", -1)]
    if site.choice("p", 2, 1) == 1:
        norm = build.reduce("sum", elementwise("abs", x), axes)
    else:
        norm = elementwise("sqrt", build.reduce("sum", x * x, axes))
    return x * build.where(norm > 0, 1 / norm, 0)


@handles("LRN")
def _local_response_normalization(site: Site) -> Node:
    x, size = build.widened(site[0]), site.attribute("size")
    squares = build.pad(x * x, 1, (size - 1) // 2, size // 2)
    windows = build.take(squares, 1, np.arange(x.shape[1])[:, None] + np.arange(size))
    mean = build.squeeze(build.mean(windows, [2]), [2])
    base = mean * site.attribute("alpha", 1e-4) + site.attribute("bias", 1.0)
    return build.cast(x * elementwise("pow", base, -site.attribute("beta", 0.75)), site[0].dtype)
