"""Sequences of tensors, which exporters use for `split` and `unbind`."""

from hushnet.frontends.onnx.site import Items, Site, handles
from hushnet.ir import build
from hushnet.ir.graph import Node, constant


@handles("SequenceConstruct", "SequenceEmpty")
def _construct(site: Site) -> Items:
    site.ignore("dtype")
    return Items(site.all())


@handles("SequenceInsert")
def _insert(site: Site) -> Items:
    nodes = site.items(0)
    at = site.setting(2, "position", len(nodes))
    at = at[0] if isinstance(at, list) else at
    return Items([*nodes[:at], site[1], *nodes[at:]])


@handles("SequenceAt")
def _at(site: Site) -> Node:
    return site.items(0)[int(site[1].value.item())]


@handles("SequenceLength")
def _length(site: Site) -> Node:
    return constant(len(site.items(0)), "int64")


@handles("SplitToSequence")
def _split(site: Site) -> Items:
    x, axis, keep = site[0], site.attribute("axis", 0), site.attribute("keepdims", 1)
    sizes, length = site.setting(1, "split", 1), x.shape[axis]
    if isinstance(sizes, int):
        sizes = [min(sizes, length - start) for start in range(0, length, sizes)]
    parts = build.split(x, axis, sizes)
    return Items(
        parts if keep or site.optional(1) else [build.squeeze(part, [axis]) for part in parts]
    )


@handles("ConcatFromSequence")
def _concat(site: Site) -> Node:
    join = build.stack if site.attribute("new_axis", 0) else build.concat
    return join(site.items(0), site.attribute("axis"))
