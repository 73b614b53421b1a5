"""The holder of the secret key."""

from __future__ import annotations

import hmac
import secrets
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from hushnet.arrays import Array, Outputs
from hushnet.backends.tfhe.keys import SecretKey, check_forms, reply_forms
from hushnet.clear_ends import check_client, to_outputs, to_turns
from hushnet.errors import InputError
from hushnet.records import ClientRecord, KeysRecord, ReplyRecord, RequestRecord, SecretKeyRecord
from hushnet.runtime import container
from hushnet.runtime.files import PathLike, as_path, reporting
from hushnet.runtime.progress import progress
from hushnet.runtime.resources import out_of_memory, thread_count

_DESCRIPTION_FILE, _SECRET_FILE = "client.hush", "secret.hush"


class Client:
    """Encrypts inputs and decrypts replies. It comes from `Program.client` or `Client.load`."""

    def __init__(
        self,
        record: ClientRecord,
        secret: SecretKeyRecord | None = None,
        entropy: Iterator[bytes] | None = None,
    ) -> None:
        self._record = record
        self._key = SecretKey(record.encoding.parameters, secret.bits if secret else None, entropy)
        self._key_id = secret.key_id if secret else secrets.token_hex(16)
        self._evaluation_keys: bytes | None = None

    def __repr__(self) -> str:
        return f"<hushnet.Client of program {self._record.program_id[:8]}, key {self._key_id[:8]}>"

    def evaluation_keys(self) -> bytes:
        """What the server needs to compute. They can't decrypt."""
        if self._evaluation_keys is None:
            with out_of_memory("making keys"):
                self._evaluation_keys = container.dump(
                    "evaluation keys", self._keys(thread_count(None))
                )
        return self._evaluation_keys

    def save_evaluation_keys(self, path: PathLike) -> None:
        """Writes them to a file, whose path `Program.evaluate` takes."""
        with out_of_memory("making keys"):
            container.write(path, "evaluation keys", lambda: self._keys(thread_count(None)))

    def encrypt(self, *inputs: Any) -> bytes:
        """A request, for one sample or a batch."""
        with out_of_memory("encrypting"):
            return container.dump(
                "request", self._request(*to_turns(self._record, inputs), thread_count(None))
            )

    def decrypt(self, reply: container.Source) -> Outputs:
        """The model's outputs, from a reply's bytes or path."""
        opened = container.load("reply", ReplyRecord, reply)
        opened.content.require_program(self._record.program_id, opened.name)
        if opened.content.key_id != self._key_id:
            raise InputError(
                f"{opened.name} is encrypted under another key. Decrypt it with the client that "
                "made its request."
            )
        with opened.checking():
            arrays = opened.content.outputs
            samples = len(arrays[0]) if arrays and arrays[0].ndim else 0
            check_forms(
                arrays,
                reply_forms(self._record.encoding, 1 if opened.content.single else max(samples, 1)),
            )
        with out_of_memory("decrypting"):
            return self._outputs(opened.content)

    def save(self, folder: PathLike) -> None:
        """Writes the description and the secret key. Another client's key is never replaced."""
        path = as_path(folder)
        with reporting("make the folder", path):
            path.mkdir(0o700, parents=True, exist_ok=True)
            is_taken = (path / _SECRET_FILE).exists()
        if is_taken and _secret_in(path).content.key_id != self._key_id:
            raise InputError(
                f"{path} holds another client's secret key, and replies to that client can't be "
                "read without it. Choose another folder, or remove this one."
            )
        secret = SecretKeyRecord(self._record.program_id, self._key_id, self._key.bits())
        container.write(path / _DESCRIPTION_FILE, "client", lambda: self._record)
        container.write(path / _SECRET_FILE, "secret key", lambda: secret, secret=True)

    @classmethod
    def load(cls, folder: PathLike) -> Client:
        """Reads what `save` wrote."""
        description = container.load(
            "client", ClientRecord, as_path(folder) / _DESCRIPTION_FILE, copy=True
        )
        with description.checking():
            check_client(description.content)
        secret = _secret_in(folder)
        secret.content.require_program(description.content.program_id, secret.name)
        with secret.checking():
            return cls(description.content, secret.content)

    def _keys(self, threads: int) -> KeysRecord:
        if self._evaluation_keys is not None:
            return container.load("evaluation keys", KeysRecord, self._evaluation_keys).content
        with progress("Making keys") as report:
            needed = self._record.encoding.has_lookups
            keys = self._key.evaluation_keys(threads, report) if needed else None
        return KeysRecord(self._record.program_id, self._key_id, keys)

    def _run_id(self, turns: Sequence[Array], single: bool) -> str:
        """Names a run's folder. It takes the secret key, so the name can't confirm a guess."""
        mac = hmac.new(
            self._key.bits().tobytes(), f"run {self._key_id} {single}".encode(), "sha256"
        )
        for grid in turns:
            mac.update(np.ascontiguousarray(grid).data)
        return mac.hexdigest()

    def _request(self, turns: Sequence[Array], single: bool, threads: int) -> RequestRecord:
        tensors = tuple(self._key.encrypt(grid, threads) for grid in turns)
        return RequestRecord(self._record.program_id, self._key_id, single, tensors)

    def _outputs(self, reply: ReplyRecord) -> Outputs:
        return to_outputs(self._record, list(map(self._key.decrypt, reply.outputs)), reply.single)


def _secret_in(folder: PathLike) -> container.Opened[SecretKeyRecord]:
    return container.load("secret key", SecretKeyRecord, as_path(folder) / _SECRET_FILE, copy=True)
