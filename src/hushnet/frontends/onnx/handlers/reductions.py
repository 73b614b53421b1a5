"""Reductions along axes."""

from collections.abc import Callable, Sequence

import numpy as np

from hushnet.frontends.onnx.site import Site, handles
from hushnet.ir import build
from hushnet.ir.composites import Pool
from hushnet.ir.graph import Node, check_size, constant, elementwise

_LONGEST_BY_MATRIX = 128


def _sum(x: Node, axes: Sequence[int]) -> Node:
    return build.reduce("sum", x, axes)


def _min(x: Node, axes: Sequence[int]) -> Node:
    return _reversed(build.reduce("max", _reversed(x), axes))


def _reversed(x: Node) -> Node:
    """Reverses the order of values, and is its own inverse."""
    if x.dtype == "bool":
        return elementwise("not", x)
    return -x if x.is_float else (np.iinfo(x.dtype).max if x.dtype.startswith("u") else -1) - x


def _log_sum_exp(x: Node, axes: Sequence[int]) -> Node:
    peak = build.reduce("max", x, axes)
    return elementwise("log", _sum(elementwise("exp", x - peak), axes)) + peak


_REDUCTIONS: dict[str, Callable[[Node, Sequence[int]], Node]] = {
    "ReduceSum": _sum,
    "ReduceMean": build.mean,
    "ReduceMax": lambda x, axes: build.reduce("max", x, axes),
    "ReduceMin": _min,
    "ReduceProd": lambda x, axes: build.reduce("prod", x, axes),
    "ReduceL1": lambda x, axes: _sum(elementwise("abs", x), axes),
    "ReduceL2": lambda x, axes: elementwise("sqrt", _sum(x * x, axes)),
    "ReduceSumSquare": lambda x, axes: _sum(x * x, axes),
    "ReduceLogSum": lambda x, axes: elementwise("log", _sum(x, axes)),
    "ReduceLogSumExp": _log_sum_exp,
}


@handles(*_REDUCTIONS)
def _reduce(site: Site) -> Node:
    x, keep = site[0], site.attribute("keepdims", 1)
    everything = [] if site.attribute("noop_with_empty_axes", 0) else range(x.rank)
    axes = np.ravel(site.setting(1, "axes", [])).tolist() or everything
    is_spatial = x.rank > 3 and sorted(build.axis_of(x, a) for a in axes) == [*range(2, x.rank)]
    if site.node.op_type == "ReduceMean" and is_spatial and x.dtype == "float32" and x.size:
        result = site.composite(Pool.over_all("mean", x.shape), x)
    else:
        result = build.cast(_REDUCTIONS[site.node.op_type](build.widened(x), axes), x.dtype)
    return result if keep else build.squeeze(result, axes)


@handles("ArgMax", "ArgMin")
def _arg_extreme(site: Site) -> Node:
    x = site[0] if site.node.op_type == "ArgMax" else _reversed(site[0])
    axis, last = site.attribute("axis", 0), site.attribute("select_last_index", 0)
    if last:
        index = (
            x.shape[axis] - 1 - build.argmax(build.take(x, axis, range(x.shape[axis])[::-1]), axis)
        )
    else:
        index = build.argmax(x, axis)
    return index if site.attribute("keepdims", 1) else build.squeeze(index, [axis])


@handles("CumSum")
def _cumulative_sum(site: Site) -> Node:
    x, axis = site[0], int(site[1].value.item())
    if site.in_the_clear and (x.shape[axis] > _LONGEST_BY_MATRIX or not x.is_float):
        return _doubling_sum(x, axis, site.choice("exclusive", 0, 1), site.attribute("reverse", 0))
    check_size([x.shape[axis]] * 2)
    adds = np.tri(x.shape[axis], k=-site.choice("exclusive", 0, 1), dtype=x.dtype)
    matrix = constant(adds if site.attribute("reverse", 0) else adds.T)
    return build.move_axis(build.matmul(build.move_axis(x, axis, -1), matrix), -1, axis)


def _doubling_sum(x: Node, axis: int, is_exclusive: bool, is_reversed: bool) -> Node:
    """Each pass adds what lies twice as far back, where a matrix would take the length squared."""

    def shifted(y: Node, distance: int) -> Node:
        step = -distance if is_reversed else distance
        return build.pad(y, axis, step, -step)

    total = build.widened(shifted(x, 1) if is_exclusive else x)
    for power in range(max(x.shape[axis] - 1, 0).bit_length()):
        total = total + shifted(total, 2**power)
    return build.cast(total, x.dtype)
