"""Runs an unmodified PyTorch or ONNX model on encrypted data, or on the user's device."""

from hushnet.client import Client
from hushnet.compiler import compile, compile_llm
from hushnet.errors import Error, FormatError, InputError, ModelError, ResourceError, ServerError
from hushnet.loading import load
from hushnet.program import Program
from hushnet.remote import connect
from hushnet.targets import Device, Encrypted, Hybrid

__all__ = [
    "Client",
    "Device",
    "Encrypted",
    "Error",
    "FormatError",
    "Hybrid",
    "InputError",
    "ModelError",
    "Program",
    "ResourceError",
    "ServerError",
    "compile",
    "compile_llm",
    "connect",
    "load",
]


def __dir__() -> list[str]:
    """The modules that importing brings along are private."""
    return __all__
