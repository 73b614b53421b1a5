"""The holder of the secret key."""

from __future__ import annotations

import contextlib
import functools
import hmac
import operator
import secrets
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, Self

import numpy as np

from hushnet.arrays import Array, Outputs, check_forms
from hushnet.clear_ends import check_client, to_grids, to_outputs
from hushnet.errors import InputError, ServerError
from hushnet.records import (
    ClientRecord,
    Keyed,
    KeysRecord,
    ReplyRecord,
    RequestRecord,
    SecretKeyRecord,
    check_samples,
)
from hushnet.runtime import codec, container
from hushnet.runtime.files import PathLike, as_path, reporting
from hushnet.runtime.progress import progress
from hushnet.runtime.resources import out_of_memory, thread_count
from hushnet.tabular.predictor import classes_of
from hushnet.tabular.signature import Signature

_DESCRIPTION_FILE, _SECRET_FILE = "client.hush", "secret.hush"


class Client(ABC):
    """Holds a secret key. It comes from `Program.client` or `Client.load`."""

    _description: ClassVar[type]
    """Each kind of client has its own kind of record."""
    _record: Any
    _key_id: str
    _evaluation_keys: bytes | None = None

    def __repr__(self) -> str:
        return f"<hushnet.Client of program {self._record.program_id[:8]}, key {self._key_id[:8]}>"

    @property
    def _signature(self) -> Signature:
        signature: Signature = self._record.signature
        return signature

    @property
    def classes(self) -> Array | None:
        """A classifier's labels, in the order of the scores that `decrypt` gives."""
        return classes_of(self._signature.table)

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

    @abstractmethod
    def encrypt(self, *inputs: Any) -> bytes:
        """A request, for one sample or a batch."""

    @abstractmethod
    def decrypt(self, reply: container.Source) -> Outputs:
        """The model's outputs, from a reply's bytes or path."""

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
        secret = SecretKeyRecord(self._record.program_id, self._key_id, self._secret())
        container.write(path / _DESCRIPTION_FILE, "client", lambda: self._record)
        container.write(path / _SECRET_FILE, "secret key", lambda: secret, secret=True)

    @classmethod
    def load(cls, folder: PathLike) -> Client:
        """Reads what `save` wrote."""
        description = codec.copied(read_description(as_path(folder) / _DESCRIPTION_FILE))
        secret = _secret_in(folder)
        secret.content.require_program(description.program_id, secret.name)
        with secret.checking():
            return client_for(description, secret.content)

    @classmethod
    def _of(cls, client: object, program_id: str) -> Self:
        """Checks a client that the user gave."""
        if not isinstance(client, Client):
            raise InputError(f"client must be a hushnet.Client, not {type(client).__name__}.")
        Keyed(client._record.program_id, "").require_program(program_id, "The client")
        if not isinstance(client, cls):
            raise InputError("The client is for another kind of program. Make a new one.")
        return client

    def _derived(self, purpose: str) -> hmac.HMAC:
        """For names that only the key's holder can compute."""
        return hmac.new(self._secret().tobytes(), f"{purpose} {self._key_id}".encode(), "sha256")

    @staticmethod
    @abstractmethod
    def _check(record: Any) -> None:
        """Raises ValueError unless the description is sound, and its parameters secure."""

    @abstractmethod
    def _secret(self) -> Array: ...

    @abstractmethod
    def _keys(self, threads: int) -> Keyed: ...


class EncryptedClient(Client):
    _record: ClientRecord
    _description = ClientRecord

    def __init__(
        self,
        record: ClientRecord,
        secret: SecretKeyRecord | None = None,
        entropy: Iterator[bytes] | None = None,
    ) -> None:
        self._record = record
        self._key = record.ends.secret(secret.bits if secret else None, entropy)
        self._key_id = secret.key_id if secret else secrets.token_hex(16)

    @staticmethod
    def _check(record: ClientRecord) -> None:
        check_client(record)

    def _secret(self) -> Array:
        return self._key.stored()

    def encrypt(self, *inputs: Any) -> bytes:
        with out_of_memory("encrypting"):
            return container.dump(
                "request", self._request(*to_grids(self._record, inputs), thread_count(None))
            )

    def decrypt(self, reply: container.Source) -> Outputs:
        opened = container.load("reply", ReplyRecord, reply)
        opened.content.require_program(self._record.program_id, opened.name)
        if opened.content.key_id != self._key_id:
            raise InputError(
                f"{opened.name} is encrypted under another key. Decrypt it with the client that "
                "made its request."
            )
        with opened.checking():
            self._check_reply(opened.content)
        with out_of_memory("decrypting"):
            return self._outputs(opened.content)

    def _check_reply(self, reply: ReplyRecord) -> None:
        check_samples(reply)
        check_forms(reply.outputs, self._record.ends.reply_forms(reply.samples))

    def _checked_outputs(self, reply: Keyed, request: RequestRecord | None) -> Outputs:
        """Of what a server sent for this request, if that is still known."""
        with contextlib.suppress(ValueError):
            if isinstance(reply, ReplyRecord) and (reply.program_id, reply.key_id) == (
                self._record.program_id,
                self._key_id,
            ):
                self._check_reply(reply)
                form = reply.single, reply.samples
                if request is None or form == (request.single, request.samples):
                    return self._outputs(reply)
        raise ServerError("The server's reply doesn't fit the request. Connect again.")

    def _keys(self, threads: int) -> KeysRecord:
        if self._evaluation_keys is not None:
            return container.load("evaluation keys", KeysRecord, self._evaluation_keys).content
        with progress("Making keys") as report:
            keys = self._key.evaluation_keys(threads, report)
        return KeysRecord(self._record.program_id, self._key_id, keys)

    def _run_id(self, grids: Sequence[Array], single: bool) -> str:
        """Names a run's folder. It takes the secret key, so the name can't confirm a guess."""
        mac = self._derived(f"run {single}")
        for grid in grids:
            mac.update(np.ascontiguousarray(grid).data)
        return mac.hexdigest()

    def _request(self, grids: Sequence[Array], single: bool, threads: int) -> RequestRecord:
        samples = grids[0].shape[1]
        tensors = self._key.encrypt(grids, threads)
        return RequestRecord(self._record.program_id, self._key_id, single, samples, tensors)

    def _outputs(self, reply: ReplyRecord) -> Outputs:
        grids = self._key.decrypt(reply.outputs, reply.samples)
        return to_outputs(self._record, grids, reply.single)


def _kinds() -> dict[type, Any]:
    return {kind._description: kind for kind in Client.__subclasses__()}


def read_description(source: container.Source, name: str | None = None) -> Any:
    """Nothing in it is trusted."""
    schema = functools.reduce(operator.or_, _kinds())
    opened: container.Opened[Any] = container.load("client", schema, source, name=name)
    with opened.checking():
        _kinds()[type(opened.content)]._check(opened.content)
    return opened.content


def client_for(description: object, secret: SecretKeyRecord | None = None) -> Client:
    client: Client = _kinds()[type(description)](description, secret)
    return client


def _secret_in(folder: PathLike) -> container.Opened[SecretKeyRecord]:
    return container.load("secret key", SecretKeyRecord, as_path(folder) / _SECRET_FILE, copy=True)
