"""What mkdocs calls: adds the pages that are not in `docs/`, and points links at them."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File

_CHECKOUT = Path(__file__).resolve().parents[2]
_MODULES = ["hlo", "costs", "executables", "memory", "literals", "passes", "profiles"]


def on_files(files: Any, config: Any) -> None:
    for path, text in _pages():
        files.append(File.generated(config, path, content=text))


def on_page_markdown(markdown: str, **_: object) -> str:
    """Here the top of the checkout and `docs/` are one folder, and every file is a page."""
    markdown = re.sub(r"\]\((?:\.\./|docs/)", "](", markdown).replace("](README.md", "](index.md")
    return re.sub(r"\]\((examples/[\w/]+\.py|NOTICE)\)", r"](\1.md)", markdown)


def _pages() -> Iterator[tuple[str, str]]:
    sys.path.insert(0, str(_CHECKOUT))  # mkdocs loads this file by its path.
    from codegen import build
    from codegen.history import load_history
    from codegen.reference import pages, reused_names

    _, files = build.read_schema(_CHECKOUT / "protos")
    history = load_history(_CHECKOUT / "protos")
    yield from pages.generate(files, history)
    yield "reused-names.md", reused_names.page(history)
    yield "style.css", _read("codegen/reference/style.css")
    yield "index.md", _read("README.md")
    for name in ("CHANGELOG.md", "CONTRIBUTING.md"):
        yield name, _read(name)
    yield "NOTICE.md", f"# Notice\n\n```text\n{_read('NOTICE')}```"
    for script in _CHECKOUT.glob("examples/**/*.py"):
        name = script.relative_to(_CHECKOUT).as_posix()
        yield f"{name}.md", f"# {name}\n\n```python\n{_read(name)}```"
    for module in ["xla_protos", *(f"xla_protos.{name}" for name in _MODULES)]:
        yield f"api/{module}.md", f"# {module}\n\n::: {module}"


def _read(name: str) -> str:
    return (_CHECKOUT / name).read_text(encoding="utf-8")
