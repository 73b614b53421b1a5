"""Walks an ONNX graph, and gathers all of its problems before it gives up."""

import onnx_ir
from onnx_ir.passes.common import InlinePass

from hushnet.errors import ModelError, first_line
from hushnet.frontends.onnx import handlers
from hushnet.frontends.onnx.origins import origin_of
from hushnet.frontends.onnx.site import HANDLERS, Site
from hushnet.frontends.original import Original
from hushnet.ir.graph import UNKNOWN, Graph, Node, constant, placeholder, reshape, stamp
from hushnet.ir.problems import Origin, Problems, Unsupported
from hushnet.ir.verify import verify

OLDEST_OPSET = 7


def import_graph(original: Original) -> Graph:
    model, problems = original.model, Problems()
    nodes = _live_nodes(model)
    opset = model.opset_imports.get("", model.opset_imports.get("ai.onnx", 0))
    if opset < OLDEST_OPSET:
        raise ModelError(
            f"The model has ONNX opset {opset}. Export it with {OLDEST_OPSET} or later."
        )
    known: dict[onnx_ir.Value, Node] = {}
    by_name, inputs = {value.name: value for value in model.graph.inputs}, []
    for spec in original.inputs:
        with problems.at(origin := Origin(spec.name, "Input")):
            inputs.append(placeholder(spec.name, spec.shape, spec.dtype))
            shape = (1, *spec.shape) if spec.batched else spec.shape
            known[by_name[spec.onnx_name]] = reshape(inputs[-1], shape)
            stamp([known[by_name[spec.onnx_name]]], origin)
    known |= {by_name[name]: constant(array) for name, array in original.public.items()}

    def resolve(value: onnx_ir.Value | None) -> Node | None:
        if value is not None and value not in known:
            if value.const_value is None:
                raise _Unknown
            known[value] = handlers.initializer(value.const_value)
        return None if value is None else known[value]

    for number, node in nodes:
        origin = origin_of(node, number)
        try:
            handler = handlers.find(node)
            site = Site(node, list(map(resolve, node.inputs)), opset, original.exported_batch)
            results = _handle(handler, site)
            stamp(results.values(), origin)
            known |= results
        except (Unsupported, _Unknown) as problem:
            if isinstance(problem, Unsupported):
                problems.add(origin, problem)
            known |= _stand_ins(node)
    outputs = []
    with problems.at(UNKNOWN):
        try:
            outputs = [node for node in map(resolve, model.graph.outputs) if node is not None]
        except _Unknown:
            problems.raise_if_any()
            raise ModelError("The ONNX model uses a value that nothing computes.") from None
    problems.raise_if_any()
    if any(spec.batched for spec in original.inputs):
        outputs = [_without_batch_axis(node) for node in outputs]
    return verify(Graph(inputs, outputs))


class _Unknown(Exception):
    """A value is missing because of a problem that has been recorded already."""


def _live_nodes(model: onnx_ir.Model) -> list[tuple[int, onnx_ir.Node]]:
    """The nodes that the outputs depend on, numbered and in order."""
    try:
        InlinePass(criteria=lambda function: function.name not in HANDLERS)(model)
        model.graph.sort()
    except Exception as error:
        raise ModelError(f"The ONNX graph is malformed: {first_line(error)}.") from error
    needed: set[onnx_ir.Value | None] = set(model.graph.outputs)
    live = []
    for number, node in reversed(list(enumerate(model.graph))):
        if not needed.isdisjoint(node.outputs):
            live.append((number, node))
            needed.update(node.inputs)
    return live[::-1]


def _handle(handler: handlers.Handler, site: Site) -> dict[onnx_ir.Value, Node]:
    try:
        made = handler(site)
    except (ValueError, IndexError, TypeError, ZeroDivisionError, OverflowError) as error:
        raise Unsupported(
            first_line(error), "check that the calibration data has the shape the model expects"
        ) from error
    if unread := sorted(set(site.node.attributes) - site.read):
        raise Unsupported(f"its attribute {unread[0]} isn't supported")
    pairs = zip(site.node.outputs, [made] if isinstance(made, Node) else made, strict=False)
    results = {value: node for value, node in pairs if node is not None}
    for number, value in enumerate(site.node.outputs):
        if site.wants(number) and value not in results:
            raise Unsupported(f"its output {number} isn't supported")
    return results


def _stand_ins(node: onnx_ir.Node) -> dict[onnx_ir.Value, Node]:
    """Where the file gives a failed node's shapes, the nodes after it can still be checked."""
    found = {}
    for value in node.outputs:
        # Integers are likely to be indices or shapes, whose users would fail through no fault.
        if (
            value.shape is not None
            and value.shape.is_static()
            and value.dtype == onnx_ir.DataType.FLOAT
        ):
            with Problems().at(UNKNOWN):
                found[value] = placeholder("", value.shape.numpy(), "float32")
    return found


def _without_batch_axis(node: Node) -> Node:
    result = reshape(node, node.shape[1:]) if node.shape[:1] == (1,) else node
    stamp([result], node.origin)
    return result
