"""Matrix products."""

import math
from collections.abc import Sequence

import numpy as np

from hushnet.frontends.onnx.site import Site, handles
from hushnet.ir import build
from hushnet.ir.graph import Node, reshape


@handles("MatMul")
def _matmul(site: Site) -> Node:
    return build.matmul(site[0], site[1])


@handles("Gemm")
def _gemm(site: Site) -> Node:
    def oriented(index: int, flag: str) -> Node:
        return build.move_axis(site[index], -1, -2) if site.attribute(flag, 0) else site[index]

    def scaled(x: Node, factor: float) -> Node:
        return x if factor == 1 else x * factor

    alpha, beta, bias = site.attribute("alpha", 1), site.attribute("beta", 1), site.optional(2)
    product = scaled(build.matmul(oriented(0, "transA"), oriented(1, "transB")), alpha)
    return product + scaled(bias, beta) if bias and beta else product


@handles("Einsum")
def _einsum(site: Site) -> Node:
    operands = site.all()
    inputs, result = _subscripts(site.attribute("equation"), [x.rank for x in operands])
    x, labels = _without_repeats(operands[0], inputs[0])
    for i in range(1, len(operands)):
        x, labels = _contract(
            x, labels, *_without_repeats(operands[i], inputs[i]), result + "".join(inputs[i + 1 :])
        )
    summed = [axis for axis, label in enumerate(labels) if label not in result]
    return _arranged(
        build.squeeze(build.reduce("sum", x, summed), summed),
        [c for c in labels if c in result],
        result,
    )


def _subscripts(equation: str, ranks: Sequence[int]) -> tuple[list[str], str]:
    """Each operand's labels and the result's. The axes of an ellipsis get labels of their own."""
    left, arrow, result = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    hidden = [
        rank - len(term) + 3 if "..." in term else 0
        for term, rank in zip(terms, ranks, strict=True)
    ]
    extra = "".join(chr(0x100 + i) for i in range(max(hidden)))
    if not arrow:
        result = "..." + "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))
    inputs = [
        term.replace("...", extra[len(extra) - n :]) for term, n in zip(terms, hidden, strict=True)
    ]
    if list(map(len, inputs)) != list(ranks):
        raise ValueError(f"{equation!r} doesn't fit its inputs")
    return inputs, result.replace("...", extra)


def _arranged(x: Node, labels: Sequence[str], order: Sequence[str]) -> Node:
    return build.transpose(x, [labels.index(label) for label in order])


def _without_repeats(x: Node, labels: str) -> tuple[Node, str]:
    """A repeated label takes a diagonal."""
    if len(set(labels)) == len(labels):
        return x, labels
    distinct = "".join(dict.fromkeys(labels))
    numbers = [distinct.index(label) for label in labels]
    places = np.einsum(np.arange(x.size).reshape(x.shape), numbers, list(range(len(distinct))))
    return build.take(reshape(x, [-1]), 0, places), distinct


def _contract(a: Node, of_a: str, b: Node, of_b: str, needed: str) -> tuple[Node, str]:
    shared = [label for label in of_a if label in of_b]
    batch, summed = [c for c in shared if c in needed], [c for c in shared if c not in needed]
    rows, columns = [c for c in of_a if c not in shared], [c for c in of_b if c not in shared]
    a, b = _arranged(a, of_a, batch + rows + summed), _arranged(b, of_b, batch + summed + columns)
    row_shape, column_shape = a.shape[len(batch) : len(batch + rows)], b.shape[len(shared) :]
    left = reshape(a, (*a.shape[: len(batch)], math.prod(row_shape), -1))
    product = build.matmul(left, reshape(b, (*b.shape[: len(batch)], -1, math.prod(column_shape))))
    return reshape(product, product.shape[:-2] + row_shape + column_shape), "".join(
        batch + rows + columns
    )
