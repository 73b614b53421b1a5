"""The server's part of a hybrid program. A wholly encrypted program is one with a single region."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from hushnet import _core
from hushnet.arrays import check_forms
from hushnet.backends.ckks import evaluator
from hushnet.backends.ckks import keys as ckks_keys
from hushnet.backends.ckks.keys import Seeded
from hushnet.backends.ckks.linear import LinearEnds, LinearWeights
from hushnet.backends.ckks.parameters import SEED_BYTES
from hushnet.errors import InputError, ResourceError
from hushnet.hybrid.records import HybridKeysRecord, HybridRecord, LinearReply, LinearRequest
from hushnet.records import KeysRecord, ProgramRecord, ReplyRecord, RequestRecord
from hushnet.runtime import container, units
from hushnet.runtime.progress import ignore
from hushnet.runtime.resources import available_memory
from hushnet.server import Means, Server

MOST_KEPT_BYTES = 2**32
"""Of encoded weights. They take ten times the room of plain ones, and are quick to make again."""
_SMALL_BYTES = 2**27
"""Asking the system how much is free takes as long as a small layer."""

Keys = HybridKeysRecord | KeysRecord
Request = LinearRequest | RequestRecord


class RegionServer:
    """It serves one caller at a time, and keeps that caller's keys prepared."""

    def __init__(self, record: HybridRecord | ProgramRecord) -> None:
        self._client = record.client if isinstance(record, HybridRecord) else None
        parts = record.parts if isinstance(record, HybridRecord) else (record,)
        self.program_id = (
            record.client.program_id if isinstance(record, HybridRecord) else record.program_id
        )
        self._lookups = [Server(part) for part in parts if isinstance(part, ProgramRecord)]
        self._linear = {
            number: evaluator.Evaluator(ends, part.weights, self._client.parameters)
            for number, (ends, part) in enumerate(
                zip(self._client.ends if self._client else (), parts, strict=False)
            )
            if self._client and isinstance(ends, LinearEnds) and isinstance(part, LinearWeights)
        }
        self._steps = self._client.rotation_steps if self._client else []
        self._rotation_bytes = (
            ckks_keys.key_bytes(self._client.parameters, self._steps) if self._client else 0
        )
        self.key_bytes = self._rotation_bytes + sum(s.engine.key_bytes for s in self._lookups)
        self._holder = ""
        self._rotations: dict[int, _core.RotationKey] | None = None
        self._kept_bytes = 0

    def read_keys(self, source: container.Source, name: str) -> container.Opened[Keys]:
        opened: container.Opened[Keys] = container.load("evaluation keys", Keys, source, name=name)
        (keys := opened.content).require_program(self.program_id, opened.name)
        with opened.checking():
            if isinstance(keys, HybridKeysRecord) != bool(self._client):
                raise ValueError("it is for another kind of program")
            for server, own in zip(self._lookups, _of_lookups(keys), strict=True):
                server.check_keys(own)
            if self._client and isinstance(keys, HybridKeysRecord):
                count, parameters = len(self._steps), self._client.parameters
                forms = [((count, SEED_BYTES), "uint8"), ((count, *parameters.key_shape), "uint32")]
                _check_seeded(keys.rotations, forms, (*parameters.primes, parameters.special))
        return opened

    def read_request(
        self, source: container.Source, key_id: str, name: str
    ) -> container.Opened[Request]:
        opened: container.Opened[Request] = container.load("request", Request, source, name=name)
        if isinstance(request := opened.content, LinearRequest) or not self._lookups_for(request):
            request.require_program(self.program_id, opened.name)
        if request.key_id != key_id:
            raise InputError(
                f"{opened.name} is under another key than the evaluation keys. Use one client for "
                "both."
            )
        with opened.checking():
            if isinstance(request, RequestRecord) and (servers := self._lookups_for(request)):
                servers[0].check_request(request)
            elif isinstance(request, LinearRequest) and (layer := self._linear.get(request.number)):
                count = max((*request.tiles.bodies.shape[:1], 1))
                shape = (count, layer.ends.packing.inputs, *layer.parameters.polynomial)
                _check_seeded(
                    request.tiles,
                    [((SEED_BYTES,), "uint8"), (shape, "uint32")],
                    layer.parameters.primes,
                )
            else:
                raise ValueError("it is for no region of this program")
        return opened

    def _lookups_for(self, request: RequestRecord) -> list[Server]:
        return [
            server for server in self._lookups if server.record.program_id == request.program_id
        ]

    def check_fits(self, request: Request, means: Means) -> None:
        """Raises ResourceError if the request is predicted to need more memory than there is."""
        if isinstance(request, RequestRecord):
            self._lookups_for(request)[0].check_fits(request.samples, means)
        else:
            self._spare_bytes(self._linear[request.number], len(request.tiles.bodies), means)

    def check_least(self, means: Means) -> None:
        """As `check_fits`, for the smallest request of each region."""
        for server in self._lookups:
            server.check_fits(1, means)
        for layer in self._linear.values():
            self._spare_bytes(layer, 1, means)

    def _spare_bytes(self, layer: evaluator.Evaluator, tiles: int, means: Means) -> int:
        needed = 3 * self._rotation_bytes
        needed += evaluator.working_bytes(layer.ends.packing, layer.parameters, tiles)
        is_small = needed < _SMALL_BYTES and layer.is_ready
        room = means.memory or (
            MOST_KEPT_BYTES if is_small else available_memory() + self._kept_bytes
        )
        if needed > room:
            raise ResourceError(
                f"A remote layer needs {units.size(needed)}, and there is {units.size(room)}. "
                "Allow more memory, or use smaller inputs."
            )
        return room - needed

    @contextmanager
    def evaluated(
        self, request: Request, digest: str, holder: str, keys: Callable[[], Keys], means: Means
    ) -> Iterator[LinearReply | ReplyRecord]:
        """`holder` names the keys, which are read only if they aren't prepared already.

        A workdir keeps the result until the block has put it somewhere safe.
        """
        if holder != self._holder:
            self._holder, self._rotations = holder, None
            for server in self._lookups:
                server.forget_keys()
        if isinstance(request, LinearRequest):
            yield self._evaluate_linear(request, keys, means)
            return
        number = self._lookups.index(server := self._lookups_for(request)[0])
        if self._kept_bytes or len(self._lookups) > 1:
            self._make_room(server, means)
        with server.admitted(request.samples, digest, means) as admission:
            yield server.evaluate(request, digest, lambda: _of_lookups(keys())[number], admission)

    def _make_room(self, server: Server, means: Means) -> None:
        """A budget is for one region, so under one the others keep nothing."""
        if means.memory or available_memory() < MOST_KEPT_BYTES:
            self._forget_weights()
            for other in self._lookups:
                if other is not server:
                    other.forget_keys()

    def _forget_weights(self) -> None:
        self._kept_bytes = 0
        for layer in self._linear.values():
            layer.forget()

    def _evaluate_linear(
        self, request: LinearRequest, keys: Callable[[], Keys], means: Means
    ) -> LinearReply:
        layer = self._linear[request.number]
        spare = self._spare_bytes(layer, len(request.tiles.bodies), means)
        if self._kept_bytes > spare and means.memory:
            self._forget_weights()
        if self._rotations is None:
            stored = keys()
            rotations = stored.rotations if isinstance(stored, HybridKeysRecord) else None
            self._rotations = (
                evaluator.prepare_keys(layer.parameters, self._steps, rotations)
                if rotations
                else {}
            )

        def may_keep(count: int) -> bool:
            fits = self._kept_bytes + count <= min(spare // 2, MOST_KEPT_BYTES)
            self._kept_bytes += count * fits
            return fits

        ciphertexts = layer.evaluate(
            request.tiles, self._rotations, means.threads, may_keep, means.report or ignore
        )
        return LinearReply(request.program_id, request.key_id, ciphertexts)


def _of_lookups(keys: Keys) -> tuple[KeysRecord, ...]:
    return keys.lookups if isinstance(keys, HybridKeysRecord) else (keys,)


def _check_seeded(
    seeded: Seeded, forms: list[tuple[tuple[int, ...], str]], primes: tuple[int, ...]
) -> None:
    check_forms([seeded.seeds, seeded.bodies], forms)
    if (seeded.bodies.max(-1, initial=0) >= np.array(primes)).any():
        raise ValueError("a residue is over its prime")
