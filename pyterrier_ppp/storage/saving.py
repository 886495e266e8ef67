"""Writing a folder whole or not at all, beside other processes that save there too. See docs/format.md."""

import contextlib
import json
import os
import re
import secrets
import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import safetensors.numpy
from filelock import FileLock, Timeout
from safetensors import SafetensorError

from ..core.saveable import Saveable
from .manifest import DATA_FILE, FORMAT_VERSION, KIND, MANIFEST, file_digest, read_manifest
from .tree import Writer

#: A save holds a lock on this file of its draft. The system frees the lock if the process is killed.
_LOCK = "lock"
_SECONDS_TO_LOCK = 60
_TAG_BYTES = 6


def _is_draft(entry: Path) -> bool:
    return entry.suffix == ".partial" and entry.name.startswith(".")


def occupant(folder: Path) -> dict[str, Any] | None:
    """The manifest of the predictor that a save would replace, if there is one. Any other folder is refused."""
    if not folder.exists():
        return None
    # A first save into an empty folder moves its data files in before its manifest.
    if folder.is_dir() and all(_is_draft(entry) or DATA_FILE.fullmatch(entry.name) for entry in folder.iterdir()):
        return None
    try:
        return read_manifest(folder)
    except (OSError, ValueError) as error:
        raise FileExistsError(f"Will not overwrite {folder}. {error} Choose another path.") from None


@contextlib.contextmanager
def _draft(folder: Path) -> Iterator[tuple[Path, str]]:
    """A locked, hidden folder to write in, and the tag of this save."""
    # An existing folder may be a mount point, and files can only be renamed within one file system.
    place = folder if folder.exists() else folder.parent
    tag = secrets.token_hex(_TAG_BYTES)
    draft = place / f".{folder.name}.{tag}.partial"
    try:
        draft.mkdir(parents=True)
        with FileLock(draft / _LOCK):
            yield draft, tag
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _clear_abandoned_drafts(folder: Path) -> set[str]:
    """Delete what killed saves left. Returns the tags of the saves that may still be going on."""
    named, live = re.compile(rf"\.{re.escape(folder.name)}\.([0-9a-f]+)\.partial"), set()
    for draft in [*folder.parent.glob(".*.partial"), *folder.glob(".*.partial")]:
        if found := named.fullmatch(draft.name):
            live.add(found[1])
            with contextlib.suppress(Timeout, OSError):
                # A save writes only once it has its lock, so a new, empty draft may be about to be locked.
                if set(os.listdir(draft)) - {_LOCK} or time.time() - draft.stat().st_mtime > _SECONDS_TO_LOCK:
                    with FileLock(draft / _LOCK, timeout=0):
                        shutil.rmtree(draft, ignore_errors=True)
                    live.remove(found[1])
    return live


def _clear_replaced_files(folder: Path) -> None:
    """Delete the data files that neither the manifest nor a save in progress needs. The order of the steps matters."""
    tags = {entry: found[1] for entry in folder.iterdir() if (found := DATA_FILE.fullmatch(entry.name))}
    live, current = _clear_abandoned_drafts(folder), read_manifest(folder)["files"]
    for file, tag in tags.items():
        if tag not in live and file.name not in current:
            with contextlib.suppress(OSError):  # Windows keeps a file that is being read, until the next save
                file.unlink()


def _write(subject: Saveable, folder: Path, tag: str, pretrained: bool) -> list[str]:
    """Returns the names of the files, with the manifest last."""
    writer = Writer(pretrained)
    state, arrays = folder / f"state-{tag}.json", folder / f"arrays-{tag}.safetensors"
    state.write_text(json.dumps(writer.encode(subject)))
    safetensors.numpy.save_file(writer.arrays, arrays)
    shutil.copymode(state, arrays)
    manifest = {
        **KIND,
        "package_hint": "pyterrier_ppp",
        "format_version": FORMAT_VERSION,
        "predictor": type(subject).__name__,
        "contents": list(dict.fromkeys(writer.contents)),
        "files": {file.name: file.stat().st_size for file in (state, arrays)},
        "sha256": {file.name: file_digest(file) for file in (state, arrays)},
    }
    (folder / MANIFEST).write_text(json.dumps(manifest, indent=1))
    for file in (state, arrays, folder / MANIFEST):
        with file.open("r+b") as handle:
            os.fsync(handle.fileno())
    return [state.name, arrays.name, MANIFEST]


def save(subject: Saveable, path: str | os.PathLike[str], pretrained: bool = True) -> None:
    """New files get new names, and one rename of the manifest switches to them."""
    folder = Path(path).expanduser().resolve()
    occupant(folder)
    try:
        _clear_abandoned_drafts(folder)  # first, as they may be what has filled the disk
        with _draft(folder) as (draft, tag):
            (written := draft / "files").mkdir()
            names = _write(subject, written, tag, pretrained)
            with contextlib.suppress(OSError):  # another save may make the folder first
                if not folder.exists():
                    written.rename(folder)
            if written.exists():
                occupant(folder)
                for name in names:
                    (written / name).replace(folder / name)
        _clear_replaced_files(folder)
    except (OSError, SafetensorError) as error:
        raise OSError(f"Could not save to {folder}: {error}") from error
