"""A back end that only adds and takes maxima."""

import json
from collections.abc import Sequence

import numpy as np

from hushnet.backends import Backend, Compiled, Elementwise, Graph, Node, Runner

FUNCTIONS = {"add": np.add, "max": np.maximum}


class Sums(Backend):
    name = "sums"

    def check(self, node: Node) -> str | None:
        if not (isinstance(node.op, Elementwise) and node.op.function in FUNCTIONS):
            return "it is no sum or maximum"
        if not all(x.secret for x in node.inputs):
            return "an operand is a constant"
        return None

    def compile(self, region: Graph) -> Compiled:
        order = [*region.inputs, *(node for node in region.nodes if node.inputs)]
        number = {node: i for i, node in enumerate(order)}
        steps = [[n.op.function, *map(number.get, n.inputs)] for n in order if n.inputs]
        return Compiled(json.dumps([steps, [number[y] for y in region.outputs]]).encode())

    def load(self, payload: memoryview, threads: int) -> Runner:
        steps, outputs = json.loads(bytes(payload))

        def run(inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
            values = list(inputs)
            for function, a, b in steps:
                values.append(FUNCTIONS[function](values[a], values[b]))
            return [values[i] for i in outputs]

        return run
