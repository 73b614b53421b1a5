"""Runs a program's regions in order."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from hushnet.arrays import Array
from hushnet.backends.contract import Runner, SequenceRunner
from hushnet.backends.registry import find
from hushnet.device.records import DeviceRecord, RegionRecord
from hushnet.errors import Error, FormatError, InputError, ModelError, ResourceError, first_line
from hushnet.ir.reference import sample_groups
from hushnet.runtime.resources import out_of_memory


class Executor:
    """Loaded regions, with their memory and threads. It serves one caller at a time."""

    def __init__(self, record: DeviceRecord, threads: int, name: str) -> None:
        self.record, self.threads, self._name = record, threads, name
        self._runners = list(map(self._load, record.regions))
        last_reader = {x.slot: region for region in record.regions for x in region.inputs}
        wanted = {port.slot for port in record.outputs}
        self._dying = [
            {x.slot for x in region.inputs if last_reader[x.slot] is region} - wanted
            for region in record.regions
        ]
        sizes = (port.size for region in record.regions for port in region.inputs)
        self._largest = max(sizes, default=1) if len(record.regions) > 1 else 1

    def _load(self, region: RegionRecord) -> Runner:
        backend = find(f"{region.backend}:{region.options}")
        try:
            with out_of_memory("loading a program"):
                return backend.load(region.payload.data, self.threads)
        except Error:
            raise
        except OSError as error:
            raise ResourceError(f"{self._name} can't run here: {error}.") from error
        except Exception as error:
            raise FormatError(
                f"{self._name} has a region that {region.backend!r} can't load: "
                f"{first_line(error)}. Compile it again."
            ) from error

    def run(
        self, inputs: Sequence[Array], position: int = 0, wants_outputs: bool = True
    ) -> list[Array]:
        """A language model's samples are the tokens from `position` on."""
        groups = sample_groups(len(inputs[0]), self._largest)
        if len(groups) == 1:
            return self._run_group(inputs, position, wants_outputs)
        results = [
            self._run_group([x[group] for x in inputs], position + group.start, wants_outputs)
            for group in groups
        ]
        return [np.concatenate(parts) for parts in zip(*results, strict=True)]

    def _run_group(
        self, inputs: Sequence[Array], position: int, wants_outputs: bool
    ) -> list[Array]:
        record, samples = self.record, len(inputs[0])
        fixed = [np.broadcast_to(array, (samples, *array.shape)) for array in record.constants]
        values = dict(enumerate([*inputs, *fixed]))
        shared = set(values)
        for region, runner, dying in zip(record.regions, self._runners, self._dying, strict=True):
            sources = [
                np.ascontiguousarray(values[x.slot]).reshape(samples, *x.shape)
                for x in region.inputs
            ]
            is_wanted = wants_outputs or region is not record.regions[-1]
            results = self._call(region, runner, sources, position, is_wanted)
            values |= {port.slot: y for port, y in zip(region.outputs, results, strict=False)}
            for slot in dying:
                del values[slot]
        outputs = []
        for port in record.outputs if wants_outputs else ():
            y = values[port.slot].reshape(samples, *port.shape)
            outputs.append(y.copy() if port.slot in shared else y)
            shared.add(port.slot)
        return outputs

    def _call(
        self,
        region: RegionRecord,
        runner: Runner,
        inputs: list[Array],
        position: int,
        is_wanted: bool,
    ) -> Sequence[Array]:
        try:
            if isinstance(runner, SequenceRunner):
                results = runner.at(position, inputs, is_wanted)
            else:
                results = runner(inputs)
            expected = [(len(inputs[0]) * port.size, np.dtype(port.dtype)) for port in region.outputs]
            if is_wanted and [(y.size, y.dtype) for y in results] != expected:
                raise ValueError("its outputs have the wrong sizes or types")
        except (Error, MemoryError):
            raise
        except IndexError as error:
            raise InputError(
                f"The input is wrong: {first_line(error)}. Check its values."
            ) from error
        except Exception as error:
            raise ModelError(
                f"The back end {region.backend!r} failed: {first_line(error)}. Compile the model "
                "again, or for another back end."
            ) from error
        return results


class Executors:
    """Keeps one for the next call. A caller that finds it taken gets another."""

    def __init__(self, record: DeviceRecord, name: str) -> None:
        self._record, self._name = record, name
        self._idle: Executor | None = None
        self._lock = threading.Lock()

    def is_ready(self, threads: int) -> bool:
        return (idle := self._idle) is not None and idle.threads == threads

    @contextmanager
    def borrowed(self, threads: int) -> Iterator[Executor]:
        with self._lock:
            executor, self._idle = self._idle if self.is_ready(threads) else None, None
        executor = executor or Executor(self._record, threads, self._name)
        try:
            yield executor
        finally:
            self._idle = executor
