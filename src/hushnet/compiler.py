"""The way from a model to a program."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from hushnet.arrays import Array
from hushnet.backends.tfhe.compile import compile_circuit
from hushnet.device.assemble import assemble
from hushnet.device.compile import backend_choices, compile_for_device, format_of
from hushnet.device.program import DeviceProgram
from hushnet.encrypted.legalize import legalize
from hushnet.encrypted.lower import lower
from hushnet.encrypted_program import EncryptedProgram
from hushnet.errors import InputError, counted, warn
from hushnet.frontends import import_model
from hushnet.frontends.llama import import_llama
from hushnet.ir.graph import Graph
from hushnet.ir.reference import evaluate
from hushnet.ir.stored import StoredGraph
from hushnet.passes.client_split import split
from hushnet.program import Program
from hushnet.records import Part, ProgramRecord
from hushnet.runtime import container
from hushnet.runtime.files import PathLike
from hushnet.runtime.progress import Report, part, progress
from hushnet.runtime.resources import out_of_memory
from hushnet.targets import Device, Encrypted

_FEWEST_SAMPLES = 8
_FEWEST_OBSERVATIONS = 32
_DEFAULT_TARGET = Encrypted()
_DEFAULT_LLM_TARGET = Device(bits=4)


def compile(
    model: Any,
    calibration: Any,
    target: Encrypted | Device = _DEFAULT_TARGET,
    *,
    public: Mapping[str, Any] | None = None,
) -> Program:
    """Compiles a model as it is.

    model: a `torch.nn.Module`, an ONNX model, or the path of one.
    calibration: typical inputs. An array or tensor whose first axis counts samples; a tuple of
        those, for several inputs; or, for a model with no batch axis, a list of tuples, each the
        arguments of one call.
    public: inputs that are fixed now and not encrypted, by argument name.
    """
    if isinstance(target, Encrypted):
        return compile_encrypted(model, calibration, target, public)
    if not isinstance(target, Device):
        raise InputError(f"target must be hushnet.Encrypted() or Device(); it is {target!r}.")
    with out_of_memory("compiling"):
        choices = backend_choices(target)
        graph, samples = import_model(model, calibration, public, in_the_clear=True)
        return compile_for_device(graph, samples, target, choices)


def compile_llm(
    name_or_folder: PathLike, target: Device = _DEFAULT_LLM_TARGET, *, context: int | None = None
) -> Program:
    """Compiles a Llama-family checkpoint, with its tokenizer.

    name_or_folder: a Hugging Face name, or a folder in that layout or in llama2.c's.
    context: the most tokens in a sequence. By default the model's own limit, up to 8192.
    """
    if not isinstance(target, Device):
        raise InputError(f"A language model's target must be hushnet.Device(); it is {target!r}.")
    with out_of_memory("compiling"), progress("Compiling") as report:
        backends = backend_choices(target)[0]
        model = import_llama(name_or_folder, format_of(target), context, part(report, 0, 0.9))
        record = assemble(model.graph, backends, target, model.higher_precision)
        return DeviceProgram(replace(record, text=model.text), graph=model.graph)


def compile_encrypted(
    model: Any, calibration: Any, target: Encrypted, public: Mapping[str, Any] | None = None
) -> EncryptedProgram:
    with out_of_memory("compiling"), progress("Compiling") as report:
        graph, samples = import_model(model, calibration, public)
        report(0.1)
        return _encrypt_graph(graph, samples, target, report)


def _encrypt_graph(
    graph: Graph, samples: Sequence[Array], target: Encrypted, report: Report
) -> EncryptedProgram:
    parts = split(graph)
    # The last samples are held out as a test, and the user's may be sorted by class.
    order = np.random.default_rng(0).permutation(len(samples[0]))
    samples = [array[order] for array in evaluate(parts.before, samples)]
    circuit = lower(legalize(parts.server, samples))
    of_steps = (layer for step in circuit.steps for layer in (step.weights_layer, step.layer))
    layers = list(dict.fromkeys([*graph.layers(), *of_steps]))
    compiled = compile_circuit(
        circuit, samples, parts.after, layers, target, part(report, 0.2, 0.8)
    )
    fewest_positions = min(step.linear.positions for step in circuit.steps)
    if len(order) < _FEWEST_SAMPLES or len(order) * fewest_positions < _FEWEST_OBSERVATIONS:
        warn(
            f"The calibration data has only {counted(len(order), 'sample')}. Each layer's range is "
            "learned from it, and a sum outside its range wraps around, so accuracy will suffer. "
            "Use a hundred or more real inputs."
        )
    if target.bits is None and compiled.error > target.max_error:
        warn(
            f"No precision meets max_error={target.max_error:g}. The best is "
            f"{compiled.plan.bits:g} "
            f"bits, with an error of {compiled.error:.3g}. More calibration data may help, and "
            "report() shows each layer's share of the error."
        )
    numbers = {layer: number for number, layer in enumerate(layers)}
    places = (("reference", parts.before), ("tfhe", parts.server), ("reference", parts.after))
    regions = (
        Part(backend, tuple(numbers[layer] for layer in g.layers())) for backend, g in places
    )
    record = ProgramRecord(
        "",
        StoredGraph.of(parts.before),
        compiled.plan,
        StoredGraph.of(parts.after),
        tuple(layers),
        tuple(region for region in regions if region.layers),
        compiled.error,
        tuple(compiled.shares.get(number, 0.0) for number in range(len(layers))),
    )
    return EncryptedProgram(replace(record, program_id=container.digest_of("program", record)))
