"""Running code in other processes."""

import json
import subprocess
import sys
from pathlib import Path

TESTS = Path(__file__).parent


def python(code, *arguments, launcher=()):
    prelude = f"import os, sys; sys.path.append({str(TESTS)!r}); import pyterrier_ppp as ppp\n"
    command = [*launcher, sys.executable, "-c", prelude + code, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300)


def in_two_processes(code, folder):
    """What each process wrote to the file named for its rank."""
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    done = python(
        code, folder, launcher=[*launcher, "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1", "--no-python"]
    )
    assert done.returncode == 0, done.stderr
    return [json.loads((folder / rank).read_text()) for rank in "01"]
