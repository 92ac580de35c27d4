"""HLO text as a container, alone or in PyTorch/XLA's `XLA_SAVE_TENSORS_FILE`."""

import re
from collections.abc import Iterator

from xla_protos._core.codecs.transcoding import ParsedInput, as_text
from xla_protos._core.schema.errors import DecodeError
from xla_protos._files.containers.foreign import COMMENTS
from xla_protos._files.layers import Layer

# A computation starts with its signature, or with a brace and then `name = shape`.
_COMPUTATION = rb"%?[\w.-]++\s*+(?:\([^\n]*\)\s*->|\{" + COMMENTS + rb"[\w.% -]++=\s*(?:\(|\w+\[))"
_HLO = COMMENTS + rb"(?:(?:HloModule|ENTRY|FileNames)\s|" + _COMPUTATION + rb")"
_PYTORCH = COMMENTS + rb"(?:\[\w+\]\s+)?TensorsGraphInfo:"


def starts_as_hlo(data: bytes) -> bool:
    return bool(re.match(_HLO, data))


def recognizes(layer: Layer) -> object:
    return starts_as_hlo(layer.data) or re.match(_PYTORCH, layer.data)


def holds_hlo(layer: Layer) -> bool:
    """Tells from the start of a file whether it has HLO text, and not PyTorch/XLA's own IR."""
    return starts_as_hlo(layer.data) or bool(recognizes(layer) and b"HloModule" in layer.data)


def peel(layer: Layer) -> ParsedInput:
    """Returns an HloModuleProto, or an HloModuleGroupProto if the text has several modules."""
    # Most programs never read HLO text.
    from xla_protos._hlo_text.details import read_details
    from xla_protos._hlo_text.parsing import parse, split_modules
    from xla_protos.pb2.xla.service.hlo_pb2 import HloModuleGroupProto

    text = as_text(layer.data)
    parts = _pytorch_graphs(text) if re.match(_PYTORCH, layer.data) else [(text, 1, "")]
    hashed = [(each, key) for part, line, key in parts for each in split_modules(part, line)]
    texts = [each for each, _ in hashed]
    first_lines = dict(reversed(texts))  # PyTorch/XLA writes a graph again each time that it runs.
    parsed = {each: parse(each, first_lines[each]) for each in dict(texts)}
    modules = [parsed[each] for each, _ in texts]
    layer.state.texts = [read_details(each, key) for (each, _), key in hashed]
    is_alone = len(modules) == 1
    return ParsedInput.of_message(
        modules[0] if is_alone else HloModuleGroupProto(hlo_modules=modules)
    )


def _pytorch_graphs(text: str) -> Iterator[tuple[str, int, str]]:
    """Yields the text of each graph, the number of its first line, and its hash, if any."""
    preamble, *sections = text.split("\n## BEGIN_GRAPH")
    if text.count("\n## END_GRAPH") < max(len(sections), text.count("TensorsGraphInfo:")):
        raise DecodeError("this file of PyTorch/XLA's is cut short: a graph has no END_GRAPH")
    line = preamble.count("\n") + 2
    for section in sections:
        graph, _, key = section.partition("\n## END_GRAPH")[0].partition("\nGraph Hash:")
        if not graph.lstrip().startswith("HloModule"):
            raise DecodeError(
                "it holds PyTorch/XLA's lazy IR or StableHLO, which is not HLO",
                "save it with XLA_SAVE_TENSORS_FMT=hlo",
            )
        yield graph, line, key.strip()
        line += section.count("\n") + 1
