"""Loads the OpenCL C templates, and the functions that generated code calls."""

from __future__ import annotations

import functools
import re
from pathlib import Path
from typing import Any

import jinja2

from cldelegate.codegen import index

_FOLDER = Path(__file__).parent.parent / "kernels"
_CALL = re.compile(r"\b([a-z][a-z0-9_]*?[a-z])(2|4|8|16|)\(")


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
    finalize=_as_code,
)
_environment.globals.update(variable=index.variable, minimum=index.minimum, ravel=index.ravel, lane=index.lane)


def template(name: str) -> jinja2.Template:
    return _environment.get_template(name)


def vector_suffix(width: int) -> str:
    return "" if width == 1 else str(width)


@functools.cache
def _library() -> dict[str, Any]:
    """Each macro in kernels/functions/ defines the C function of its name."""
    modules = [template(f"functions/{path.name}").module for path in sorted(_FOLDER.glob("functions/*.cl"))]
    return {name: macro for module in modules for name, macro in vars(module).items() if not name.startswith("_")}


def called_functions(source: str, dialect: str) -> str:
    """The definitions that `source` needs, callees first. In a definition, `$` stands for the vector width."""
    definitions: dict[str, str] = {}
    seen: set[tuple[str, str]] = set()

    def visit(text: str) -> None:
        for name, suffix in dict.fromkeys(_CALL.findall(text)):
            if name in _library() and (name, suffix) not in seen:
                seen.add((name, suffix))
                definition = str(_library()[name](dialect, int(suffix or 1))).replace("$", suffix)
                visit(definition)
                definitions[name + suffix] = definition

    visit(source)
    return "\n".join(definitions.values())
