"""Results as single lines of plain text."""

from __future__ import annotations

from cldelegate.analysis.plan import shape_text
from cldelegate.analysis.report import Comparison, Result, Value
from cldelegate.media.answers import Finding
from cldelegate.media.text import printable

SHOWN_VALUES = 6
SHOWN_ANSWERS = 16


def result_line(result: Result) -> str:
    """One of a folder's results."""
    findings = [finding for answer in result.answers[:SHOWN_ANSWERS] for finding in answer.findings]
    parts = [f"{_name(finding)} {finding.score:.3f}" for finding in findings]
    if not any(answer.kind != "image" for answer in result.answers):
        parts = [f"{value.name} {shape_text(value.shape)} [{first_values(value)}]" for value in result.outputs]
    parts = [*(parts or ["nothing found"]), *(f"wrote {path}" for path in result.written)]
    if result.comparison:
        parts.append(verdict(result.comparison))
    return printable(f"{', '.join(result.files)}: {'; '.join(parts)}")


def verdict(comparison: Comparison) -> str:
    departure = comparison.first_departure
    if departure is None:
        return f"matches LiteRT under the {comparison.contract} contract"
    origin = f", the result of {departure.operator}" if departure.operator else ""
    return (
        f"differs from LiteRT, first at {departure.tensor}{origin}: error {departure.error:.1e}, "
        f"limit {departure.limit:.1e}, in {departure.differing} of {departure.elements} values"
    )


def first_values(value: Value) -> str:
    shown = [f"{item:.4g}" if isinstance(item, float) else str(item) for item in value.first[:SHOWN_VALUES]]
    return " ".join(shown + ["..."] * (len(value.first) > SHOWN_VALUES))


def _name(finding: Finding) -> str:
    return finding.label or f"class {finding.index}"
