"""Activations that are spelled in simpler functions. Each still costs one lookup."""

import math

from hushnet.frontends.onnx.site import Site, handles
from hushnet.ir import build
from hushnet.ir.graph import Node, broadcast, constant, elementwise, reshape
from hushnet.ir.problems import Unsupported


@handles("LeakyRelu", "PRelu")
def _leaky_relu(site: Site) -> Node:
    x = site[0]
    return build.where(x > 0, x, x * (site.optional(1) or site.attribute("alpha", 0.01)))


@handles("ThresholdedRelu")
def _thresholded_relu(site: Site) -> Node:
    return build.where(site[0] > site.attribute("alpha", 1.0), site[0], 0)


def _elu(x: Node, alpha: float, width: float = 1.0) -> Node:
    return build.where(x > 0, x, elementwise("expm1", x / width) * alpha)


@handles("Elu")
def _plain_elu(site: Site) -> Node:
    return _elu(site[0], site.attribute("alpha", 1.0))


@handles("Selu")
def _selu(site: Site) -> Node:
    scale: float = site.attribute("gamma", 1.0507009873554805)
    return _elu(site[0], site.attribute("alpha", 1.6732632423543772)) * scale


@handles("Celu")
def _celu(site: Site) -> Node:
    alpha = site.attribute("alpha", 1.0)
    return _elu(site[0], alpha, alpha)


@handles("HardSigmoid")
def _hard_sigmoid(site: Site) -> Node:
    return build.clip(site[0] * site.attribute("alpha", 0.2) + site.attribute("beta", 0.5), 0, 1)


@handles("HardSwish")
def _hard_swish(site: Site) -> Node:
    return site[0] * build.clip(site[0] / 6 + 0.5, 0, 1)


@handles("Swish", "SwiGLU")
def _swish(site: Site) -> Node:
    return _gate(site, site[0] * elementwise("sigmoid", site[0] * site.attribute("alpha", 1.0)))


@handles("Gelu", "GeGLU")
def _gelu(site: Site) -> Node:
    x = site[0]
    if site.choice("approximate", "none", "tanh") == "tanh":
        step = elementwise("tanh", (x + x * x * x * 0.044715) * math.sqrt(2 / math.pi))
    else:
        step = elementwise("erf", x / math.sqrt(2))
    return _gate(site, x * 0.5 * (step + 1))


def _gate(site: Site, activation: Node) -> Node:
    return activation if len(site.inputs) == 1 else activation * site[1]


@handles("Mish")
def _mish(site: Site) -> Node:
    return site[0] * elementwise("tanh", elementwise("softplus", site[0]))


@handles("Softsign")
def _softsign(site: Site) -> Node:
    return site[0] / (elementwise("abs", site[0]) + 1)


@handles("Shrink")
def _shrink(site: Site) -> Node:
    x, bias, width = site[0], site.attribute("bias", 0.0), site.attribute("lambd", 0.5)
    return build.where(x > width, x - bias, build.where(x < -width, x + bias, 0))


@handles("Softmax", "LogSoftmax")
def _softmax(site: Site) -> Node:
    x, log = site[0], site.node.op_type == "LogSoftmax"
    if site.opset >= 13:
        return build.softmax(x, site.attribute("axis", -1), log=log)
    return reshape(build.softmax(build.flatten(x, site.attribute("axis", 1)), 1, log=log), x.shape)


@handles("Identity", "Dropout")
def _identity(site: Site) -> list[Node]:
    site.ignore("ratio", "seed")
    if site.setting(2, "training_mode", False) and site.setting(1, "ratio", 0.5):
        raise Unsupported("it is in training mode", "export the model in evaluation mode")
    return [site[0], broadcast(constant(True), site[0].shape)] if site.wants(1) else [site[0]]
