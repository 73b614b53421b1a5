"""A compiled model, whatever its target."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from hushnet.arrays import Outputs
from hushnet.client import Client
from hushnet.costs import Cost
from hushnet.errors import InputError
from hushnet.runtime import container
from hushnet.runtime.files import PathLike
from hushnet.text.generation import Generation


@dataclass(frozen=True)
class Region:
    """Layers that run together on one back end."""

    backend: str
    nodes: tuple[str, ...]


def check_seed(seed: object) -> None:
    if seed is not None and not (isinstance(seed, Integral) and int(seed) >= 0):
        raise InputError(f"seed must be a whole number from 0 up, or None; it is {seed!r}.")


class Program(ABC):
    """It comes from `hushnet.compile`, `hushnet.compile_llm` or `hushnet.load`."""

    _record: object

    @property
    @abstractmethod
    def cost(self) -> Cost:
        """Predictions for one sample."""

    @property
    @abstractmethod
    def regions(self) -> tuple[Region, ...]:
        """The partition, in order."""

    @property
    @abstractmethod
    def _ports(self) -> tuple[list[str], int]:
        """The names of the inputs, and the number of outputs."""

    @abstractmethod
    def report(self) -> str:
        """For each layer: where it runs, and what it costs."""

    def save(self, path: PathLike) -> None:
        container.write(path, "program", lambda: self._record)

    @abstractmethod
    def run(
        self,
        *inputs: Any,
        client: Client | None = None,
        threads: int | None = None,
        memory: int | None = None,
        workdir: PathLike | None = None,
        cluster: object = None,
    ) -> Outputs:
        """The real thing, for one sample or a batch."""

    @abstractmethod
    def simulate(self, *inputs: Any, seed: int | None = None) -> Outputs:
        """In the clear, with any noise that a real run has."""

    @abstractmethod
    def reference(self, *inputs: Any) -> Outputs:
        """In the clear, without noise."""

    def client(self) -> Client:
        """A client with a new secret key. It holds none of the server's weights."""
        raise _in_the_clear()

    def evaluate(
        self,
        request: container.Source,
        keys: container.Source,
        *,
        threads: int | None = None,
        memory: int | None = None,
        workdir: PathLike | None = None,
        cluster: object = None,
    ) -> bytes:
        """The server's part of an encrypted program."""
        raise _in_the_clear()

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
        """Yields a language model's text, piece by piece.

        temperature: 0 always takes the likeliest token.
        top_p: draw from the likeliest tokens that together have this probability.
        system: a system message for the chat template.
        raw: continue the prompt as it is, without the chat template.
        """
        raise InputError("This program is no language model. Use run, or hushnet.compile_llm.")


def _in_the_clear() -> InputError:
    return InputError(
        "This program runs in the clear, so it has no keys, requests or replies. Use run, or "
        "compile the model for Encrypted()."
    )
