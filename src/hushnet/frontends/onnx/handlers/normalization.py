"""Normalization layers."""

from hushnet.frontends.onnx.site import Site, handles
from hushnet.ir import build
from hushnet.ir.graph import Node, elementwise


@handles("BatchNormalization")
def _batch_normalization(site: Site) -> Node:
    site.ignore("momentum")
    site.choice("training_mode", 0)
    site.choice("spatial", 1)
    x = site[0]
    scale, bias, mean, variance = (
        build.along(build.cast(node, x.dtype), min(1, x.rank - 1), x.rank)
        for node in site.all()[1:]
    )
    factor = scale / elementwise("sqrt", variance + site.attribute("epsilon", 1e-5))
    return x * factor + (bias - mean * factor)
