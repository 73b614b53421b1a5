"""Recovers the user's name and line for an ONNX node."""

import re
from itertools import takewhile
from pathlib import PurePath

import onnx_ir

from hushnet.ir.problems import Origin, printable

WRAPPED = "wrapped_model"
"""The attribute that holds a PyTorch model while it is exported."""

_FRAME = re.compile(r'File "([^"\n]+)", line (\d+)')
_LIBRARY = re.compile(r"[/\\](torch|brevitas|onnxscript|hushnet[/\\]frontends)[/\\]|^<eval")
_QUOTED = re.compile(r"'([^']*)'")


def user_line(stack_trace: str) -> str:
    frames = [frame for frame in _FRAME.findall(stack_trace) if not _LIBRARY.search(frame[0])]
    return f"{PurePath(frames[-1][0]).name}:{frames[-1][1]}" if frames else ""


def _module_path(name: str) -> str:
    """From the older exporter's names, such as /wrapped_model/body/body.0/act_quant/Relu."""
    path = ""
    if name.startswith(f"/{WRAPPED}/"):
        for scope in takewhile(lambda scope: not scope.endswith("_quant"), name.split("/")[1:-1]):
            # A numbered module's scope repeats its parents' names.
            path += (
                f".{scope.rpartition('.')[2]}"
                if path.endswith(scope.rpartition(".")[0] or "/")
                else f".{scope}"
            )
    return path.removeprefix(f".{WRAPPED}").removeprefix(".")


def origin_of(node: onnx_ir.Node, number: int) -> Origin:
    def recorded(key: str) -> str:
        return node.metadata_props.get(f"pkg.torch.onnx.{key}", "")

    # Both lists go from the model down to the operator, which is not a module.
    scopes = _QUOTED.findall(recorded("name_scopes"))[:-1]
    classes = _QUOTED.findall(recorded("class_hierarchy"))[:-1]
    if not scopes or not classes:
        name = _module_path(node.name or "") or node.name or f"node {number}"
        return Origin(printable(name), printable(node.op_type))
    # A Brevitas layer's quantizers are modules too, but not ones that the user wrote.
    depth = next((i + 1 for i, name in enumerate(classes) if name.startswith("brevitas.")), None)
    scopes, classes = scopes[:depth], classes[:depth]
    path = scopes[-1].removeprefix(WRAPPED).removeprefix(".")
    module, _, class_name = classes[-1].rpartition(".")
    op = class_name if module.startswith(("torch.nn.", "brevitas.")) else node.op_type
    line = user_line(recorded("stack_trace"))
    return Origin(printable(path or class_name), printable(op), printable(line))
