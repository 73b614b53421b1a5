"""Lowers matrix products and quantized embeddings."""

import math
from dataclasses import replace

from hushnet.backends.native import packing
from hushnet.backends.native.packing import LANES
from hushnet.backends.native.plan import moved_last
from hushnet.backends.native.tensor import Tensor, View
from hushnet.backends.native.values import Values
from hushnet.ir.graph import Node
from hushnet.ir.quantized import BLOCK, Format
from hushnet.passes.patterns import Ending


def has_one_matrix(node: Node) -> bool:
    """Whether a matrix product is a dense layer."""
    return not node.inputs[1].secret and math.prod(node.inputs[1].shape[:-2]) == 1


def blocks_of(values: Values, x: Tensor) -> Tensor:
    """Contiguous rows of floats, rounded to blocks."""
    if x not in values.blocks:
        values.blocks[x] = values.plan.new((*x.shape[1:-1], -(-x.shape[-1] // BLOCK)), "block")
        values.plan.step(
            "Quantize", source=x.rows(), target=values.blocks[x].rows(), width=x.shape[-1]
        )
    return values.blocks[x]


def packed(values: Values, node: Node, format: Format) -> View:
    """A tied embedding and head share these."""
    codes, scales = node.inputs[1:]
    return values.plan.store_once(
        (codes, scales), lambda: packing.quantized_panels(codes.value, scales.value, format)
    )


def dense(values: Values, ending: Ending, format: Format | None) -> None:
    node, plan = ending.nodes[0], values.plan
    x = values.of(node.inputs[0])
    order = moved_last(x, x.rank - 1)
    x, matrix = plan.with_rows(x, order), node.inputs[1]
    if format:
        x, weights = blocks_of(values, x), packed(values, node, format)
    else:
        weights = plan.store_once((matrix, "panels"), lambda: packing.panels(matrix.value))
    residual = plan.with_rows(values.of(ending.residual), order) if ending.residual else None
    plan.step(
        "Product",
        source=x.rows(),
        target=values.new_rows(ending.result, order).rows(),
        weights=weights,
        segments=[0],
        run=x.shape[-1],
        columns=node.shape[-1],
        by_group=False,
        format=format and packing.core_format(format),
        finish=values.finish(ending, residual),
    )


def _panels_at_run_time(values: Values, b: Tensor) -> Tensor:
    """(..., panel, inputs, lane). The lanes past the last column hold what the arena held."""
    *batch, depth, columns = b.shape[1:]
    whole, rest = divmod(columns, LANES)
    result = values.plan.new((*batch, whole + bool(rest), depth, LANES), "float32")
    *outer, down, across = b.strides
    source = replace(b, shape=result.shape, strides=(*outer, LANES * across, down, across))
    for first, count, lanes in ((0, whole, LANES), (whole, 1, rest)):
        if count and lanes:
            values.plan.move(
                *(x.sliced(-3, first, count).sliced(-1, 0, lanes) for x in (source, result))
            )
    return result


def batched_product(values: Values, node: Node) -> None:
    """Each pair of matrices is a group."""
    (a, b), plan, order = node.inputs, values.plan, range(node.rank + 1)
    if b.secret:
        weights = _panels_at_run_time(values, values.of(b))
    else:
        weights = plan.constant((b, "panels"), packing.panels(b.value))
    batch = (plan.capacity, *node.shape[:-2])
    plan.step(
        "Product",
        source=plan.with_rows(values.of(a), order).broadcast((*batch, *a.shape[-2:])).rows(),
        target=values.new(node).rows(),
        weights=weights.broadcast((*batch, *weights.shape[-3:])).rows(3),
        segments=[0],
        run=a.shape[-1],
        columns=node.shape[-1],
        by_group=True,
        format=None,
        finish=values.finish(Ending([node]), None),
    )


def quantized_rows(values: Values, node: Node, format: Format) -> None:
    rows, width = node.inputs[1].shape
    values.plan.step(
        "Unpack",
        weights=packed(values, node, format),
        indices=values.of(node.inputs[0]).rows(0),
        target=values.new(node).rows(),
        format=packing.core_format(format),
        columns=rows,
        width=width,
    )
