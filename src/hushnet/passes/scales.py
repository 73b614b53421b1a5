"""Rounds weights to 4 or 8 bits, with the scale for each group that errs least."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from hushnet.arrays import Array
from hushnet.ir.quantized import Format, in_groups

_WEIGHTS_AT_ONCE = 2**16
_REACHES = (8.0, 6.8, 7.1, 7.4, 7.7, 8.3, 8.6, 8.9, -6.7, -7.0, -7.3)
"""The codes, negated, at which a group's largest weight is tried. The codes run from -8 to 7."""


@dataclass(frozen=True)
class Rounded:
    codes: Array
    scales: Array
    error: float
    """Relative L2; NaN where a scale is beyond float16."""


def round_weights(weights: Array, format: Format, importance: Array | None = None) -> Rounded:
    """Inputs are on the last axis. `importance` is each one's mean square, where that is known."""
    width, size = weights.shape[-1], format.group_size
    rows = weights.reshape(-1, width)
    codes, scales = np.empty(rows.shape, np.int8), np.empty((len(rows), -(-width // size)), "f2")
    stress = np.ones(width) if importance is None else importance / (importance.mean() or 1) + 0.01
    stress = in_groups(stress.astype(np.float32), size)
    step = max(1, _WEIGHTS_AT_ONCE // width)

    def some(start: int) -> tuple[float, float]:
        own = slice(start, start + step)
        groups = in_groups(rows[own].astype(np.float32), size)
        with np.errstate(all="ignore"):
            scales[own] = _best_scales(groups, stress) if format.bits == 4 else _covering(groups)
            scale = scales[own, :, None].astype(np.float32)
            steps = _codes(groups, scale, format.bits)
            codes[own] = steps.reshape(len(steps), -1)[:, :width]
            return np.square(steps * scale - groups).sum(dtype=float), np.square(groups).sum(
                dtype=float
            )

    with ThreadPoolExecutor(2) as pool:
        wrong, whole = np.sum(list(pool.map(some, range(0, len(rows), step))), 0)
    error = float(np.sqrt(wrong / (whole or 1))) if np.isfinite(wrong) else np.nan
    return Rounded(codes.reshape(weights.shape), scales.reshape(*weights.shape[:-1], -1), error)


def _codes(groups: Array, scales: Array, bits: int) -> Array:
    steps: Array = groups * np.where(np.abs(scales) > 1e-30, 1 / scales, 0)
    np.clip(np.rint(steps, out=steps), -(2 ** (bits - 1)), 2 ** (bits - 1) - 1, out=steps)
    return steps


def _covering(groups: Array) -> Array:
    """At 8 bits nothing is gained by clipping, so a scale is rounded up."""
    wanted = np.abs(groups).max(-1) / 127
    scales = wanted.astype(np.float16)
    return np.where(scales < wanted, np.nextafter(scales, np.float16(np.inf)), scales)


def _best_scales(groups: Array, stress: Array) -> Array:
    """Each trial fixes the codes, and least squares then gives their best scale and its error."""
    # With a group's weights on the first axis, every operation is on long rows.
    x = np.ascontiguousarray(groups.transpose(2, 0, 1))
    stress = np.ascontiguousarray(stress.T)[:, None]
    highest, lowest, stressed = x.max(0), x.min(0), x * stress
    peaks = np.where(highest > -lowest, highest, lowest)
    best, most = np.zeros_like(peaks), np.zeros_like(peaks)
    for reach in _REACHES:
        codes = _codes(x, peaks / np.float32(-reach), 4)
        along = np.einsum("ijk,ijk->jk", codes, stressed)
        codes *= codes
        scales = along / np.einsum("ijk,ijk->jk", codes, np.broadcast_to(stress, x.shape))
        is_better = scales * along > most
        best, most = np.where(is_better, scales, best), np.where(is_better, scales * along, most)
    return np.asarray(best)
