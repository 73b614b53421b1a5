"""Compares an imported graph with the user's model, since exporters have silent bugs."""

from collections.abc import Sequence

import numpy as np

from hushnet.arrays import Array
from hushnet.errors import ModelError
from hushnet.frontends.original import Original
from hushnet.ir.graph import Graph
from hushnet.ir.reference import evaluate, sample_groups

_MOST_SAMPLES = 16
_TOLERANCE = 2e-3
_HALF_PRECISION_TOLERANCE = 2e-2


def check_against_original(graph: Graph, original: Original, samples: Sequence[Array]) -> None:
    largest = max(node.size for node in graph.nodes if node.secret)
    # At least two samples, to catch a model that mixes the rows of a batch.
    count = max(2, sample_groups(_MOST_SAMPLES, largest)[0].stop)
    chosen = [array[:: max(1, len(array) // count)][:count] for array in samples]
    expected, found = original.run(chosen), evaluate(graph, chosen)
    if [array.size for array in expected] != [array.size for array in found]:
        raise _mismatch(
            f"its outputs have shapes {[array.shape for array in found]}, and the original's "
            f"have {[array.shape for array in expected]}"
        )
    is_half = any(node.dtype == "float16" for node in graph.nodes)
    for number, (theirs, ours) in enumerate(zip(expected, found, strict=True)):
        theirs, ours = theirs.astype(float).ravel(), ours.astype(float).ravel()
        if not np.isfinite(theirs).all():
            raise ModelError(
                f"The model's own output {number} holds NaN or infinity on the calibration data. "
                "Check its weights, and that the data is prepared as it was in training."
            )
        scale = np.linalg.norm(theirs - theirs.mean()) + 1e-2 * np.linalg.norm(theirs) + 1e-6
        difference = np.linalg.norm(ours - theirs) / scale
        if not difference <= (_HALF_PRECISION_TOLERANCE if is_half else _TOLERANCE):
            raise _mismatch(f"output {number} is off by {difference:.1%}")


def _mismatch(detail: str) -> ModelError:
    return ModelError(
        f"The imported model differs from the original on the calibration data: {detail}.\n"
        "  Either the model is random or mixes the samples of a batch, or its export is wrong.\n"
        "  Try: if it has no batch axis, give the calibration as a list of tuples, one for each "
        "call. Otherwise compile ever smaller parts of it to find the layer."
    )
