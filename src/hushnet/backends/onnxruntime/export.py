"""Writes a region as an ONNX model, in the forms that ONNX Runtime's optimizer knows."""

import math
from collections.abc import Sequence

import numpy as np
import onnx

from hushnet.backends.onnxruntime.functions import write_function
from hushnet.backends.onnxruntime.writer import Writer
from hushnet.ir.composites import Gather, LocalNorm, Normalize, Pool, Ranking
from hushnet.ir.graph import Graph, Node
from hushnet.ir.operators import (
    Concat,
    Conv,
    Elementwise,
    MatMul,
    Reduce,
    Reshape,
    ScatterSum,
    Softmax,
    Take,
    Transpose,
)
from hushnet.ir.quantized import Format, QuantizedDense, in_groups
from hushnet.passes.expand import expand
from hushnet.passes.patterns import progression

_INT8_ACTIVATIONS = 4


def to_onnx(region: Graph) -> onnx.ModelProto:
    graph, export = expand(region, _lacks_a_kernel), _Export()
    for node in graph.nodes:
        export.names[node] = export.write(node)
    inputs = {export.names[node]: node for node in graph.inputs}
    outputs = {export.out.add("Identity", export.names[node]): node for node in graph.outputs}
    return export.out.model(inputs, outputs)


def _lacks_a_kernel(node: Node) -> bool:
    match node.op:
        case LocalNorm(size, alpha, beta):
            return node.rank != 4 or size % 2 == 0 or min(alpha, beta) <= 0
        case Normalize(centred=centred):
            return not centred
        case Pool():
            return not 3 <= node.rank <= 5
    return False


def _flat(pads: Sequence[tuple[int, int]]) -> list[int]:
    return [pad[side] for side in (0, 1) for pad in pads]


