"""The tuner's winners on disk, in one JSON file for each device and driver (schema/tuning.schema.json).

They took minutes to find, so unlike the cache they are never thrown away. Trouble with them never stops a run.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
from pathlib import Path
from typing import Any

from cldelegate.codegen.target import Target
from cldelegate.runtime.devices import Device
from cldelegate.runtime.notice import notice

VERSION = 1
LOCK_SECONDS = 30
type Winners = dict[str, str | None]  # a choice for each signature; None where none beat the default


class _DamagedError(ValueError):
    pass


def folder() -> Path:
    if chosen := os.environ.get("CLDELEGATE_TUNING"):
        return Path(chosen)
    import platformdirs

    return platformdirs.user_data_path("cldelegate") / "tuning"


def path_for(device: Device) -> Path:
    name = "-".join(re.findall("[a-z0-9]+", device.name.lower()))[:60]
    return folder() / f"{name}-{hashlib.sha256(device.driver.encode()).hexdigest()[:12]}.json"


def section_for(target: Target) -> str:
    """What wins on two cores, or with a vendor's instructions, need not win otherwise."""
    return f"{target.family} {target.dialect} {target.compute_units}x{target.group_size}"


def load(device: Device, target: Target) -> Winners:
    path = path_for(device)
    try:
        section = _read(path)["winners"].get(section_for(target), {})
    except (OSError, ValueError) as error:
        notice(f"ignoring the tuning file {path}: {error}")
        return {}
    return {signature: choice for signature, choice in section.items() if isinstance(choice, str | None)}


def save(device: Device, target: Target, winners: Winners) -> None:
    """Adds to what the file holds by then, since other processes may be tuning too."""
    import filelock

    path = path_for(device).resolve()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(path.with_suffix(".lock"), timeout=LOCK_SECONDS):
            try:
                document = _read(path)
            except _DamagedError:
                aside = path.rename(path.with_suffix(f".damaged-{os.urandom(4).hex()}"))
                notice(f"moved the damaged tuning file to {aside}")
                document = _read(path)
            document |= {"device": device.name, "driver": device.driver}
            document["winners"].setdefault(section_for(target), {}).update(winners)
            _write_whole(path, json.dumps(document, indent=1) + "\n")
    except (OSError, ValueError) as error:
        notice(f"cannot keep the tuner's results in {path}: {error}")


def _read(path: Path) -> dict[str, Any]:
    try:
        document = json.loads(path.read_bytes())
    except FileNotFoundError:
        return {"version": VERSION, "winners": {}}
    except (ValueError, RecursionError) as error:
        raise _DamagedError(f"it is not valid JSON ({error})") from error
    match document:
        case {"version": int(version)} if version > VERSION:
            raise ValueError(f"it has version {version}, which needs a newer cldelegate")
        case {"version": 1, "winners": dict(sections)} if all(isinstance(each, dict) for each in sections.values()):
            return dict(document)
    raise _DamagedError("it is not laid out as a tuning file")


def _write_whole(path: Path, text: str) -> None:
    draft = path.with_suffix(".draft")
    try:
        with open(draft, "w", encoding="utf-8") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
