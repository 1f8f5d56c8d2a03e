"""Rewrites the table at the end of docs/operators.md from the registry."""

from __future__ import annotations

from collections import defaultdict
from pathlib import Path

from cldelegate.ops import REGISTRY
from cldelegate.ops.registry import ANY

PAGE = Path(__file__).parent.parent / "docs" / "operators.md"
MARKER = "<!-- The rest of this page is written by scripts/operator_table.py. -->\n"


def current_page() -> str:
    names: dict[tuple[str, str], list[str]] = defaultdict(list)
    for name, entry in sorted(REGISTRY.items()):
        formats = [format for format in ANY.split() if format in entry.formats]
        names[entry.family, "any" if formats == ANY.split() else ", ".join(formats)].append(name)
    rows = sorted(f"| {family} | {', '.join(each)} | {formats} |\n" for (family, formats), each in names.items())
    heading = f"\nThe device runs {len(REGISTRY)} operators.\n\n| Family | Operators | Formats |\n|---|---|---|\n"
    return PAGE.read_text().partition(MARKER)[0] + MARKER + heading + "".join(rows)


if __name__ == "__main__":
    PAGE.write_text(current_page())
