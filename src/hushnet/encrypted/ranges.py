"""How far each channel's values may reach, judged from a finite calibration set."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from hushnet.arrays import Array
from hushnet.encrypted.calibrate import Features, Observations
from hushnet.encrypted.circuit import Circuit, Step

_MARGIN = 0.03
_CONFIDENCE = 0.999
_MOST_DEVIATIONS = 8
_SKETCH = np.linspace(0, 1, 129)[:, None]


@dataclass(frozen=True)
class Range:
    low: Array
    high: Array

    @property
    def span(self) -> Array:
        return np.asarray(self.high - self.low)

    def at_least(self, span: Array | float) -> "Range":
        growth = np.maximum(span - self.span, 0) / 2
        return Range(self.low - growth, self.high + growth)


@dataclass(frozen=True)
class Ranges:
    values: list[Range]
    """What inputs are clipped to, and what tables reach."""
    sums: list[Range]
    """Outside these, a step's sum wraps around."""
    variances: list[Array]
    """Of each step's features, allowing for what the samples missed."""


def fit_ranges(circuit: Circuit, seen: Observations, samples: int) -> Ranges:
    """From the first `samples` samples."""
    ranges = Ranges(
        [_of_input(*seen.values[i].of_first(samples)) for i in range(len(circuit.inputs))], [], []
    )
    for number, step in enumerate(circuit.steps):
        features = seen.features[number]
        ranges.variances.append(_variances(step, features, ranges.values))
        ranges.sums.append(
            _of_sum(step, *seen.sums[number].of_first(samples), ranges.variances[-1], features.rows)
        )
        if number < len(circuit.lookups):
            lows, highs = seen.values[len(ranges.values)].of_first(samples)
            ranges.values.append(_of_table(step, ranges.sums[-1], lows.min(), highs.max()))
    return ranges


def _predicted(lows: Array, highs: Array) -> Range:
    """Covers the samples, and where the next sample's extremes are likely to lie."""
    low, high, count = lows.min(0), highs.max(0), len(lows)
    low, high = low - _MARGIN * (high - low), high + _MARGIN * (high - low)
    if count > 1:
        deviations = min(
            special.stdtrit(count - 1, _CONFIDENCE) * np.sqrt(1 + 1 / count), _MOST_DEVIATIONS
        )
        low = np.minimum(low, lows.mean(0) - deviations * lows.std(0, ddof=1))
        high = np.maximum(high, highs.mean(0) + deviations * highs.std(0, ddof=1))
    return Range(low, high)


def _of_input(lows: Array, highs: Array) -> Range:
    whole = _predicted(lows.min(1), highs.max(1))
    if np.isin(lows, (0, 1)).all() and np.isin(highs, (0, 1)).all():  # One-hot, or pixels.
        return Range(np.full(lows.shape[1], -_MARGIN), np.full(lows.shape[1], 1 + _MARGIN))
    whole = whole.at_least(0 if whole.span else np.maximum(abs(whole.low), 1))
    own = _predicted(lows, highs)
    # A channel that mostly stood still, such as a corner pixel, may yet move as the others do.
    is_still = np.median(highs, 0) == lows.min(0)
    usual = np.median(own.span[~is_still]) if not is_still.all() else whole.span
    own = own.at_least(np.maximum(1.5 * own.span, 2 * usual * is_still))
    return Range(np.maximum(own.low, whole.low), np.minimum(own.high, whole.high))


def _variances(step: Step, features: Features, values: list[Range]) -> Array:
    spans = [np.tile(values[term.source].span, len(term.blocks)) for term in step.linear.terms]
    floor = np.concatenate([np.zeros(0), *spans]) * (0.02 + 0.25 / features.rows)
    return np.asarray(np.maximum(features.variance, floor**2))


def _of_sum(step: Step, lows: Array, highs: Array, variances: Array, rows: int) -> Range:
    spread = np.zeros(step.linear.channels)
    for term, own in step.linear.features():
        for block, variance in zip(
            term.blocks, variances[own].reshape(len(term.blocks), -1), strict=True
        ):
            spread += np.square(block, dtype=float) @ variance
    found = _predicted(lows, highs)
    least = np.maximum((0.5 + 8 / rows) * np.sqrt(spread), 1e-5 * abs(found.high))
    return found.at_least(np.maximum(least, 1e-20))


def _of_table(step: Step, argument: Range, low: float, high: float) -> Range:
    """A margin may take in a pole, as of 1/x, whose height would cost all the precision."""
    table = step.tabulate(argument.low + _SKETCH * argument.span)
    room = 2 * max(high - low, abs(low), abs(high)) or np.inf
    return Range(np.maximum(table.min(0), low - room), np.minimum(table.max(0), high + room))
