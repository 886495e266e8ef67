"""The manifest of a saved folder, which names the other files and vouches for them."""

import hashlib
import json
import re
from pathlib import Path
from typing import Any

from . import migrations

FORMAT_VERSION = len(migrations.STEPS) + 1
MANIFEST = "pt_meta.json"
KIND = {"type": "performance_predictor", "format": "ppp"}
#: The name of a data file. Its second part is the tag of the save that wrote it.
DATA_FILE = re.compile(r"(?:state|arrays)-([0-9a-f]+)\.(?:json|safetensors)")


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def read_manifest(folder: Path) -> dict[str, Any]:
    if not (folder / MANIFEST).is_file():
        raise FileNotFoundError(f"{folder} is not a saved predictor: there is no {MANIFEST} in it.")
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
    except ValueError as error:
        raise ValueError(f"{folder / MANIFEST} is damaged ({error}). Restore it from a copy.") from None
    if not isinstance(manifest, dict) or any(manifest.get(key) != value for key, value in KIND.items()):
        raise ValueError(f"{folder} is not a saved predictor: its {MANIFEST} describes something else.")
    if not isinstance(manifest.get("format_version"), int) or not isinstance(manifest.get("files"), dict):
        raise ValueError(f"{folder / MANIFEST} is damaged: it lacks its version or its files. Restore it from a copy.")
    if manifest["format_version"] > FORMAT_VERSION:
        raise ValueError(
            f"{folder} has format version {manifest['format_version']}, and this release reads up to version "
            f"{FORMAT_VERSION}. Upgrade pyterrier_ppp."
        )
    if not all(map(DATA_FILE.fullmatch, manifest["files"])):
        raise ValueError(f"{folder / MANIFEST} is damaged: it lists files that no predictor has.")
    return manifest


def verify(folder: Path, manifest: dict[str, Any]) -> None:
    """Refuse a file that is missing or has changed. Formats before version 3 recorded sizes, but no digests."""
    for name, size in manifest["files"].items():
        if not (folder / name).is_file():
            raise FileNotFoundError(f"{folder / name} is missing. Restore the folder from a copy.")
        if (found := (folder / name).stat().st_size) != size:
            raise ValueError(f"{folder / name} is damaged or truncated: it has {found:,} bytes of {size:,}.")
        if "sha256" in manifest and file_digest(folder / name) != manifest["sha256"].get(name):
            raise ValueError(f"{folder / name} is damaged: its digest has changed. Restore the folder from a copy.")
