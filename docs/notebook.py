"""Makes examples/tutorial.ipynb from the tutorial: `python docs/notebook.py`."""

import json
import re
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]
NOTEBOOK = ROOT / "examples/tutorial.ipynb"
_BLOCK = re.compile(r"^(<!-- not run: .*? -->\n)?```(\w+)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def notebook(page: str) -> str:
    """A cell for each block of code, and for the text between them."""
    cells, end = [], 0
    for block in _BLOCK.finditer(page):
        is_not_run, language, code = block.groups()
        if language == "sh":
            code = re.sub(r"^(?=.)", "!", code, flags=re.MULTILINE).replace("!pip ", "%pip ")
        tags = {"tags": ["skip-execution"]} if is_not_run else {}
        cells += [
            _text(page[end : block.start()]),
            _cell("code", code, metadata=tags, execution_count=None, outputs=[]),
        ]
        end = block.end()
    cells.append(_text(page[end:]))
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    whole = {"cells": cells, "metadata": {"kernelspec": kernel}, "nbformat": 4, "nbformat_minor": 4}
    return json.dumps(whole, indent=1, ensure_ascii=False) + "\n"


def _text(markdown: str) -> dict[str, Any]:
    """Links to other files lead nowhere from an uploaded notebook."""
    markdown = re.sub(r"The same steps are in .*?Colab\. ", "", markdown)
    markdown = re.sub(r"\[([^]]+)]\(\.\./[^)]+\)", r"`\1`", markdown)
    return _cell("markdown", re.sub(r"\[([^]]+)]\(([^)]+)\)", r"\1 (`docs/\2`)", markdown))


def _cell(kind: str, source: str, **more: Any) -> dict[str, Any]:
    return {"cell_type": kind, "metadata": {}, "source": source.strip().splitlines(True)} | more


if __name__ == "__main__":
    NOTEBOOK.write_text(notebook((ROOT / "docs/tutorial.md").read_text("utf-8")), "utf-8")
