"""Let MkDocs build pages and docstrings that are written to be read in the repository."""

import re
from pathlib import Path

import griffe
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parents[1]


class FencedExamples(griffe.Extension):
    """Mark the examples that end docstrings as code; Markdown takes ">>>" for a quotation."""

    def on_instance(self, *, obj: griffe.Object, **_: object) -> None:
        if obj.docstring:
            obj.docstring.value = re.sub(
                r"(?ms)^>>>.*", r"```pycon\n\g<0>\n```", obj.docstring.value
            )


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Add the README, the changelog and the example scripts as pages."""
    pages = {
        "index.md": _read("README.md").replace("](docs/", "]("),
        "changelog.md": _read("CHANGELOG.md"),
    }
    for script in (ROOT / "examples").glob("*.py"):
        pages[f"examples/{script.stem}.md"] = f"# {script.name}\n\n```python\n{_read(script)}```\n"
    for name, content in pages.items():
        files.append(File.generated(config, name, content=content))
    return files


def on_page_markdown(markdown: str, **_: object) -> str:
    linked = re.sub(r"\]\(\.\./(examples/\w+)\.py\)", r"](\1.md)", markdown)
    # In a table's code spans GitHub needs a bar escaped, and MkDocs would show the backslash.
    return re.sub(r"`[^`\n]+`", lambda span: span[0].replace(r"\|", "|"), linked)


def _read(path: str | Path) -> str:
    return (ROOT / path).read_text("utf-8")
