"""Runs an unmodified PyTorch or ONNX model on encrypted data, or on the user's device."""

from hushnet.client import Client
from hushnet.compiler import compile, compile_llm
from hushnet.errors import Error, FormatError, InputError, ModelError, ResourceError, ServerError
from hushnet.loading import load
from hushnet.program import Program
from hushnet.targets import Device, Encrypted

__all__ = [
    "Client",
    "Device",
    "Encrypted",
    "Error",
    "FormatError",
    "InputError",
    "ModelError",
    "Program",
    "ResourceError",
    "ServerError",
    "compile",
    "compile_llm",
    "load",
]
