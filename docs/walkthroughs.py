"""Runs the walk-throughs, and writes their output and pictures into the manual.

It takes the data folder, and perhaps another folder to write in.
"""

import contextlib
import io
import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

DOCS = Path(__file__).resolve().parent
PAGES = ("researcher", "engineer")


def run(name, data):
    """A page with its present output. It runs in the current folder, and leaves its picture there."""
    Path("beir/nfcorpus").mkdir(parents=True, exist_ok=True)
    shutil.copyfile(data / "nfcorpus" / "source.zip", "beir/nfcorpus/source.zip")
    shutil.copyfile(data / "rag" / "realtimeqa.jsonl.gz", "realtimeqa.jsonl.gz")
    os.environ["IR_DATASETS_HOME"], names = os.getcwd(), {}

    def with_output(block):
        with contextlib.redirect_stdout(io.StringIO()) as output:
            exec(compile(block[2], name, "exec"), names)
        return block[1] + (f"\n\n```text\n{output.getvalue()}```" if block[3] else "")

    page = (DOCS / f"{name}.md").read_text()
    return re.sub(r"(```python\n(.*?)```)(\n\n```text\n.*?```)?", with_output, page, flags=re.DOTALL)


if __name__ == "__main__":
    folder, manual = Path(sys.argv[1]).resolve(), Path(sys.argv[2] if len(sys.argv) > 2 else DOCS).resolve()
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        (manual / "pictures").mkdir(exist_ok=True)
        for page in PAGES:
            (manual / f"{page}.md").write_text(run(page, folder))
            shutil.copyfile(f"{page}.png", manual / "pictures" / f"{page}.png")
