"""Which nodes are affine in their secret inputs, and so need no lookup."""

import numpy as np

from hushnet.ir.graph import Node
from hushnet.ir.operators import Concat, Conv, Elementwise, MatMul, Reduce, ScatterSum, View

MASKED = -1e4
"""Added to a score before a softmax, anything this low removes it."""


def is_affine(node: Node) -> bool:
    secret = [source.secret for source in node.inputs]
    match node.op:
        case Elementwise("add" | "sub" | "neg" | "whole"):
            return True
        case Elementwise("mul") | MatMul():
            return not all(secret)
        case Elementwise("div"):
            return node.is_float and not secret[1]
        case Elementwise("where"):
            return not secret[0]
        case Elementwise("cast"):
            return node.is_float or np.can_cast(node.inputs[0].dtype, node.dtype)
        case Conv():
            return not secret[1]
        case Reduce(kind):
            return kind == "sum"
    return not node.inputs or isinstance(node.op, View | ScatterSum | Concat)
