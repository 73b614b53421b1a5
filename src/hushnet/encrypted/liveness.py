"""How much a schedule's chunks take at once, when each is dropped after its last reader."""

from dataclasses import dataclass

import numpy as np

from hushnet.arrays import Array
from hushnet.encrypted.schedule import Schedule


@dataclass(frozen=True)
class Liveness:
    running: Array
    """For each task, whether an output depends on it."""
    dropped_after: Array
    chunk_bytes: Array
    """Outputs count as nothing, as they go into the reply."""
    held: Array
    """The bytes that are stored when each task ends."""

    @classmethod
    def of(cls, schedule: Schedule, chunk_bytes: Array) -> "Liveness":
        running = schedule.remaining()
        last = schedule.last_readers(running)
        stored = np.where(last >= 0, chunk_bytes, 0)
        changes = np.append(stored, 0)
        np.subtract.at(changes, last + 1, stored)
        return cls(running, last, stored, np.cumsum(changes)[:-1])

    def by_step(self, schedule: Schedule) -> Array:
        """At the peak, the bytes of each step's results."""
        peak = self.held.argmax()
        alive = (np.arange(len(self.held)) <= peak) & (self.dropped_after >= peak)
        return np.bincount(schedule.step_of, self.chunk_bytes * alive)


def verify(schedule: Schedule, liveness: Liveness) -> None:
    """Checks a plan against the circuit's own links, not the schedule's. Raises ValueError."""
    first = schedule.input_count
    if not liveness.running[schedule.outputs.start :].all():
        raise ValueError("an output is never computed")
    for number, linear in enumerate(schedule.steps):
        tiling, tasks = schedule.tilings[first + number], np.asarray(schedule.tasks_of(number))
        if schedule.sizes[tasks].sum() != schedule.samples * linear.size:
            raise ValueError("the chunks don't cover a step")
        last_in_row = np.where(liveness.running[tasks], tasks, -1).reshape(tiling.down, -1).max(1)
        samples = np.arange(schedule.samples)[:, None]
        for term in (term for term in linear.terms if term.source >= first):
            theirs, made = schedule.tilings[term.source], schedule.tasks_of(term.source - first)
            kept = np.where(liveness.running[made], liveness.dropped_after[made], -1)
            readers = last_in_row[
                (samples * linear.positions + term.wiring.links[:, 0]) // tiling.rows
            ]
            rows = (samples * term.wiring.in_positions + term.wiring.links[:, 1]) // theirs.rows
            if made.stop > tasks[0] or (kept.reshape(theirs.down, -1).min(1)[rows] < readers).any():
                raise ValueError("a chunk is read before it is computed or after it is dropped")
    # A sweep over sorted events, where the plan used a running sum.
    order, tasks = np.argsort(liveness.dropped_after), np.arange(len(liveness.held))
    dropped = np.append(0, np.cumsum(liveness.chunk_bytes[order]))
    gone = dropped[np.searchsorted(liveness.dropped_after[order], tasks)]
    if (np.cumsum(liveness.chunk_bytes) - gone > liveness.held).any():
        raise ValueError("more is stored than the plan allows")
