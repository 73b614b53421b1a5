"""The Arm Compute Library as a back end. Compiling needs no library, and so works anywhere."""

from hushnet import _core
from hushnet.backends.acl.layers import compile_layers
from hushnet.backends.acl.support import refusal
from hushnet.backends.contract import Backend, Compiled, Runner
from hushnet.backends.core import CoreRunner
from hushnet.ir.graph import Graph, Node


def can_run_here() -> bool:
    return _core.has_acl()


class ComputeLibrary(Backend):
    name = "acl"

    def check(self, node: Node) -> str | None:
        return refusal(node)

    def compile(self, region: Graph) -> Compiled:
        return compile_layers(region)

    def load(self, payload: memoryview, threads: int) -> Runner:
        return CoreRunner(self.name, payload, threads)
