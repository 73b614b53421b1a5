"""From a circuit and its calibration samples to a validated plan."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hushnet.arrays import Array
from hushnet.backends.tfhe import coding
from hushnet.backends.tfhe.parameters import require_tfhe
from hushnet.backends.tfhe.plan import Plan
from hushnet.backends.tfhe.planner import Planner
from hushnet.backends.tfhe.precision import choose_bits
from hushnet.backends.tfhe.quantize import Quantizer
from hushnet.backends.tfhe.shares import error_shares
from hushnet.backends.tfhe.simulate import Simulator
from hushnet.backends.tfhe.validate import check_encoding, check_noise, check_structure
from hushnet.encrypted.accuracy import Judge
from hushnet.encrypted.calibrate import observe
from hushnet.encrypted.circuit import Circuit
from hushnet.encrypted.ranges import fit_ranges
from hushnet.errors import ModelError
from hushnet.ir.graph import Graph
from hushnet.ir.problems import Origin
from hushnet.runtime.progress import Report, part
from hushnet.targets import FEWEST_BITS, Encrypted

_SAFETY = 0.9
"""The error on held-out samples is itself uncertain."""
_TEST_VALUES = 2**23
_MOST_TESTS = 512
_MOST_REPEATS = 8


@dataclass(frozen=True)
class Compiled:
    plan: Plan
    error: float
    """Simulated, on calibration samples that the weights' rounding wasn't fitted to."""
    shares: dict[int, float]
    """Of that error's variance, for each layer."""


def compile_circuit(
    circuit: Circuit,
    samples: Sequence[Array],
    after: Graph,
    layers: Sequence[Origin],
    target: Encrypted,
    report: Report,
) -> Compiled:
    """`after` is what the client does with the outputs; errors are judged at its end."""
    require_tfhe()
    count = len(samples[0])
    fitted = count - count // 4
    seen = observe(circuit, samples, fitted, part(report, 0, 0.4))
    held_out = np.arange(fitted, count) if fitted < count else np.arange(count)
    affordable = _TEST_VALUES // sum(step.linear.size for step in circuit.steps)
    tests = np.resize(
        held_out,
        np.clip(affordable, min(2, len(held_out)), min(_MOST_TESTS, _MOST_REPEATS * len(held_out))),
    )
    inputs, judge = [array[tests] for array in samples], Judge(after, seen.outputs, tests)
    failure_probability = float(target.failure_probability) if target.exact else None

    quantizer = Quantizer(circuit, seen, fit_ranges(circuit, seen))
    planner, plans = Planner(quantizer, layers, failure_probability), {}

    def error_at(bits: float) -> float | None:
        if (plan := planner.plan(bits)) is None:
            return None
        plans[bits] = plan
        turns = Simulator(plan, np.random.default_rng(0)).run(
            coding.encode(plan.encoding, inputs)[0]
        )
        report(0.9 - 0.5 * 0.7 ** len(plans))
        return judge.error(coding.decode(plan.encoding, turns, circuit.graph.outputs))

    if target.bits is None:
        bits, error = choose_bits(error_at, _SAFETY * target.max_error) or (FEWEST_BITS, None)
    else:
        bits, error = target.bits, error_at(target.bits)
    if error is None:
        raise _out_of_reach(planner, int(bits))
    plan = plans[bits]
    check_encoding(plan.encoding, circuit.graph.inputs, circuit.graph.outputs)
    check_structure(plan, len(layers))
    check_noise(plan)
    few = [x[: max(1, affordable // 8)] for x in inputs]
    return Compiled(plan, error, error_shares(plan, coding.encode(plan.encoding, few)[0]))


def _out_of_reach(planner: Planner, bits: int) -> ModelError:
    works = next((n for n in range(bits - 1, FEWEST_BITS - 1, -1) if planner.plan(n)), None)
    fixes = [f"bits={works}, which works"] if works else ["smaller layers"]
    if planner.failure_probability is not None:
        fixes.append("a larger failure_probability, or exact=False")
    return ModelError(
        f"No secure parameters reach {bits} bits.\n  {planner.hardest_layer()}: its sums "
        f"amplify noise the most.\n  Try: {'; '.join(fixes)}."
    )
