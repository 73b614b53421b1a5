"""Scalers, imputers and plain functions, with scikit-learn's own arithmetic.

ONNX-ML would round their constants to float32. A tree's thresholds are values that it was trained
on, so one different bit can send a row down the other branch.
"""

from typing import Any

import numpy as np

from hushnet.ir import build
from hushnet.ir.graph import Node, elementwise

_FUNCTIONS = {np.log: "log", np.log1p: "log1p", np.sqrt: "sqrt", np.exp: "exp", np.abs: "abs"}


def columnwise(step: Any, x: Node) -> Node | None:
    """None for any other step."""
    match type(step).__name__:
        case "StandardScaler":
            x = x - step.mean_ if step.with_mean else x
            return x / step.scale_ if step.with_std else x
        case "RobustScaler":
            x = x - step.center_ if step.with_centering else x
            return x / step.scale_ if step.with_scaling else x
        case "MinMaxScaler":
            x = x * step.scale_ + step.min_
            return build.clip(x, *step.feature_range) if step.clip else x
        case "MaxAbsScaler":
            return (
                build.clip(x / step.scale_, -1, 1)
                if getattr(step, "clip", False)
                else x / step.scale_
            )
        case "SimpleImputer":
            return _imputed(step, x)
        case "FunctionTransformer" if step.func in _FUNCTIONS and not step.kw_args:
            return elementwise(_FUNCTIONS[step.func], x)
    return None


def _imputed(step: Any, x: Node) -> Node:
    marker, fills = step.missing_values, step.statistics_.astype(float)
    is_number = isinstance(marker, int | float) and not np.isnan(marker)
    is_missing = elementwise("equal", x, marker) if is_number else elementwise("is_nan", x)
    # A column that was empty in training is dropped.
    filled = build.where(is_missing, np.nan_to_num(fills), x)
    parts = [build.take(filled, 0, np.flatnonzero(~np.isnan(fills)))]
    if step.add_indicator:
        parts.append(build.cast(build.take(is_missing, 0, step.indicator_.features_), x.dtype))
    return build.concat(parts, 0)
