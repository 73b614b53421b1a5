"""The way from a graph to a device program, which ends with a trial of it."""

import time
from collections.abc import Sequence
from dataclasses import replace
from importlib.util import find_spec

import numpy as np

from hushnet.arrays import Array
from hushnet.backends.acl import can_run_here
from hushnet.device.assemble import Choice, assemble
from hushnet.device.executor import Executor
from hushnet.device.program import DeviceProgram
from hushnet.device.records import DeviceRecord, Trial
from hushnet.errors import Error, warn
from hushnet.frontends.check import differences
from hushnet.ir.graph import Graph, Node
from hushnet.ir.problems import Origin
from hushnet.ir.quantized import Format
from hushnet.ir.reference import evaluate, sample_groups
from hushnet.passes.quantize import quantize, typical_inputs
from hushnet.passes.simplify import simplify
from hushnet.runtime.measurements import processor
from hushnet.targets import Device

_MOST_SAMPLES = 32
_CALIBRATION_SHARE = 16
"""How many more samples guide the rounding of weights than try the program."""
_TRIAL_SECONDS = 0.2
_TRIAL_RUNS = range(2, 20)
_WORTH_A_DEPENDENCY = 0.96
"""Only a native program also runs without Python, so another must be clearly faster."""
_NOTABLE_ERROR = {None: 0.02, 8: 0.1, 4: 0.3}


def format_of(target: Device) -> Format | None:
    return Format(int(target.bits), int(target.group_size)) if target.bits else None


def backend_choices(target: Device) -> list[list[Choice]]:
    """The lists of back ends that the target allows, of which the fastest is to be taken."""
    if target.backends is not None:
        lists = [[name for name in dict.fromkeys(target.backends) if name != "reference"]]
    elif find_spec("onnxruntime"):
        lists = [["native", "onnxruntime"], ["onnxruntime", "native"]]
    else:
        lists = [["native"]]
    return [[Choice.of(name, target) for name in (*names, "reference")] for names in lists]


def compile_for_device(
    graph: Graph, samples: Sequence[Array], target: Device, lists: Sequence[Sequence[Choice]]
) -> DeviceProgram:
    largest = max(node.size for node in graph.nodes if node.secret)
    count = sample_groups(_MOST_SAMPLES, 2 * largest)[0].stop
    chosen = _spread(samples, count)
    expected = evaluate(graph, chosen)
    graph = in_float = simplify(graph)
    left: dict[Origin, str] = {}
    if format := format_of(target):
        typical = (
            typical_inputs(graph, _spread(samples, _CALIBRATION_SHARE * count))
            if format.bits == 4
            else {}
        )
        graph, left = quantize(graph, format, typical, lambda node: _refusal(node, lists[0]))
    record, seconds = _fastest(graph, lists, target, left, chosen)
    if seconds:
        found = Executor(record, 1, "The program").run(chosen)
        error = float(np.nan_to_num(differences(found, expected), nan=1, posinf=1).max())
        unquantized = _fastest(in_float, lists, target, {}, chosen)[1] if format else None
        record = replace(record, trial=Trial(processor(), seconds, unquantized, error))
        if error > _NOTABLE_ERROR[target.bits]:
            cure = (
                "Use more bits" if format else "Unless rounding decides them, try another back end"
            )
            warn(f"The program's outputs differ from the model's by {error:.0%}. {cure}.")
    return DeviceProgram(record, graph=graph)


def _spread(samples: Sequence[Array], count: int) -> list[Array]:
    return [array[:: max(1, len(array) // count)][:count] for array in samples]


def _refusal(node: Node, choices: Sequence[Choice]) -> str | None:
    """Quantizing a layer must not leave it to the slow reference."""
    reasons = [(choice.name, choice.check(node)) for choice in choices[:-1]]
    if not all(reason for _, reason in reasons):
        return None
    return "; ".join(f"{name}: {reason}" for name, reason in reasons) or None


def _fastest(
    graph: Graph,
    lists: Sequence[Sequence[Choice]],
    target: Device,
    left: dict[Origin, str],
    samples: Sequence[Array],
) -> tuple[DeviceRecord, float | None]:
    """With its time, unless it can't run on this machine."""
    records = [assemble(graph, lists[0], target, left)]
    if any(region.backend == "acl" for region in records[0].regions) and not can_run_here():
        return records[0], None
    executors = [Executor(records[0], 1, "The program")]
    for choices in lists[1:]:
        try:
            executors.append(Executor(assemble(graph, choices, target, left), 1, "The program"))
            executors[-1].run([array[:1] for array in samples])
        except Error:  # The user didn't ask for this back end, so its failure is no fault.
            del executors[1:]
    times = _times(executors, [array[:1] for array in samples])
    best = min(range(len(times)), key=lambda i: times[i] / (_WORTH_A_DEPENDENCY if i else 1))
    return executors[best].record, times[best]


def _times(executors: Sequence[Executor], sample: Sequence[Array]) -> list[float]:
    """The shortest of each. They take turns, so that a busy spell slows them all."""
    shortest, began = [np.inf] * len(executors), time.perf_counter()
    for run in range(_TRIAL_RUNS.stop):
        if run > _TRIAL_RUNS.start and time.perf_counter() - began > _TRIAL_SECONDS:
            break
        for number, executor in enumerate(executors):
            start = time.perf_counter()
            executor.run(sample)
            shortest[number] = min(shortest[number], max(time.perf_counter() - start, 1e-9))
    return shortest
