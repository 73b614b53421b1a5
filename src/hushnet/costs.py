"""What a program costs, in total and for each layer."""

from dataclasses import dataclass

from hushnet.backends.tfhe import cost
from hushnet.backends.tfhe.plan import Lookup
from hushnet.records import ProgramRecord


@dataclass(frozen=True, kw_only=True)
class LayerCost:
    name: str
    op: str
    location: str
    backend: str
    lookups: int
    seconds: float
    error_share: float


@dataclass(frozen=True, kw_only=True)
class Cost:
    """For one sample. `seconds` is an estimate, for one core."""

    seconds: float
    peak_bytes: int
    key_bytes: int
    request_bytes: int
    reply_bytes: int
    lookups: int
    layers: tuple[LayerCost, ...]


def cost_of(record: ProgramRecord) -> Cost:
    plan, count = record.plan, len(record.layers)
    seconds, lookups = [0.0] * count, [0] * count
    for step in plan.steps:
        of_linear, of_lookups = cost.step_seconds(plan, step)
        seconds[step.weights_layer] += of_linear
        seconds[step.layer] += of_lookups
        lookups[step.layer] += step.linear.size if isinstance(step, Lookup) else 0
    # A layer that is partly on the server is shown there.
    parts = sorted(record.parts, key=lambda part: part.backend != "reference")
    backends = {number: part.backend for part in parts for number in part.layers}
    layers = tuple(
        LayerCost(
            name=layer.name,
            op=layer.op,
            location=layer.location,
            backend=backends[i],
            lookups=lookups[i],
            seconds=seconds[i],
            error_share=record.error_shares[i],
        )
        for i, layer in enumerate(record.layers)
        if i in backends
    )
    return Cost(
        seconds=sum(seconds),
        peak_bytes=cost.peak_bytes(plan),
        key_bytes=cost.key_bytes(plan),
        request_bytes=cost.request_bytes(plan),
        reply_bytes=cost.reply_bytes(plan),
        lookups=sum(lookups),
        layers=layers,
    )
