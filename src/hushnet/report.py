"""A program, described as text."""

from collections.abc import Iterable, Mapping, Sequence

from hushnet.costs import Cost, LayerCost
from hushnet.ir.graph import Node, input_name
from hushnet.ir.problems import printable
from hushnet.records import ProgramRecord
from hushnet.runtime import units


def table(rows: Sequence[Sequence[str]], text_columns: int) -> list[str]:
    """The first columns are aligned left, and the others right."""
    rows = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(
            cell.ljust(width) if i < text_columns else cell.rjust(width)
            for i, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in rows
    ]


def facts_table(facts: Mapping[str, str]) -> list[str]:
    return [f"{name:<11}{printable(fact, most=2000)}" for name, fact in facts.items()]


def layer_label(layer: LayerCost) -> str:
    return f"{layer.name} ({layer.location})" if layer.location else layer.name


def _signature(nodes: Iterable[Node]) -> str:
    return ", ".join(f"{printable(input_name(n))} {n.dtype}{list(n.shape)}".strip() for n in nodes)


def describe(record: ProgramRecord, cost: Cost) -> str:
    own = record.engine.facts()
    rows = [("Layer", "Kind", "Runs on", "Lookups", "Time", "Stored", "Error share")]
    for layer in cost.layers:
        rows.append(
            (
                layer_label(layer),
                layer.op,
                "client" if layer.backend == "reference" else f"server, {layer.backend}",
                f"{layer.lookups:,}" if layer.lookups else "",
                units.duration(layer.seconds) if layer.seconds else "",
                units.size(layer.stored_bytes) if layer.stored_bytes else "",
                f"{layer.error_share:.1%}" if layer.error_share else "",
            )
        )
    outputs = ", ".join(f"{n.dtype}{list(n.shape)}" for n in record.after.graph.outputs)
    facts = {
        "Inputs": _signature(record.before.graph.inputs),
        "Outputs": outputs,
        "Scheme": record.reason,
        "Precision": own["Precision"],
        "Error": f"{record.error:.2%}, simulated on calibration samples",
        "Time": f"about {units.duration(cost.seconds)} a sample on one core, for {cost.lookups:,} "
        "lookups",
        "Memory": f"{units.size(cost.peak_bytes)}, with a workdir, which it needs on this machine"
        if cost.needs_workdir
        else units.size(cost.peak_bytes),
        "Disk": f"{units.size(cost.disk_bytes)} with a workdir",
        "Sizes": f"keys {units.size(cost.key_bytes)}, request {units.size(cost.request_bytes)}, "
        f"reply {units.size(cost.reply_bytes)}",
        "Security": own["Security"],
    }
    return "\n".join([*table(rows, 3), "", *facts_table(facts)])
