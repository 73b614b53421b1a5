"""Lowers the operators that move values. Most become views, and cost nothing."""

import math

import numpy as np

from hushnet.backends.native.tensor import Tensor, View
from hushnet.backends.native.values import Values
from hushnet.ir.graph import Node
from hushnet.ir.operators import ScatterSum, Take
from hushnet.passes.patterns import progression


def reshape(values: Values, node: Node) -> None:
    x = values.of(node.inputs[0])
    if not (result := x.reshaped(node.shape)):
        buffer = values.plan.copy(x).buffer
        result = Tensor.dense(buffer, (x.shape[0], *node.shape), range(node.rank + 1))
    values.tensors[node] = result


def concat(values: Values, node: Node, axis: int) -> None:
    if node not in values.tensors:
        values.new(node, values.of(next(x for x in node.inputs if x.secret)).order)
    for part, room in zip(node.inputs, values.parts(node, axis), strict=True):
        if (source := values.of(part, room.order)) != room:
            values.plan.move(source, room)


def take(values: Values, node: Node, op: Take) -> None:
    start, step = progression(op) or (0, -1)
    if step >= 0:
        source = values.of(node.inputs[0])
        values.tensors[node] = source.sliced(op.axis + 1, start, len(op.indices), step)
    else:
        gather(values, node, op.axis, values.plan.constant(op, op.indices.astype(np.int64)))


def slabs(values: Values, x: Tensor, axis: int) -> tuple[Tensor, list[int], int]:
    """In its own order, contiguous from an axis on. Also that order, and the axis's place in it."""
    order = x.order
    place = order.index(axis + 1)
    return values.plan.with_rows(x, order, x.rank - place), order, place


def gather(values: Values, node: Node, axis: int, indices: Tensor) -> None:
    x, order, place = slabs(values, values.of(node.inputs[0]), axis)
    added, inner = indices.rank - 1, x.rank - place - 1
    # The axes of the indices take the place of the one that they pick from.
    others = [other + (added - 1) * (other > axis + 1) for other in order]
    target = values.new(
        node, [*others[:place], *range(axis + 1, axis + 1 + added), *others[place + 1 :]]
    )
    lists = values.plan.with_rows(indices, range(indices.rank), added)
    axes = [(x.shape[0], lists.strides[0]), (math.prod(x.shape[1:place]), 0)]
    values.plan.step(
        "Gather",
        source=x.rows(inner + 1),
        indices=View(lists.buffer, lists.offset, axes),
        target=target.rows(inner + added),
        length=x.shape[place],
        count=lists.width(added),
        width=x.width(inner),
    )


def scatter(values: Values, node: Node, op: ScatterSum) -> None:
    x, order, place = slabs(values, values.of(node.inputs[0]), op.axis)
    values.plan.step(
        "Scatter",
        source=x.rows(x.rank - place),
        indices=values.plan.store(op.indices.astype(np.int64)),
        target=values.new(node, order).rows(x.rank - place),
        length=op.size,
        count=len(op.indices),
        width=x.width(x.rank - place - 1),
    )
