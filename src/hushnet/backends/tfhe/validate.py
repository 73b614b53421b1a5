"""Checks a finished plan, whoever made it: after the search, and when it is read from a file.

It works from the plan's own integers and parameters, and raises ValueError.
"""

from collections.abc import Sequence

import numpy as np

from hushnet.arrays import Array
from hushnet.backends.tfhe import exact
from hushnet.backends.tfhe.noise import amplification
from hushnet.backends.tfhe.parameters import Parameters, require_tfhe, rounding_variance
from hushnet.backends.tfhe.plan import Encoding, Lookup, Plan
from hushnet.encrypted.linear import Linear
from hushnet.ir.graph import MOST_ELEMENTS, Node
from hushnet.targets import FEWEST_BITS, MOST_BITS

LEAST_SECURE_DIMENSION = 450
"""The crate's security curve is not relied on below this."""
_MOST_ROTATION_WORDS = 2**31


def _require(holds: object, complaint: str) -> None:
    if not holds:
        raise ValueError(complaint)


def check_security(parameters: Parameters) -> None:
    require_tfhe()
    _ = parameters.shape  # The core refuses what its kernels can't compute.
    smallest = min(parameters.lwe_dimension, parameters.dimension)
    _require(smallest >= LEAST_SECURE_DIMENSION, "its parameters are below 128-bit security")
    _require(parameters.rotation_words <= _MOST_ROTATION_WORDS, "its keys would be too large")


def _check_numbers(array: Array, shape: tuple[int, ...]) -> None:
    sound = array.shape == shape and array.dtype.kind == "f" and np.isfinite(array).all()
    _require(sound, "a scale, bias or table is malformed")


def _check_layout(layout: Array, node: Node, *columns: Array) -> None:
    sound = layout.ndim == 2 and layout.dtype.kind == "i" and layout.size == node.size > 0
    _require(
        sound and (np.sort(layout, None) == np.arange(node.size)).all(), "a layout is malformed"
    )
    for column in columns:
        _check_numbers(column, layout.shape[1:])


def check_encoding(encoding: Encoding, inputs: Sequence[Node], outputs: Sequence[Node]) -> None:
    check_security(encoding.parameters)
    counts = (len(encoding.inputs), len(encoding.outputs))
    _require(counts == (len(inputs), len(outputs)) and all(counts), "its parts don't fit together")
    for given, node in zip(encoding.inputs, inputs, strict=True):
        _check_layout(given.layout, node, given.low, given.high, given.scale)
    for result, node in zip(encoding.outputs, outputs, strict=True):
        _check_layout(result.layout, node, result.low, result.span)
    sound = 1 <= encoding.reply_word_bytes <= 8 and encoding.grid_bits in (None, *range(1, 53))
    _require(sound, "its precision is out of range")


def _check_linear(linear: Linear, shapes: Sequence[tuple[int, ...]]) -> None:
    _require(linear.bias.ndim == 2 and 0 < linear.size <= MOST_ELEMENTS, "a step has no valid size")
    _check_numbers(linear.bias, (1 if len(linear.bias) == 1 else linear.positions, linear.channels))
    sources = [term.source for term in linear.terms]
    _require(len(set(sources)) == len(sources), "a step reads a value twice")
    for term in linear.terms:
        _require(0 <= term.source < len(shapes), "a step reads a value before it is computed")
        (positions, channels), wiring, links = shapes[term.source], term.wiring, term.wiring.links
        limits = (linear.positions, positions, wiring.block_count)
        _require(
            (wiring.out_positions, wiring.in_positions) == limits[:2]
            and term.blocks.shape == (wiring.block_count, linear.channels, channels)
            and term.blocks.dtype in (np.int8, np.int16, np.int32)
            and links.dtype == np.int32
            and links.shape[1:] == (3,)
            and len(links)
            and ((links >= 0) & (links < limits)).all()
            and (np.diff(links[:, 0].astype(np.int64) * positions + links[:, 1]) > 0).all(),
            "a linear map is malformed",
        )


def check_structure(plan: Plan, layer_count: int) -> None:
    encoding, shapes = plan.encoding, [code.layout.shape for code in plan.encoding.inputs]
    _require(FEWEST_BITS <= plan.bits <= MOST_BITS, "its precision is out of range")
    chance = 0.5 if plan.failure_probability is None else plan.failure_probability
    _require(0 < chance < 1, "its failure probability is out of range")
    is_exact = encoding.grid_bits is not None
    agrees = (encoding.has_lookups, is_exact) == (
        bool(plan.lookups),
        plan.failure_probability is not None,
    )
    _require(
        agrees and not any(isinstance(step, Lookup) for step in plan.outputs),
        "its parts don't fit together",
    )
    for step in plan.steps:
        _require(
            0
            <= min(step.layer, step.weights_layer)
            <= max(step.layer, step.weights_layer)
            < layer_count,
            "a step has no layer",
        )
        _check_linear(step.linear, shapes)
        if isinstance(step, Lookup):
            _require(step.tables.ndim == 2 and step.tables.size, "a table is malformed")
            _check_numbers(step.tables, (step.linear.channels, 2**step.bits))
            _check_numbers(step.centres, (step.linear.channels,))
            most = min(2 ** (encoding.grid_bits or 52), plan.parameters.polynomial_size)
            _require(2**step.bits <= most, "a table is too long")
            shapes.append((step.linear.positions, step.linear.channels))
    made = [(step.linear.positions, step.linear.channels) for step in plan.outputs]
    _require(
        made == [code.layout.shape for code in encoding.outputs], "its parts don't fit together"
    )


def check_noise(plan: Plan) -> None:
    parameters, encoding = plan.parameters, plan.encoding
    variances = np.array([parameters.fresh_variance, parameters.lookup_variance])
    of_reply = parameters.packing_variance(encoding.reply_word_bytes)
    for step in plan.steps:
        typical, worst = (
            gain @ variances for gain in amplification(step.linear, len(encoding.inputs))
        )
        if encoding.grid_bits is None or plan.failure_probability is None:
            added = parameters.switch_variance if isinstance(step, Lookup) else of_reply
            _require(
                typical + added <= rounding_variance(plan.bits), "its noise exceeds its precision"
            )
            continue
        if isinstance(step, Lookup):
            failure = exact.failure_probability(
                encoding.grid_bits,
                step.bits,
                worst,
                parameters.lookup_variance,
                parameters.switch_variance,
            )
        else:
            failure = exact.miss_probability(0.5 ** (encoding.grid_bits + 2), worst + of_reply)
        _require(failure <= plan.failure_probability, "its noise exceeds its failure probability")
