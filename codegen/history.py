"""Reads and writes `protos/history.json`. The record types are the package's own."""

import importlib.util
import json
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from xla_protos._core.schema import history_records as _records
else:  # The package can't be imported until it is built.
    _spec = importlib.util.spec_from_file_location(
        "history_records", Path(__file__).parents[1] / "xla_protos/_core/schema/history_records.py"
    )
    _records = importlib.util.module_from_spec(_spec)
    _spec.loader.exec_module(_records)

History = _records.History
Member = _records.Member
Rename = _records.Rename
Reuse = _records.Reuse
Span = _records.Span
release_key = _records.release_key

FILE_NAME = "history.json"


def load_history(protos: Path) -> History:
    """Returns the history in a schema's folder, which is empty before the first sync."""
    path = protos / FILE_NAME
    if path.exists():
        return _records.from_json(path.read_bytes())
    return History([], {}, {}, [], {}, [], [])


def to_json(history: History) -> str:
    """Writes one record a line, so that a new release makes a readable diff."""
    sections = []
    for key, records in history._asdict().items():
        if isinstance(records, dict):
            opening, closing = "{}"
            rows = [f"{json.dumps(name)}: {json.dumps(records[name])}" for name in sorted(records)]
        else:
            opening, closing = "[]"
            rows = list(map(json.dumps, records if key == "releases" else sorted(records)))
        body = ",".join(f"\n    {row}" for row in rows)
        sections.append(f'  "{key}": {opening}{body}\n  {closing}')
    return "{\n" + ",\n".join(sections) + "\n}\n"


def declaration(*members: Member) -> str:
    """Spells members as a .proto file does, such as `repeated int64 ids = 3`."""
    lines = []
    for member in members:
        held = f"map<{member.key}, {member.type}>" if member.key else member.type
        label = "repeated " if member.repeated else ""
        lines.append(f"{label}{held} {member.name} = {member.number}".lstrip())
    return "; ".join(lines)
