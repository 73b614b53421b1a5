"""Operators that only move elements about."""

import math

import numpy as np

from hushnet.frontends.onnx.site import Site, handles
from hushnet.ir import build
from hushnet.ir.graph import Node, broadcast, check_size, reshape


@handles("Reshape")
def _reshape(site: Site) -> Node:
    x, shape = site[0], site[1].value.tolist()
    if not site.attribute("allowzero", 0):
        shape = [n or x.shape[axis] for axis, n in enumerate(shape)]
    # An export with a fixed batch size has it written into its shapes; here a batch is one sample.
    if shape[:1] == [site.exported_batch] and x.secret and x.shape[:1] == (1,):
        shape[0] = 1
    elif x.secret and math.prod(shape) == x.size * site.exported_batch and shape:
        shape[0] //= site.exported_batch
    return reshape(x, shape)


@handles("Flatten")
def _flatten(site: Site) -> Node:
    return build.flatten(site[0], site.attribute("axis", 1))


@handles("Squeeze")
def _squeeze(site: Site) -> Node:
    ones = [axis for axis, n in enumerate(site[0].shape) if n == 1]
    return build.squeeze(site[0], np.ravel(site.setting(1, "axes", ones)))


@handles("Unsqueeze")
def _unsqueeze(site: Site) -> Node:
    return build.unsqueeze(site[0], np.ravel(site.setting(1, "axes")))


@handles("Transpose")
def _transpose(site: Site) -> Node:
    return build.transpose(site[0], site.attribute("perm", range(site[0].rank)[::-1]))


@handles("Expand")
def _expand(site: Site) -> Node:
    x, shape = site[0], site[1].value.tolist()
    is_batch = x.secret and len(shape) == x.rank and shape[:1] == [site.exported_batch]
    return broadcast(x, [1, *shape[1:]] if is_batch else shape)


@handles("Tile")
def _tile(site: Site) -> Node:
    x, repeats = site[0], site[1].value.tolist()
    check_size([n * count for n, count in zip(x.shape, repeats, strict=True)])
    for axis, count in enumerate(repeats):
        x = build.take(x, axis, np.tile(np.arange(x.shape[axis]), count))
    return x


@handles("Concat")
def _concat(site: Site) -> Node:
    return build.concat(site.all(), site.attribute("axis"))


@handles("Split")
def _split(site: Site) -> list[Node]:
    x, axis = site[0], site.attribute("axis", 0)
    length, count = x.shape[axis], site.attribute("num_outputs", len(site.node.outputs))
    even = np.diff(np.minimum(np.arange(len(site.node.outputs) + 1) * -(-length // count), length))
    return build.split(x, axis, site.setting(1, "split", even.tolist()))


@handles("Slice")
def _slice(site: Site) -> Node:
    x, starts, ends = site[0], site.setting(1, "starts"), site.setting(2, "ends")
    axes = site.setting(3, "axes", range(len(starts)))
    steps = site.setting(4, "steps", [1] * len(starts))
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        # Going backwards, ONNX moves a start before the first element onto it; Python doesn't.
        chosen = range(x.shape[axis])[max(start, -x.shape[axis]) : end : step]
        x = build.take(x, axis, np.arange(len(chosen)) * chosen.step + chosen.start)
    return x


@handles("Pad")
def _pad(site: Site) -> Node:
    x, pads = site[0], site.setting(1, "pads")
    mode = site.choice("mode", "constant", "reflect", "edge", "wrap")
    fill = site.optional(2) or site.attribute("value", 0)
    axes = site.setting(3, "axes", range(x.rank))
    for axis, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        if mode == "constant":
            x = build.pad(x, axis, before, after, fill)
        else:
            check_size([before + after])
            kept = np.arange(max(-before, 0), x.shape[axis] - max(-after, 0))
            x = build.take(x, axis, np.pad(kept, (max(before, 0), max(after, 0)), mode))
    return x


@handles("DepthToSpace")
def _depth_to_space(site: Site) -> Node:
    (n, c, h, w), k = site[0].shape, site.attribute("blocksize")
    if site.choice("mode", "DCR", "CRD") == "DCR":
        x = build.transpose(reshape(site[0], (n, k, k, -1, h, w)), (0, 3, 4, 1, 5, 2))
    else:
        x = build.transpose(reshape(site[0], (n, -1, k, k, h, w)), (0, 1, 4, 2, 5, 3))
    return reshape(x, (n, c // k**2, h * k, w * k))


@handles("SpaceToDepth")
def _space_to_depth(site: Site) -> Node:
    (n, c, h, w), k = site[0].shape, site.attribute("blocksize")
    order = (0, 3, 5, 1, 2, 4) if site.choice("mode", "DCR", "CRD") == "DCR" else (0, 1, 3, 5, 2, 4)
    x = build.transpose(reshape(site[0], (n, c, h // k, k, w // k, k)), order)
    return reshape(x, (n, c * k**2, h // k, w // k))
