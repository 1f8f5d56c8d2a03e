"""Turns a folder into one run for each of its files, and gives each run's results a name of their own."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path

from cldelegate.media.inputs import Source, naming

PLACEHOLDER = "{name}"
SYSTEM_FILES = ("thumbs.db", "desktop.ini")


def expand(sources: Sequence[Source], skipped: Collection[Path] = ()) -> dict[str, list[Source]]:
    """The sources of each run, by the run's name. The files of several folders pair up by name."""
    folders = {source.path: _listing(source.path, skipped) for source in sources if source.path.is_dir()}
    if not folders:
        return {sources[0].path.stem if sources else "seeded": list(sources)}
    names = dict.fromkeys(name for files in folders.values() for name in files)

    def member(path: Path, name: str) -> Path:
        return folders[path].get(name, path / name) if path in folders else path

    return {name: [Source(member(source.path, name), source.name) for source in sources] for name in names}


def _listing(folder: Path, skipped: Collection[Path]) -> dict[str, Path]:
    """By their names without the suffix, except where that is not enough to tell them apart."""
    skipped_here = {path.name for path in skipped if path.resolve().parent == folder.resolve()}
    with naming(folder):
        files = [
            path
            for path in sorted(folder.iterdir())
            if not (path.name.startswith(".") or path.name.lower() in SYSTEM_FILES or path.name in skipped_here)
            and (path.is_file() or not path.exists())  # a broken link is a bad file, and is reported
        ]
        if not files:
            raise ValueError("the folder holds no files; its subfolders are not searched")
    uses = Counter(name for path in files for name in {path.stem, path.name})
    return {path.stem if uses[path.stem] == 1 else path.name: path for path in files}


def destination(pattern: Path, name: str, many: bool) -> Path:
    """Where the run of this name writes. One of many runs adds its name, unless the pattern has a place for it."""
    if PLACEHOLDER in str(pattern):
        return Path(str(pattern).replace(PLACEHOLDER, name))
    return pattern.with_stem(f"{pattern.stem}-{name}") if many else pattern
