"""Adds the generated pages to the site: the README, the changelog, and a reference of every public name."""

import importlib
import inspect
import re
from pathlib import Path

import griffe
from mkdocs.structure.files import File

import pyterrier_ppp as ppp

ROOT = Path(__file__).parents[1]


def _reference():
    names = [name for name in ppp.__all__ if callable(getattr(ppp, name))]
    entries = (f"::: {getattr(ppp, name).__module__}.{name}\n" for name in sorted(names, key=str.lower))
    return "# API reference\n\nEvery name here is an attribute of `pyterrier_ppp`.\n\n" + "\n".join(entries)


def on_files(files, config):
    readme = (ROOT / "README.md").read_text().replace("](docs/", "](").replace("CHANGELOG.md", "changelog.md")
    pages = {
        "index.md": re.sub(r"\[(examples/)\]\(examples\)", r"`\1`", readme),
        "changelog.md": (ROOT / "CHANGELOG.md").read_text().replace("](docs/", "]("),
        "api.md": _reference(),
    }
    for name, content in pages.items():
        files.append(File.generated(config, name, content=content))
    return files


class InheritedArguments(griffe.Extension):
    """A class's docstring gains its inherited arguments on import, which reading the source would not show."""

    def on_class(self, *, cls, **_):
        if cls.docstring and cls.parent.is_module:
            imported = getattr(importlib.import_module(cls.parent.path), cls.name)
            cls.docstring.value = inspect.cleandoc(imported.__doc__)
