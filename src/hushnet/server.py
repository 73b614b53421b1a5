"""The server's part of a program: it checks what it is sent, and evaluates it."""

from collections.abc import Callable
from dataclasses import dataclass

from hushnet.backends.tfhe import cost
from hushnet.backends.tfhe.evaluator import Evaluator
from hushnet.backends.tfhe.keys import check_forms, key_forms, tensor_forms
from hushnet.errors import InputError, ResourceError
from hushnet.records import KeysRecord, ProgramRecord, ReplyRecord, RequestRecord
from hushnet.runtime import container, units
from hushnet.runtime.progress import progress


@dataclass(frozen=True)
class _Prepared:
    key_id: str
    evaluator: Evaluator


class Server:
    def __init__(self, record: ProgramRecord) -> None:
        self.record, self.plan = record, record.plan
        self._prepared: _Prepared | None = None
        self._last_keys: tuple[bytes, container.Opened[KeysRecord]] | None = None

    def read_request(self, source: container.Source) -> RequestRecord:
        opened = container.load("request", RequestRecord, source)
        request = opened.content
        request.require_program(self.record.program_id, opened.name)
        with opened.checking():
            arrays = [array for tensor in request.inputs for array in (tensor.seeds, tensor.bodies)]
            samples = (
                max(len(arrays[1]), 1) if arrays and arrays[1].ndim and not request.single else 1
            )
            sizes = (code.layout.size for code in self.plan.encoding.inputs)
            check_forms(arrays, [form for size in sizes for form in tensor_forms(samples, size)])
        return request

    def read_keys(self, source: container.Source, request: RequestRecord) -> KeysRecord:
        # Bytes can't change, so the same object needs no second checksum.
        last = self._last_keys
        opened = (
            last[1]
            if last and last[0] is source
            else container.load("evaluation keys", KeysRecord, source)
        )
        keys = opened.content
        keys.require_program(self.record.program_id, opened.name)
        if keys.key_id != request.key_id:
            raise InputError(
                f"{opened.name} belongs to another key than the request. Send the evaluation keys "
                "of the client that encrypted it."
            )
        with opened.checking():
            forms = key_forms(self.plan.parameters) if self.plan.lookups else []
            check_forms(keys.keys.parts if keys.keys else [], forms)
        self._last_keys = (source, opened) if isinstance(source, bytes) else None
        return keys

    def evaluate(
        self, request: RequestRecord, keys: Callable[[], KeysRecord], threads: int, memory: int
    ) -> ReplyRecord:
        """`keys` is called only if they aren't prepared, and there is memory for the run."""
        plan, prepared = self.plan, self._prepared
        samples, each = len(request.inputs[0].bodies), cost.bytes_per_sample(plan)
        needed = cost.peak_bytes(plan) + 2 * (
            cost.reply_bytes(plan, samples) - cost.reply_bytes(plan)
        )
        if needed > memory:
            raise ResourceError(
                f"This run needs {units.size(needed)} of memory, and there is "
                f"{units.size(memory)}. Use fewer samples, smaller inputs or fewer bits."
            )
        if prepared is None or prepared.key_id != request.key_id:
            prepared = self._prepared = None  # The old keys go before the new ones come.
            prepared = self._prepared = _Prepared(
                request.key_id, Evaluator(plan, keys().keys, threads)
            )
        with progress("Evaluating") as report:
            outputs = prepared.evaluator.run(
                request.inputs, memory - needed + each, threads, report
            )
        return ReplyRecord(request.program_id, request.key_id, request.single, tuple(outputs))
