"""One step of a pipeline as ONNX-ML, by its library's converter."""

import copy
from typing import Any

import numpy as np
import onnx

from hushnet.errors import Error, first_line, require_extra
from hushnet.ir.problems import Unsupported

_OPSETS = {"": 15, "ai.onnx.ml": 3}


def to_onnx(step: Any, width: int) -> onnx.ModelProto:
    """It takes rows of `width` numbers. A classifier's labels become their places."""
    library = next(
        (
            name
            for kind in type(step).__mro__
            if (name := kind.__module__.split(".")[0]) in _CONVERTERS
        ),
        "sklearn",
    )
    if np.ndim(getattr(step, "classes_", [0])[0]):
        raise Unsupported("it predicts several labels at once", "one classifier for each label")
    try:
        model: onnx.ModelProto = _CONVERTERS[library](step, width)
    except (Error, Unsupported, MemoryError):
        raise
    except Exception as error:  # The converters raise anything.
        raise Unsupported(
            f"it can't be converted to ONNX ({first_line(error)})",
            "a step that the tabular page lists; or apply this one to the data yourself",
        ) from error
    return model


def _from_sklearn(step: Any, width: int) -> Any:
    from skl2onnx import convert_sklearn
    from skl2onnx.common.data_types import FloatTensorType

    if "classes_" in vars(step):
        step = copy.copy(step)
        step.classes_ = np.arange(len(step.classes_))
    inputs = [("x", FloatTensorType([None, width]))]
    model = convert_sklearn(step, initial_types=inputs, target_opset=_OPSETS)
    _route_missing_values(model, step)
    return model


def _route_missing_values(model: onnx.ModelProto, step: Any) -> None:
    """The converter forgets which way a tree sends them."""
    members = getattr(step, "estimators_", [step])
    if not all(hasattr(member, "tree_") for member in members) or len(members) == 0:
        return
    for node in model.graph.node:
        own = {attribute.name: attribute.ints for attribute in node.attribute}
        if len(set(own.get("nodes_treeids", ()))) == len(members):
            ways = [member.tree_.missing_go_to_left for member in members]
            places = zip(own["nodes_treeids"], own["nodes_nodeids"], strict=True)
            own["nodes_missing_value_tracks_true"][:] = [int(ways[t][n]) for t, n in places]


def _tools(width: int) -> tuple[Any, list[tuple[str, Any]]]:
    tools = require_extra("onnxmltools", "sklearn", "Compiling this estimator")
    return tools, [("x", tools.convert.common.data_types.FloatTensorType([None, width]))]


def _from_xgboost(step: Any, width: int) -> Any:
    tools, inputs = _tools(width)
    if "c" in (step.get_booster().feature_types or ()):
        raise Unsupported("it has categorical features of its own", "a OneHotEncoder before it")
    if not np.isnan(step.missing):
        raise Unsupported(f"it takes {step.missing} for a missing value", "missing=np.nan")
    # The converter knows features only by number, and would keep trees past an early stop.
    step = copy.deepcopy(step)
    if (best := getattr(step, "best_iteration", None)) is not None:
        step._Booster = step.get_booster()[: best + 1]
    step.get_booster().feature_names = None
    return tools.convert_xgboost(step, initial_types=inputs)


def _from_lightgbm(step: Any, width: int) -> Any:
    tools, inputs = _tools(width)
    if hasattr(step, "classes_"):
        step = copy.copy(step)
        step._classes = np.arange(len(step.classes_))
    return tools.convert_lightgbm(step, initial_types=inputs)


_CONVERTERS = {"sklearn": _from_sklearn, "xgboost": _from_xgboost, "lightgbm": _from_lightgbm}
