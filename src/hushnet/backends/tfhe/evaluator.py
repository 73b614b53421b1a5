"""The server's side: runs a plan on ciphertexts, which are [position, sample, channel, word]."""

from collections.abc import Mapping, Sequence

import numpy as np

from hushnet import _core
from hushnet.arrays import Array
from hushnet.backends.tfhe import exact
from hushnet.backends.tfhe.coding import to_words
from hushnet.backends.tfhe.cost import bytes_per_sample, step_seconds
from hushnet.backends.tfhe.keys import SeededKeys, SeededTensor, reply_forms
from hushnet.backends.tfhe.plan import Lookup, Plan, Step
from hushnet.runtime.progress import Report, ignore, part

_GROUP_BYTES = 2**28


class Evaluator:
    def __init__(self, plan: Plan, keys: SeededKeys | None, threads: int) -> None:
        self.plan = plan
        self.key = _core.EvaluationKey(plan.parameters.shape, keys.parts, threads) if keys else None

    def run(
        self, inputs: Sequence[SeededTensor], room: int, threads: int, report: Report
    ) -> list[Array]:
        """`room` is the memory for ciphertexts."""
        samples = len(inputs[0].bodies)
        reply = [np.empty(*form) for form in reply_forms(self.plan.encoding, samples)]
        size = max(1, min(room, _GROUP_BYTES) // bytes_per_sample(self.plan))
        for start in range(0, samples, size):
            group = range(start, min(start + size, samples))
            machine = _Machine(
                self.plan, self.key, threads, part(report, start / samples, len(group) / samples)
            )
            for whole, result in zip(reply, machine.run(inputs, group), strict=True):
                whole[:, start : start + size] = result
        return reply


class _Machine:
    def __init__(
        self, plan: Plan, key: "_core.EvaluationKey | None", threads: int, report: Report
    ) -> None:
        self.plan, self.key, self.threads, self.report = plan, key, threads, report
        self.bootstraps: list[Report] = []

    def run(self, inputs: Sequence[SeededTensor], group: range) -> list[Array]:
        plan, last_uses, results = self.plan, self.plan.last_uses(), []
        values = {
            number: self.expand(number, tensor, group) for number, tensor in enumerate(inputs)
        }
        seconds = np.array([sum(step_seconds(plan, step)) + 1e-9 for step in plan.steps])
        shares = seconds / seconds.sum()
        for number, step in enumerate(plan.steps):
            x = self.linear(step, values, len(group))
            values = {
                source: y for source, y in values.items() if last_uses.get(source, 0) > number
            }
            if isinstance(step, Lookup):
                values[len(inputs) + number] = self.finish(
                    step, x, part(self.report, shares[:number].sum(), shares[number])
                )
            else:
                results.append(top_bytes(x, plan.encoding.reply_word_bytes))
        return results

    def expand(self, number: int, tensor: SeededTensor, group: range) -> Array:
        layout = self.plan.encoding.inputs[number].layout
        stretch = group.start * layout.size, group.stop * layout.size
        whole = tensor.expand(self.plan.parameters, *stretch, self.threads)
        return np.ascontiguousarray(whole.reshape(len(group), *layout.shape, -1).swapaxes(0, 1))

    def linear(self, step: Step, values: Mapping[int, Array], samples: int) -> Array:
        linear = step.linear
        total = np.zeros(
            (linear.positions, samples, linear.channels, self.plan.parameters.words), np.uint64
        )
        for term in linear.terms:
            blocks = term.blocks.astype(np.int32)
            _core.accumulate_linear(
                blocks, term.wiring.links, values[term.source], total, self.threads
            )
        return self.plus(total, linear.bias[:, None])

    def finish(self, step: Lookup, x: Array, report: Report) -> Array:
        grid_bits = self.plan.encoding.grid_bits
        count = exact.bootstraps(grid_bits, step.bits)
        self.bootstraps = [part(report, i / count, 1 / count) for i in reversed(range(count))]
        if grid_bits is not None:
            x = exact.to_cell_centre(self, x, grid_bits, step.bits)
        return self.plus(self.look_up(x, step.tables), step.centres)

    def plus(self, x: Array, turns: Array | float) -> Array:
        x[..., -1] += to_words(turns)
        return x

    def look_up(self, x: Array, tables: Array) -> Array:
        if self.key is None:
            raise ValueError("a plan with lookups needs evaluation keys")
        report = self.bootstraps.pop() if self.bootstraps else ignore
        self.key.lookup(x, tables.astype(np.float64), self.threads, report)
        return x


def top_bytes(x: Array, count: int) -> Array:
    x += np.uint64((1 << 63) >> 8 * count)
    return x.astype("<u8", copy=False).view(np.uint8).reshape(*x.shape, 8)[..., 8 - count :]
