"""Label files. A name is never given to a class by a guess: a list that does not fit the model is an error."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

from cldelegate.media.inputs import naming
from cldelegate.media.text import text_lines

NUMBERED = re.compile(r"""\{?"?(\d+)"?(?:\s*[:,;=|]\s*|[.)]?\s+(?:-\s+)?)(\S.*)""")
QUOTED = re.compile(r"""\[?(["'])(.*)\1[,\]}]?""")
BACKGROUND = re.compile(r"_*(background|unlabell?ed|dummy)_*|\?+", re.IGNORECASE)


@dataclass(frozen=True)
class Labels:
    source: str
    lines: tuple[str, ...]
    remarks_line: int | None = None  # where the list ended before the file did

    @classmethod
    def read(cls, path: Path) -> Labels:
        with naming(path):
            content = path.read_bytes()
        return cls.parse(content, str(path))

    @classmethod
    def parse(cls, content: bytes, source: str) -> Labels:
        """One name a line. A blank line ends the list, unless all the names have one between them."""
        with naming(source):
            lines = [(number, line) for number, line in enumerate(text_lines(content), 1) if not line.startswith("# ")]
            filled = [position for position, (_, line) in enumerate(lines) if line not in ("", "[", "]", "{", "}")]
            if not filled:
                raise ValueError("it holds no labels")
            names = tuple(re.sub(r"\s+#\s.*", "", lines[position][1]) for position in filled)
            gaps = [index for index in range(1, len(filled)) if filled[index] != filled[index - 1] + 1]
            if not gaps or len(gaps) == len(filled) - 1 or _numbered(names):
                return cls(source, names)
            return cls(source, names[: gaps[0]], lines[filled[gaps[0] - 1]][0] + 1)

    def for_classes(self, count: int | None) -> dict[int, str]:
        """Each class's name. `count` is None where the model does not say how many classes it has."""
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
        if self.remarks_line:
            message += f"; the list ends at the blank line {self.remarks_line}"
        elif max(names) == count - 2:
            message += "; if the model's class 0 is a background, add a line for it at the top"
        raise ValueError(message)


def _numbered(lines: tuple[str, ...]) -> dict[int, str]:
    """Empty unless each line starts with a number of its own and the numbers start at 0 or 1."""
    names = {int(match[1]): _unquoted(match[2]) for line in lines if (match := NUMBERED.fullmatch(line))}
    return names if len(names) == len(lines) and min(names) <= 1 else {}


def _unquoted(name: str) -> str:
    match = QUOTED.fullmatch(name)
    return match[2] if match else name
