"""Text files, and the numbers in them."""

from __future__ import annotations

import itertools
import re

NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|[-+]?(nan|inf|infinity)", re.IGNORECASE | re.ASCII)
REMARK = re.compile(r"^#(?![A-Z/0]+[!?]|N/A).*|#\s.*|^```.*")  # a spreadsheet's #DIV/0! is none
CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def text_lines(content: bytes) -> list[str]:
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8 text; save it as UTF-8") from None
    return [line.strip() for line in re.split(r"\r*\n|\r", text)]


def parse_numbers(content: bytes, count: int) -> list[tuple[int, list[str]]]:
    """The numbers in a list or a table, past any heading, with the number of each line. `count` are expected."""
    lines = [REMARK.sub("", line).replace("\N{MINUS SIGN}", "-") for line in text_lines(content)]
    rows = [row for row in _rows(lines, decimal_commas=_has_decimal_commas(lines, count)) if row[1]]
    rows = list(itertools.dropwhile(lambda row: not any(map(NUMBER.fullmatch, row[1])), rows))
    for line_number, fields in rows:
        for field in itertools.filterfalse(NUMBER.fullmatch, fields):
            raise ValueError(f"line {line_number}: '{field[:40]}' is not a number")
    return rows


def _rows(lines: list[str], decimal_commas: bool) -> list[tuple[int, list[str]]]:
    separated = (line.replace(",", "." if decimal_commas else " ") for line in lines)
    return [(number, re.findall(r"[^\s;|\[\]{}\"']+", line)) for number, line in enumerate(separated, 1)]


def _has_decimal_commas(lines: list[str], count: int) -> bool:
    """Whether a comma between digits is inside a number. It is where something else separates the numbers."""
    body = "\n".join(line for line in lines if re.match(r"[\s\[{\"';+-]*\d", line))
    inner_commas = re.findall(r"[^\s;|\"']*\d,\d[^\s;|\"']*", body)
    if not inner_commas or any(field.count(",") > 1 or "." in field for field in inner_commas):
        return False
    if not re.search(r"\d[\"']?(;|\t|\|| +[-+]?\d)", body) and len(body.split()) != count:
        return False
    if all(re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", field) for field in inner_commas):
        raise ValueError(f"the comma in '{inner_commas[0]}' may mark decimals or thousands; use a point, or no mark")
    return True


def printable(text: str) -> str:
    """With control characters spelled out, so that a name cannot move a cursor or start a line."""
    return CONTROLS.sub(lambda match: match[0].encode("unicode_escape").decode(), text)
