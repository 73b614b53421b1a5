"""A program that runs in the clear."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np

from hushnet.arrays import Array, Outputs, as_outputs
from hushnet.client import Client
from hushnet.costs import Cost
from hushnet.device.executor import Executors
from hushnet.device.records import DeviceRecord
from hushnet.device.report import cost_of, describe
from hushnet.errors import InputError, ResourceError, counted, first_line
from hushnet.ir.graph import Graph, placeholder
from hushnet.ir.reference import evaluate
from hushnet.program import Program, Region, check_seed
from hushnet.runtime import units
from hushnet.runtime.files import PathLike
from hushnet.runtime.inputs import read_inputs
from hushnet.runtime.resources import available_memory, memory_limit, out_of_memory, thread_count
from hushnet.text.generation import Feed, Generation, Sampling
from hushnet.text.tokens import Tokens

_SURELY_FITS = 2**26
"""Asking the system how much is free takes longer than a small model's run."""


class DeviceProgram(Program):
    _record: DeviceRecord

    def __init__(
        self, record: DeviceRecord, *, name: str = "The program", graph: Graph | None = None
    ) -> None:
        """A file holds only what the back ends need, so only a new program has its `graph`."""
        self._record, self._name, self._graph = record, name, graph
        self._inputs = [placeholder(port.name, port.shape, port.dtype) for port in record.inputs]
        self._output_bytes = sum(y.size * np.dtype(y.dtype).itemsize for y in record.outputs)
        self._executors = Executors(record, name)

    def __repr__(self) -> str:
        return f"<hushnet.Program for the device, {counted(len(self._record.regions), 'region')}>"

    @cached_property
    def cost(self) -> Cost:
        return cost_of(self._record)

    @property
    def regions(self) -> tuple[Region, ...]:
        layers = self._record.layers
        return tuple(
            Region(region.backend, tuple(layers[i].origin.name for i in region.layers))
            for region in self._record.regions
        )

    @property
    def _ports(self) -> tuple[list[str], int]:
        return [port.name for port in self._record.inputs], len(self._record.outputs)

    def report(self) -> str:
        return describe(self._record, self.cost)

    def run(
        self,
        *inputs: Any,
        client: Client | None = None,
        threads: int | None = None,
        memory: int | None = None,
        workdir: PathLike | None = None,
        cluster: object = None,
    ) -> Outputs:
        """A language model takes a sequence's tokens, and gives the scores after each."""
        if client is not None or cluster is not None:
            raise InputError("This program runs in the clear, here. Leave out client and cluster.")
        threads = thread_count(threads)
        with out_of_memory("running the program"):
            arrays, single = read_inputs(self._inputs, inputs)
            self._admit(len(arrays[0]), memory_limit(memory))
            executor = self._executors.take(threads)
            try:
                return as_outputs(executor.run(arrays), single)
            finally:
                self._executors.give_back(executor)

    def _admit(self, samples: int, limit: int | None) -> None:
        outputs = samples * self._output_bytes
        if limit is not None and self.cost.peak_bytes + outputs > limit:
            needed, room = self.cost.peak_bytes + outputs, f"memory= allows {units.size(limit)}"
        elif outputs > _SURELY_FITS and outputs > (free := available_memory()):
            needed, room = outputs, f"{units.size(free)} is free"
        else:
            return
        raise ResourceError(
            f"The run needs {units.size(needed)}, and {room}. Use fewer samples or fewer bits."
        )

    def simulate(self, *inputs: Any, seed: int | None = None) -> Outputs:
        check_seed(seed)
        return self.reference(*inputs)

    def reference(self, *inputs: Any) -> Outputs:
        """By NumPy. A program that was loaded from a file runs as usual."""
        if self._graph is None:
            return self.run(*inputs)
        with out_of_memory("running the reference"):
            arrays, single = read_inputs(self._inputs, inputs)
            try:
                return as_outputs(evaluate(self._graph, arrays), single)
            except IndexError as error:
                raise InputError(
                    f"The input is wrong: {first_line(error)}. Check its values."
                ) from error

    @cached_property
    def _tokens(self) -> Tokens | None:
        return Tokens(self._record.text, self._name) if self._record.text else None

    def generate(
        self,
        prompt: str,
        *,
        max_tokens: int = 256,
        temperature: float = 0.0,
        top_p: float = 1.0,
        seed: int | None = None,
        system: str | None = None,
        raw: bool = False,
        threads: int | None = None,
    ) -> Generation:
        if self._tokens is None:
            return super().generate(prompt)
        check_seed(seed)
        sampling, count = Sampling(max_tokens, temperature, top_p, seed), thread_count(threads)
        return Generation(
            self._tokens, self._tokens.prompt(prompt, system, raw), sampling, self._feed(count)
        )

    @contextmanager
    def _feed(self, threads: int) -> Iterator[Feed]:
        """Each generation has a cache of its own, so several can be under way."""
        executor = self._executors.take(threads)

        def feed(tokens: Array, position: int) -> Array:
            if len(tokens) > 1:
                executor.run([tokens[:-1]], position, wants_outputs=False)
            return np.ravel(executor.run([tokens[-1:]], position + len(tokens) - 1)[0])

        try:
            with out_of_memory("generating"):
                yield feed
        finally:
            self._executors.give_back(executor)
