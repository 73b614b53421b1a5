"""The loop that every rewriting pass shares."""

from collections.abc import Callable, Sequence

from hushnet.ir.graph import Graph, Node, clone, stamp
from hushnet.ir.problems import Problems
from hushnet.ir.verify import verify


def rewrite(graph: Graph, replacement: Callable[[Node, Sequence[Node]], Node | None]) -> Graph:
    """`replacement` gets an old node and its new inputs, and returns None to keep the operation."""
    problems, new = Problems(), {node: node for node in graph.nodes}
    for node in graph.nodes:
        if node.inputs:
            inputs, made = [new[source] for source in node.inputs], None
            with problems.at(node.origin):
                made = replacement(node, inputs)
            new[node] = made or clone(node, inputs)
            stamp([new[node]], node.origin)
            if (new[node].shape, new[node].dtype) != (node.shape, node.dtype):
                raise ValueError(f"rewriting {node.origin} changed its shape or type")
    problems.raise_if_any()
    return verify(Graph(graph.inputs, (new[node] for node in graph.outputs)))
