"""Random layers, with every setting drawn, from which the cases are made."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

import numpy as np

from hushnet.ir import build
from hushnet.ir.composites import LocalNorm, Normalize, Pool
from hushnet.ir.graph import Node, constant, elementwise, make, reshape
from hushnet.ir.operators import Conv, ScatterSum
from hushnet.ir.quantized import Format, QuantizedConv, QuantizedDense
from hushnet.passes.quantize import stored

T = TypeVar("T")
CHANNELS = (1, 3, 7, 16, 16, 17, 32, 33, 80)


class Layers:
    """Each takes (batch, channels, ...), and raises ValueError where its draw doesn't fit."""

    def __init__(self, seed: int) -> None:
        self.random = np.random.default_rng(seed)

    def pick(self, *options: T) -> T:
        return options[int(self.random.integers(len(options)))]

    def weights(self, *shape: int) -> Node:
        return constant(self.random.normal(0, np.prod(shape[1:]) ** -0.5, shape), "float32")

    def axis(self, x: Node) -> int:
        return int(self.random.integers(x.rank))

    def window(self, x: Node, groups: int) -> tuple[Conv, tuple[int, ...]]:
        """Half are the usual 3x3."""
        axes = range(x.rank - 2)
        if self.pick(False, True):
            pads = ((self.pick(0, 1, 1), self.pick(0, 1, 1)),) * len(axes)
            return Conv((1,) * len(axes), (1,) * len(axes), pads, groups), (3,) * len(axes)
        kernel = tuple(self.pick(1, 1, 2, 3, 4) for _ in axes)
        strides, dilations = (tuple(self.pick(1, 1, n) for _ in axes) for n in (self.pick(2, 3), 2))
        pads = tuple((self.pick(*range(size)), self.pick(*range(size))) for size in kernel)
        return Conv(strides, dilations, pads, groups), kernel

    def conv(self, x: Node) -> Node:
        groups = self.pick(1, 1, 1, x.shape[1], np.gcd(x.shape[1], 4).item())
        op, kernel = self.window(x, groups)
        columns = self.pick(*CHANNELS) if groups == 1 else groups * self.pick(1, 1, 2)
        return make(op, x, self.weights(columns, x.shape[1] // groups, *kernel))

    def biased_conv(self, x: Node) -> Node:
        y = self.conv(x)
        return self.activation(y + build.along(self.weights(y.shape[1]), 1, y.rank))

    def quantized(self, x: Node) -> Node:
        format, columns = Format(self.pick(4, 8), self.pick(32, 64, 96, 256)), self.pick(*CHANNELS)
        if self.pick(False, True):
            return make(
                QuantizedDense(format), x, *stored(self.weights(columns, x.shape[-1]).value, format)
            )
        op, kernel = self.window(x, 1)
        weights = self.weights(columns, *kernel, x.shape[1]).value
        return make(QuantizedConv(format, op), x, *stored(weights, format))

    def pool(self, x: Node) -> Node:
        (op, kernel), kind = self.window(x, 1), self.pick("max", "mean")
        counted = self.pick(op.pads, *(tuple((n * a, 0) for a, _ in op.pads) for n in (0, 1)))
        pool = Pool(kind, kernel, op.strides, op.dilations, op.pads, counted)
        bare = replace(pool, counted=((0, 0),) * len(kernel))
        if not all(bare.divisors(x.shape, axis).all() for axis in range(2, x.rank)):
            raise ValueError("a window lies wholly in the padding")
        return make(self.pick(pool, pool, pool, Pool.over_all(kind, x.shape)), x)

    def product(self, x: Node) -> Node:
        columns, flat = self.pick(*CHANNELS), build.flatten(x, self.pick(1, x.rank - 1))
        makers: list[Callable[[], Node]] = [
            lambda: build.matmul(x, self.weights(x.shape[-1], columns)),
            lambda: build.unsqueeze(
                build.matmul(flat, self.weights(flat.shape[1], 5)) + self.weights(5),
                range(2, x.rank),
            ),
            lambda: build.matmul(x, self.weights(*x.shape[1:-2], x.shape[-1], columns)),
            lambda: build.matmul(self.weights(columns, x.shape[-2]), x),
            lambda: build.matmul(x, build.move_axis(x, -1, -2)) * (1 / x.shape[-1]),
        ]
        return self.pick(*makers)()

    def activation(self, x: Node) -> Node:
        some = self.weights(*(self.pick(1, length) for length in x.shape))
        makers: list[Callable[[], Node]] = [
            lambda: elementwise(self.pick("relu", "relu", "tanh", "sigmoid", "abs"), x),
            lambda: build.clip(x, self.pick(-0.5, 0.0, 0.7), 0.6),
            lambda: build.where(x > 0, x, x * some),
            lambda: elementwise(
                self.pick("add", "mul", "max", "sub"), *self.pick((x, some), (some, x))
            ),
            lambda: x * (elementwise("erf", x) + 1),
        ]
        return self.pick(*makers)()

    def norm(self, x: Node) -> Node:
        axis = self.axis(x)
        makers: list[Callable[[], Node]] = [
            lambda: make(LocalNorm(self.pick(1, 2, 5), 0.3, self.pick(0.75, 0.6), 1.5), x),
            lambda: (
                make(Normalize(axis, self.pick(False, True), 0.1), x) * self.weights(x.shape[-1])
                + 0.5
            ),
            lambda: build.softmax(x, axis, log=self.pick(False, True)),
            lambda: x - build.reduce(self.pick("sum", "max"), x, [axis]) * 0.1,
        ]
        return self.pick(*makers)()

    def movement(self, x: Node) -> Node:
        axis = self.axis(x)
        length = x.shape[axis]
        makers: list[Callable[[], Node]] = [
            lambda: build.transpose(x, self.random.permutation(x.rank).tolist()),
            lambda: reshape(x, self.random.permutation(x.shape).tolist()),
            lambda: build.take(x, axis, range(length // 3, length, self.pick(1, 2))),
            lambda: build.take(x, axis, self.random.integers(length, size=self.pick(1, 4))),
            lambda: build.take(x, axis, np.pad(np.arange(length), (1, 2), "reflect")),
            lambda: build.pad(x, axis, self.pick(0, 1), 1, 0.25),
            lambda: make(ScatterSum(axis, self.random.integers(3, size=length), 4), x),
        ]
        return self.pick(*makers)()

    def branches(self, x: Node) -> Node:
        """Inception's and ResNet's shapes."""
        ones, pads = (1,) * (x.rank - 2), ((1, 1),) * (x.rank - 2)
        wide = make(
            Conv(ones, ones, pads, 1), x, self.weights(x.shape[1], x.shape[1], *[3] * len(ones))
        )
        pooled = make(Pool("max", (3,) * len(ones), ones, ones, pads, pads), x)
        if self.pick(False, True):
            return elementwise(
                "relu", elementwise(self.pick("add", "add", "max"), wide, self.pick(x, pooled))
            )
        return build.concat(
            [elementwise("relu", wide), self.pick(x, pooled), pooled], self.pick(1, 1, self.axis(x))
        )
