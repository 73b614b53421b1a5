"""Places values in one arena, so that those alive together don't overlap."""

import bisect
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

_RETRIES = 24
_GOOD_ENOUGH = 1.02


@dataclass(frozen=True)
class Life:
    size: int
    first: int
    last: int
    """Both are steps at which it is alive."""


def most_alive(lives: Sequence[Life]) -> int:
    """No arena can be smaller."""
    changes = [(life.first, life.size) for life in lives]
    changes += [(life.last + 1, -life.size) for life in lives]
    return max(itertools.accumulate(size for _, size in sorted(changes)), default=0)


def place(lives: Sequence[Life]) -> tuple[list[int], int]:
    """Each value's offset, and the arena's size."""
    keys: list[Callable[[Life], float]] = [
        lambda life: -life.size,
        lambda life: -life.size * (life.last - life.first + 1),
        lambda life: life.first,
    ]
    goal, best = _GOOD_ENOUGH * most_alive(lives), None
    for key in keys:
        order = sorted(range(len(lives)), key=[key(life) for life in lives].__getitem__)
        for _ in range(_RETRIES):
            offsets = _lowest_fits(lives, order)
            ends = [offset + life.size for offset, life in zip(offsets, lives, strict=True)]
            if best is None or max(ends) < best[1]:
                best = offsets, max(ends)
            if best[1] <= goal:
                return best
            # The value that ended highest chooses first next time.
            order.insert(0, order.pop(order.index(ends.index(max(ends)))))
    return best or ([], 0)


def _lowest_fits(lives: Sequence[Life], order: Sequence[int]) -> list[int]:
    firsts, lasts = np.array([(life.first, life.last) for life in lives]).T
    offsets, is_placed = [0] * len(lives), np.zeros(len(lives), bool)
    for number in order:
        life, taken = lives[number], list[tuple[int, int]]()
        for other in np.flatnonzero(
            is_placed & (firsts <= life.last) & (lasts >= life.first)
        ).tolist():
            bisect.insort(taken, (offsets[other], offsets[other] + lives[other].size))
        for start, end in taken:
            if start >= offsets[number] + life.size:
                break
            offsets[number] = max(offsets[number], end)
        is_placed[number] = True
    return offsets
