"""Elementwise arithmetic, comparisons and logic."""

import functools
import re

import numpy as np

from hushnet.frontends.onnx.site import Site, handles
from hushnet.ir import build
from hushnet.ir.graph import Node, constant, elementwise


@handles(
    *("Abs", "Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Ceil", "Cos", "Cosh", "Erf"),
    *(
        "Exp",
        "Expm1",
        "Floor",
        "Log",
        "Log1p",
        "Neg",
        "Round",
        "Sign",
        "Sin",
        "Sinh",
        "Sqrt",
        "Tan",
    ),
    *("Add", "Sub", "Mul", "Div", "Pow", "Equal", "Greater", "GreaterOrEqual", "Where"),
    *("And", "Or", "Xor", "Not", "BitwiseAnd", "BitwiseOr", "BitwiseXor", "BitwiseNot"),
    *("Relu", "Sigmoid", "Softplus", "Tanh"),
)
def _same_name(site: Site) -> Node:
    return elementwise(re.sub(r"\B([A-Z])", r"_\1", site.node.op_type).lower(), *site.all())


@handles("Less", "LessOrEqual")
def _less(site: Site) -> Node:
    function = "greater" if site.node.op_type == "Less" else "greater_or_equal"
    return elementwise(function, site[1], site[0])


@handles("Max", "Min", "Sum", "Mean")
def _variadic(site: Site) -> Node:
    function = {"Max": "max", "Min": "min"}.get(site.node.op_type, "add")
    result = functools.reduce(functools.partial(elementwise, function), site.all())
    return result / len(site.inputs) if site.node.op_type == "Mean" else result


@handles("Reciprocal")
def _reciprocal(site: Site) -> Node:
    return 1 / site[0]


@handles("Mod")
def _mod(site: Site) -> Node:
    return elementwise("fmod" if site.choice("fmod", 0, 1) else "mod", site[0], site[1])


@handles("BitShift")
def _bit_shift(site: Site) -> Node:
    return elementwise(f"shift_{site.choice('direction', 'LEFT', 'RIGHT').lower()}", *site.all())


@handles("IsNaN")
def _is_nan(site: Site) -> Node:
    return elementwise("is_nan", site[0])


@handles("IsInf")
def _is_inf(site: Site) -> Node:
    high = np.inf if site.attribute("detect_positive", 1) else np.nan
    low = -np.inf if site.attribute("detect_negative", 1) else np.nan
    return elementwise(
        "or", elementwise("equal", site[0], high), elementwise("equal", site[0], low)
    )


@handles("Clip")
def _clip(site: Site) -> Node:
    x = site[0]
    for index, name, function in ((1, "min", "max"), (2, "max", "min")):
        literal = site.attribute(name, None)
        bound = site.optional(index) if literal is None else constant(literal, x.dtype)
        if bound is not None:
            x = elementwise(function, x, build.cast(bound, x.dtype))
    return x
