"""Writes an export's files, and touches no others."""

from __future__ import annotations

import hashlib
import json
import os
import re
import tempfile
from collections.abc import Callable, Collection, Mapping
from pathlib import Path

MANIFEST = ".legato-export.json"


def _digest(path: Path) -> str | None:
    if path.is_symlink() or not path.is_file():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _refusal(path: Path) -> FileExistsError:
    return FileExistsError(
        f"{path} was not written by legato.export, or has been changed since; move it away or choose another folder"
    )


def _own_files(folder: Path, suffixes: Collection[str]) -> set[str]:
    """Those of an earlier export that are as it left them."""
    manifest = folder / MANIFEST
    if not os.path.lexists(manifest):
        return set()
    try:
        digests = json.loads(manifest.read_text(encoding="utf-8-sig"))["sha256"].items()
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        raise _refusal(manifest) from None
    pattern = re.compile(rf"graph_\d+({'|'.join(map(re.escape, suffixes))})")
    return {name for name, digest in digests if pattern.fullmatch(name) and digest and _digest(folder / name) == digest}


def replace(folder: Path, files: Mapping[str, Callable[[Path], None]], suffixes: Collection[str]) -> None:
    """Each of `files` is a name, and what writes it to a path. Nothing changes unless all can be written."""
    if os.path.lexists(folder) and not folder.is_dir():
        raise NotADirectoryError(f"{folder} is not a folder")
    own = _own_files(folder, suffixes)
    for name in files:
        if name not in own and os.path.lexists(folder / name):
            raise _refusal(folder / name)
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".legato-", dir=folder) as scratch:
        for name, write in files.items():
            write(Path(scratch, name))
        digests = {name: _digest(Path(scratch, name)) for name in files}
        Path(scratch, MANIFEST).write_text(json.dumps({"sha256": digests}, indent=1) + "\n", encoding="utf-8")
        for name in (*files, MANIFEST):
            os.replace(Path(scratch, name), folder / name)
    for name in own.difference(files):
        (folder / name).unlink()
