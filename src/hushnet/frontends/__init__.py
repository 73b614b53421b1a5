"""From a user's model to a graph that has been checked against it."""

import os
import sys
from collections.abc import Mapping
from typing import Any

from hushnet.arrays import Array
from hushnet.errors import ModelError
from hushnet.frontends.calibration import read_calibration, read_public
from hushnet.frontends.check import check_against_original
from hushnet.frontends.original import Original
from hushnet.ir.graph import Graph
from hushnet.runtime.inputs import to_dtype


def import_model(
    model: Any, calibration: Any, public: Mapping[str, Any] | None, *, in_the_clear: bool = False
) -> tuple[Graph, list[Array]]:
    """The graph, and the calibration samples as its inputs."""
    # These are slow to import, and a server or a client never needs them.
    import onnx

    from hushnet.frontends.onnx.importer import import_graph
    from hushnet.frontends.onnx.model import from_onnx

    samples, fixed = read_calibration(calibration), read_public(public)
    torch = sys.modules.get("torch")
    original: Original
    if torch and isinstance(model, torch.nn.Module):
        from hushnet.frontends.pytorch import from_pytorch

        original = from_pytorch(model, samples, fixed)
    elif isinstance(model, onnx.ModelProto | str | os.PathLike):
        original = from_onnx(model, samples, fixed)
    else:
        raise ModelError(
            f"A {type(model).__name__} is not a model that hushnet reads. Pass a "
            "torch.nn.Module, an onnx.ModelProto, or the path of an ONNX file."
        )
    graph = import_graph(original, in_the_clear=in_the_clear)
    inputs = zip(samples.arrays, graph.inputs, strict=True)
    arrays = [to_dtype(array, node.dtype, "The calibration data") for array, node in inputs]
    check_against_original(graph, original, arrays)
    return graph, arrays
