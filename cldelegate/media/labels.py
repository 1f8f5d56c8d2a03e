"""Label files. A name is never given to a class by a guess: a list that does not fit the model is an error."""

from __future__ import annotations

import ast
import csv
import itertools
import re
from dataclasses import dataclass, field
from pathlib import Path

from cldelegate.media.inputs import naming
from cldelegate.media.text import text_lines

NUMBERED = re.compile(r""""?([0-9]{1,9})"?(?:\s*[:,;=|]\s*|[.)]?\s+(?:-\s+)?)(\S.*)""")
QUOTED = re.compile(r"""(["'])(.*)\1,?""")
NUMBER_COLUMNS = ("index", "id", "class_id", "number", "class", "label")
NAME_COLUMNS = ("display_name", "name", "class_name", "label", "class")
BACKGROUND = re.compile(r"_*(background|unlabell?ed|dummy)_*|\?+", re.IGNORECASE)


@dataclass(frozen=True)
class Labels:
    source: str
    lines: tuple[str, ...]
    blank_line: int | None = None  # where the list ended before the file did
    _fitted: dict[int | None, dict[int, str]] = field(default_factory=dict, repr=False, compare=False)

    @classmethod
    def read(cls, path: Path) -> Labels:
        with naming(path):
            content = path.read_bytes()
        return cls.parse(content, str(path))

    @classmethod
    def parse(cls, content: bytes, source: str) -> Labels:
        """One name a line. A blank line ends a plain list, unless all the names have one between them."""
        with naming(source):
            lines = text_lines(content)
            lines = _literal_lines(lines) or _table_lines(lines) or lines
            kept = [(number, line) for number, line in enumerate(lines, 1) if not line.startswith("# ")]
            filled = [position for position, (_, line) in enumerate(kept) if line]
            if not filled:
                raise ValueError("it holds no labels")
        names = tuple(re.sub(" # .*", "", " ".join(kept[position][1].split())) for position in filled)
        gaps = [index for index in range(1, len(filled)) if filled[index] != filled[index - 1] + 1]
        if not gaps or len(gaps) == len(filled) - 1 or _numbered(names):
            return cls(source, names)
        return cls(source, names[: gaps[0]], kept[filled[gaps[0] - 1] + 1][0])

    def for_classes(self, count: int | None) -> dict[int, str]:
        """Each class's name. `count` is None where the model does not say how many classes it has."""
        if count not in self._fitted:
            self._fitted[count] = self._fit(count)
        return self._fitted[count]

    def _fit(self, count: int | None) -> dict[int, str]:
        names = _numbered(self.lines)
        if not names or (count is not None and len(names) == count < max(names) - 1):  # names such as "1 euro"
            names = dict(enumerate(map(_unquoted, self.lines)))
        if count is None or max(names) == count - 1:
            return names
        if max(names) == count and (0 not in names or BACKGROUND.fullmatch(names[0])):
            return {number - 1: name for number, name in names.items() if number}
        message = f"{self.source}: it names {len(names)} classes, but the model has {count}"
        if max(names) != len(names) - 1:
            message += f", and its numbers run from {min(names)} to {max(names)}"
        if self.blank_line:
            message += f"; the list ends at the blank line {self.blank_line}"
        elif max(names) == count - 2:
            message += "; if the model's class 0 is a background, add a line for it at the top"
        elif len(names) > count:
            message += "; remarks must follow a blank line, or start with '# '"
        raise ValueError(message)


def _literal_lines(lines: list[str]) -> list[str]:
    """A JSON or Python list or dictionary as a numbered list. Empty for any other text."""
    text = "\n".join(lines).strip()
    try:
        literal = ast.literal_eval(text) if text.startswith(("[", "{")) else None
    except (ValueError, SyntaxError, TypeError, RecursionError):
        return []
    pairs = literal.items() if isinstance(literal, dict) else enumerate(literal) if isinstance(literal, list) else ()
    numbered = (
        (value, key) if isinstance(key, str) and isinstance(value, int) else (key, value) for key, value in pairs
    )
    return [f'{number}: "{name[-1] if isinstance(name, list) and name else name}"' for number, name in numbered]


def _table_lines(lines: list[str]) -> list[str]:
    """A table whose heading has a column of numbers and one of names, as a numbered list. Empty for any other text."""
    for position, line in enumerate(lines[:10]):
        separator = max(",;\t|", key=line.count)
        heading = [cell.strip(' "').lower() for cell in line.split(separator)]
        number, name = ([word for word in words if word in heading] for words in (NUMBER_COLUMNS, NAME_COLUMNS))
        if number and name and number[0] != name[0]:
            rows = csv.DictReader(
                lines[position + 1 :], heading, restval="", delimiter=separator, skipinitialspace=True
            )
            pairs = ((row[number[0]].strip().removesuffix(".0"), row[name[0]].strip()) for row in rows)
            return [f'{index}: "{text}"' for index, text in pairs if index.isdecimal()]
    return []


def _numbered(lines: tuple[str, ...]) -> dict[int, str]:
    """Empty unless the lines have numbers of their own, from 0 or 1. A heading and remarks may surround them."""
    matches = [NUMBERED.fullmatch(line) for line in lines]
    run = max((list(group) for found, group in itertools.groupby(matches, bool) if found), key=len, default=[])
    names = {int(match[1]): _unquoted(match[2]) for match in run if match}
    if not names or len(names) != len(run) or min(names) > 1:
        return {}
    return names if len(run) == len(lines) or len(run) > max(2, len(lines) / 2, max(names) / 2) else {}


def _unquoted(name: str) -> str:
    match = QUOTED.fullmatch(name)
    return match[2] if match else name
