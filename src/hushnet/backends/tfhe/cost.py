"""What a plan costs, before it runs."""

import math
from collections.abc import Iterable

import numpy as np

from hushnet.backends.tfhe import exact
from hushnet.backends.tfhe.keys import key_forms, reply_forms, tensor_forms
from hushnet.backends.tfhe.plan import Lookup, Plan, Step
from hushnet.backends.tfhe.speed import LINEAR_PRODUCT, bootstrap_seconds

_HEADER_BYTES = 700


def step_seconds(plan: Plan, step: Step) -> tuple[float, float]:
    """Of its linear map and of its lookups, for one sample on one core."""
    products = sum(
        int(np.count_nonzero(term.blocks, (1, 2))[term.wiring.links[:, 2]].sum())
        for term in step.linear.terms
    )
    each = exact.bootstraps(plan.encoding.grid_bits, step.bits) if isinstance(step, Lookup) else 0
    lookups = step.linear.size * each * float(bootstrap_seconds(plan.parameters))
    return products * plan.parameters.words * LINEAR_PRODUCT, lookups


def _bytes(forms: Iterable[tuple[tuple[int, ...], str]]) -> int:
    return sum(math.prod(shape) * np.dtype(dtype).itemsize for shape, dtype in forms)


def key_bytes(plan: Plan) -> int:
    return _HEADER_BYTES + (_bytes(key_forms(plan.parameters)) if plan.lookups else 0)


def request_bytes(plan: Plan) -> int:
    return _HEADER_BYTES + sum(
        _bytes(tensor_forms(1, code.layout.size)) for code in plan.encoding.inputs
    )


def reply_bytes(plan: Plan, samples: int = 1) -> int:
    return _HEADER_BYTES + _bytes(reply_forms(plan.encoding, samples))


def prepared_key_bytes(plan: Plan) -> int:
    p = plan.parameters
    keyswitch = 4 * p.dimension * p.keyswitch_levels * (p.lwe_dimension + 16)
    return 8 * p.rotation_words * (p.glwe_dimension + 1) + keyswitch if plan.lookups else 0


def bytes_per_sample(plan: Plan) -> int:
    """The most that one sample's ciphertexts take at once."""
    sizes, last_uses = [math.prod(shape) for shape in plan.value_shapes()], plan.last_uses()
    first, copies = len(plan.encoding.inputs), 1 if plan.encoding.grid_bits is None else 2
    most = 2 * sum(sizes[:first])
    for number, step in enumerate(plan.steps):
        live = sum(
            size for i, size in enumerate(sizes[: first + number]) if last_uses.get(i, 0) >= number
        )
        most = max(most, live + copies * step.linear.size)
    return most * plan.parameters.words * 8


def peak_bytes(plan: Plan) -> int:
    return (
        key_bytes(plan) + prepared_key_bytes(plan) + bytes_per_sample(plan) + 2 * reply_bytes(plan)
    )
