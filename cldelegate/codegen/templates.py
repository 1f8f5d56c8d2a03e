"""Loads the OpenCL C templates, and the functions that generated code calls."""

from __future__ import annotations

import functools
import re
from pathlib import Path

import jinja2

from cldelegate.codegen import index

_FOLDER = Path(__file__).parent.parent / "kernels"
_CALL = re.compile(r"\b(\w++)\(")
_MACRO = re.compile(r"{% macro ([a-z]\w*)")


@jinja2.pass_context
def _as_code(context: jinja2.runtime.Context, value: object) -> object:
    return context["scope"].text(value) if isinstance(value, index.Index) else value


_environment = jinja2.Environment(
    loader=jinja2.FileSystemLoader(_FOLDER),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
    auto_reload=False,
    optimized=False,  # folding constants takes longer than it ever saves
    finalize=_as_code,
)
_environment.globals.update(variable=index.variable, minimum=index.minimum, ravel=index.ravel, lane=index.lane)


def template(name: str) -> jinja2.Template:
    return _environment.get_template(name)


def vector_suffix(width: int) -> str:
    return "" if width == 1 else str(width)


@functools.cache
def _library() -> dict[str, tuple[str, str, int]]:
    """Each macro in kernels/functions/ defines the C function of its name. Gives a function's file, macro and width."""
    return {
        macro + vector_suffix(width): (f"functions/{path.name}", macro, width)
        for path in _FOLDER.glob("functions/*.cl")
        for macro in _MACRO.findall(path.read_text("utf-8"))
        for width in (1, 2, 4, 8, 16)
    }


def called_functions(source: str, dialect: str) -> str:
    """The definitions that `source` needs, callees first. In a definition, `$` stands for the vector width."""
    definitions: list[str] = []
    unseen = dict(_library())

    def visit(text: str) -> None:
        for name in dict.fromkeys(_CALL.findall(text)):
            if name in unseen:
                file, macro, width = unseen.pop(name)
                definition = str(getattr(template(file).module, macro)(dialect, width))
                visit(definition := definition.replace("$", vector_suffix(width)))
                definitions.append(definition)

    visit(source)
    return "\n".join(definitions)
