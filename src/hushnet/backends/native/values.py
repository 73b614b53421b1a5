"""Where each node's value lies, as a region is lowered."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hushnet.backends.native.packing import LANES
from hushnet.backends.native.plan import Plan
from hushnet.backends.native.tensor import Tensor, View
from hushnet.ir.composites import CachedAttention
from hushnet.ir.graph import Graph, Node
from hushnet.ir.operators import Concat
from hushnet.ir.quantized import in_groups
from hushnet.passes.patterns import Ending, sole_consumers


class Values:
    def __init__(self, graph: Graph, plan: Plan) -> None:
        self.plan, self.following = plan, sole_consumers(graph)
        self.tensors: dict[Node, Tensor] = {}
        self.blocks: dict[Tensor, Tensor] = {}
        """The rounded form of each input of a quantized layer."""
        self.turns: dict[CachedAttention, View] = {}

    def of(self, node: Node, order: Sequence[int] | None = None) -> Tensor:
        """A constant is stored in that order."""
        return self.tensors[node] if node.secret else self.plan.constant(node, node.value, order)

    def new(self, node: Node, order: Sequence[int] | None = None) -> Tensor:
        """Dense room for its value, with the axes in that order."""
        self.tensors[node] = self.plan.new(node.shape, node.dtype, order)
        return self.tensors[node].permuted(order or range(node.rank + 1))

    def new_rows(self, node: Node, order: Sequence[int]) -> Tensor:
        """As `new`, for a step that writes row by row, and so can write into a concatenation."""
        joined = self.following.get(node)
        if not (joined and isinstance(joined.op, Concat) and joined.op.axis + 1 == order[-1]):
            return self.new(node, order)
        if joined not in self.tensors:
            self.new(joined, order)
        if not self.tensors[joined].permuted(order).has_rows(len(order)):
            return self.new(node, order)
        self.tensors[node] = self.parts(joined, joined.op.axis)[joined.inputs.index(node)]
        return self.tensors[node].permuted(order)

    def parts(self, joined: Node, axis: int) -> list[Tensor]:
        """The room of each input of a concatenation."""
        sizes = [part.shape[axis] for part in joined.inputs]
        spans = zip(np.cumsum(sizes).tolist(), sizes, strict=True)
        return [self.tensors[joined].sliced(axis + 1, end - size, size) for end, size in spans]

    def finish(self, ending: Ending, residual: Tensor | None, groups: int = 1) -> dict[str, Any]:
        """The core's form of an ending, whose residual has been arranged as the target is."""
        bias = None
        if ending.bias is not None:
            padded = in_groups(ending.bias.reshape(groups, -1), LANES)
            bias = View(self.plan.store(padded).buffer, 0, [(groups, padded[0].size)])
        low, high = (bound if np.isfinite(bound) else None for bound in ending.bounds)
        return {"bias": bias, "residual": residual and residual.rows(), "low": low, "high": high}
