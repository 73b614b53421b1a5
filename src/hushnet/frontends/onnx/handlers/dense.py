"""Matrix products."""

from hushnet.frontends.onnx.site import Site, handles
from hushnet.ir import build
from hushnet.ir.graph import Node


@handles("MatMul")
def _matmul(site: Site) -> Node:
    return build.matmul(site[0], site[1])


@handles("Gemm")
def _gemm(site: Site) -> Node:
    def oriented(index: int, flag: str) -> Node:
        return build.transpose(site[index], (1, 0)) if site.attribute(flag, 0) else site[index]

    def scaled(x: Node, factor: float) -> Node:
        return x if factor == 1 else x * factor

    alpha, beta, bias = site.attribute("alpha", 1), site.attribute("beta", 1), site.optional(2)
    product = scaled(build.matmul(oriented(0, "transA"), oriented(1, "transB")), alpha)
    return product + scaled(bias, beta) if bias and beta else product
