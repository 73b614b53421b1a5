"""From a Llama-family checkpoint to a graph for one token, and the text that goes with it."""

from dataclasses import dataclass
from numbers import Integral

from hushnet.errors import InputError
from hushnet.frontends.llama import hugging_face, llama2c
from hushnet.frontends.llama.folder import locate
from hushnet.frontends.llama.network import Network
from hushnet.frontends.llama.text import read_text
from hushnet.ir.graph import Graph
from hushnet.ir.problems import Origin
from hushnet.ir.quantized import Format
from hushnet.runtime.files import PathLike
from hushnet.runtime.progress import Report
from hushnet.text.records import TextRecord

_USUAL_CONTEXT = 8192
_LONGEST_CONTEXT = 2**20


@dataclass(frozen=True)
class LanguageModel:
    graph: Graph
    text: TextRecord
    higher_precision: dict[Origin, str]


def import_llama(
    source: PathLike, format: Format | None, context: int | None, report: Report
) -> LanguageModel:
    """Weights are rounded as they are read, so the model is never in memory in float."""
    folder, file = locate(source)
    is_hugging_face = (folder / "config.json").exists() and file is None
    checkpoint = hugging_face.read(folder) if is_hugging_face else llama2c.read(folder, file)
    longest = min(checkpoint.config.context, _LONGEST_CONTEXT)
    if context is not None and not (isinstance(context, Integral) and 2 <= context <= longest):
        raise InputError(
            f"context must be from 2 to this model's limit, {longest}; it is {context!r}."
        )
    context = int(context or min(longest, _USUAL_CONTEXT))
    text = read_text(folder, checkpoint.config, context)
    network = Network(checkpoint, format, context)
    return LanguageModel(network.build(report), text, network.higher_precision)
