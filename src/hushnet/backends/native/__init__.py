"""hushnet's own kernels. Python plans every step and byte, and the Rust core runs the plan."""

import math

from hushnet.backends.contract import Backend, Compiled, Runner
from hushnet.backends.core import CoreRunner
from hushnet.backends.native.lower import lower
from hushnet.ir.composites import CachedAttention, LocalNorm, Normalize, Pool
from hushnet.ir.graph import Graph, Node
from hushnet.ir.operators import Conv, MatMul, ScatterSum, Softmax

_FLOAT_ONLY = CachedAttention | Conv | LocalNorm | MatMul | Normalize | ScatterSum | Softmax
_WIDEST_HEAD = 1024
_MOST_AXES = 32


class Native(Backend):
    name = "native"

    def check(self, node: Node) -> str | None:
        if not all(x.size for x in (node, *node.inputs)):
            return "it has an empty tensor"
        if max(x.rank for x in (node, *node.inputs)) > _MOST_AXES:
            return f"it has over {_MOST_AXES} axes"
        is_mean = isinstance(node.op, Pool) and node.op.kind == "mean"
        if (is_mean or isinstance(node.op, _FLOAT_ONLY)) and node.dtype != "float32":
            return f"it computes in {node.dtype}, and this kernel is for float32"
        if isinstance(node.op, CachedAttention) and math.prod(node.shape[1:]) > _WIDEST_HEAD:
            return f"its heads are over {_WIDEST_HEAD} wide"
        return None

    def compile(self, region: Graph) -> Compiled:
        return lower(region).finish()

    def load(self, payload: memoryview, threads: int) -> Runner:
        return CoreRunner(self.name, payload, threads)