class _Export:
    def __init__(self) -> None:
        self.out = Writer()
        self.names: dict[Node, str] = {}

    def write(self, node: Node) -> str:
        out, x = self.out, [self.names[source] for source in node.inputs]
        match op := node.op:
            case _ if not node.inputs:
                return out.new_name() if node.secret else out.array(node.value)
            case Reshape(shape):
                return out.add("Reshape", *x, out.integers(*shape))
            case Transpose(axes):
                return out.add("Transpose", *x, perm=axes)
            case Take():
                return self.take(node, op, x[0])
            case Gather(axis):
                return out.add("Gather", *x, axis=axis)
            case ScatterSum(axis, indices):
                source = node.inputs[0]
                slots = out.array(indices.reshape(-1, *[1] * (source.rank - axis - 1)), "int64")
                slots = out.add("Expand", slots, out.integers(*source.shape))
                zeros = out.add("Expand", out.array(0, node.dtype), out.integers(*node.shape))
                return out.add("ScatterElements", zeros, slots, *x, axis=axis, reduction="add")
            case Concat(axis):
                return out.add("Concat", *x, axis=axis)
            case MatMul():
                return out.add("MatMul", x[0], self.without_leading_ones(node.inputs[1], 2))
            case Conv(strides, dilations, pads, groups):
                kernel = node.inputs[1].shape[2:]
                return out.add(
                    "Conv",
                    *x,
                    kernel_shape=kernel,
                    strides=strides,
                    dilations=dilations,
                    pads=_flat(pads),
                    group=groups,
                )
            case Reduce("argmax", axis):
                return out.add("ArgMax", *x, axis=axis)
            case Reduce(kind, axis):
                return out.add(f"Reduce{kind.title()}", *x, out.integers(axis))
            case Softmax(axis, log):
                return out.add("LogSoftmax" if log else "Softmax", *x, axis=axis)
            case Elementwise(function):
                return write_function(out, function, self.operands(node), node.dtype)
            case Pool():
                return self.pool(node, op, x[0])
            case LocalNorm(size, alpha, beta, bias):
                return out.add("LRN", *x, size=size, alpha=alpha, beta=beta, bias=bias)
            case Normalize(axis, _, epsilon):
                ones = out.array(np.ones(node.shape[axis:]), node.dtype)
                return out.add("LayerNormalization", *x, ones, axis=axis, epsilon=epsilon)
            case Ranking(axis, count, largest):
                return out.add("TopK", *x, out.integers(count), axis=axis, largest=int(largest))
            case QuantizedDense(format):
                return self.quantized_dense(node, format, x[0])
        raise ValueError(f"ONNX has no {type(op).__name__}")

    def without_leading_ones(self, node: Node, least_rank: int = 0) -> str:
        """Fusions look for scalars, vectors and matrices."""
        shape = node.shape
        while len(shape) > least_rank and shape[0] == 1:
            shape = shape[1:]
        is_same = node.secret or shape == node.shape
        return self.names[node] if is_same else self.out.array(node.value.reshape(shape))

    def operands(self, node: Node) -> list[str]:
        """ONNX broadcasts by itself."""
        sources = list(node.inputs)
        for i, x in enumerate(node.inputs):
            while isinstance(x.op, Take) and x.op.indices.ndim == x.inputs[0].shape[x.op.axis] == 1:
                x = x.inputs[0]
            if any(other.shape == node.shape for other in sources[:i] + sources[i + 1 :]):
                sources[i] = x
        return list(map(self.without_leading_ones, sources))

    def take(self, node: Node, op: Take, x: str) -> str:
        out, length, count = self.out, node.inputs[0].shape[op.axis], op.indices.size
        if length == op.indices.ndim == 1:
            return out.add("Expand", x, out.integers(*node.shape))
        start, step = progression(op) or (0, 0)
        if step > 0:
            limits = (start, start + (count - 1) * step + 1, op.axis, step)
            return out.add("Slice", x, *map(out.integers, limits))
        if op.indices.ndim == 1 and 0 < count - length < length and node.is_float:
            for mode, before in (("reflect", op.indices[0]), ("edge", (op.indices == 0).sum() - 1)):
                pads = int(before), count - length - int(before)
                if min(pads) >= 0 and (np.pad(np.arange(length), pads, mode) == op.indices).all():  # type: ignore[call-overload]
                    return out.add(
                        "Pad", x, out.integers(*pads), "", out.integers(op.axis), mode=mode
                    )
        return out.add("Gather", x, out.array(op.indices, "int64"), axis=op.axis)

    def pool(self, node: Node, op: Pool, x: str) -> str:
        shape, name = node.inputs[0].shape, "MaxPool" if op.kind == "max" else "AveragePool"
        if op.is_global(shape):
            return self.out.add(f"Global{name}", x)
        window = {"kernel_shape": op.kernel, "strides": op.strides, "pads": _flat(op.pads)}
        window |= {"dilations": op.dilations} if max(op.dilations) > 1 else {}
        if op.kind == "max" or not any(_flat(op.counted)):
            return self.out.add(name, x, **window)
        result = self.out.add(name, x, count_include_pad=1, **window)
        if op.counted == op.pads:
            return result
        divisors = math.prod(np.ix_(*(op.divisors(shape, axis) for axis in range(2, node.rank))))
        return self.out.add(
            "Mul", result, self.out.array(math.prod(op.kernel) / divisors, node.dtype)
        )

    def quantized_dense(self, node: Node, format: Format, x: str) -> str:
        codes, scales = (source.value for source in node.inputs[1:])
        raised = (
            in_groups(codes, format.group_size).astype(np.int16) + 2 ** (format.bits - 1)
        ).astype(np.uint8)
        packed = raised[..., ::2] | raised[..., 1::2] << 4 if format.bits == 4 else raised
        return self.out.add(
            "MatMulNBits",
            x,
            self.out.array(packed),
            self.out.array(scales, "float32"),
            domain="com.microsoft",
            K=codes.shape[1],
            N=len(codes),
            bits=format.bits,
            block_size=format.group_size,
            accuracy_level=_INT8_ACTIVATIONS,
        )
