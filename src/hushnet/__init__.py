"""Runs an unmodified PyTorch or ONNX model on encrypted data."""

from hushnet.client import Client
from hushnet.compiler import compile
from hushnet.errors import Error, FormatError, InputError, ModelError, ResourceError, ServerError
from hushnet.program import Program, load
from hushnet.targets import Encrypted

__all__ = [
    "Client",
    "Encrypted",
    "Error",
    "FormatError",
    "InputError",
    "ModelError",
    "Program",
    "ResourceError",
    "ServerError",
    "compile",
    "load",
]
