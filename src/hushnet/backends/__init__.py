"""What a back end is written against: see docs/backends.md."""

from hushnet.backends.contract import Backend, Compiled, Runner
from hushnet.ir.composites import CachedAttention, Gather, LocalNorm, Normalize, Pool, Ranking
from hushnet.ir.graph import Graph, Node
from hushnet.ir.operators import (
    Concat,
    Constant,
    Conv,
    Elementwise,
    Input,
    MatMul,
    Reduce,
    Reshape,
    ScatterSum,
    Softmax,
    Take,
    Transpose,
)
from hushnet.ir.quantized import QuantizedConv, QuantizedDense, QuantizedRows

__all__ = [
    "Backend",
    "CachedAttention",
    "Compiled",
    "Concat",
    "Constant",
    "Conv",
    "Elementwise",
    "Gather",
    "Graph",
    "Input",
    "LocalNorm",
    "MatMul",
    "Node",
    "Normalize",
    "Pool",
    "QuantizedConv",
    "QuantizedDense",
    "QuantizedRows",
    "Ranking",
    "Reduce",
    "Reshape",
    "Runner",
    "ScatterSum",
    "Softmax",
    "Take",
    "Transpose",
]
