import csv
import io
import json
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
from PIL import Image

from pipeline.commands import main
from pipeline.errors import log

ROOT = Path(__file__).parent.parent
REAL_WEIGHTS = ROOT / ".weights"
OPEN_SET = ROOT.parent / "shared" / "open-vehicles"


class Outcome(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def rows(self):
        return list(csv.DictReader(io.StringIO(self.out)))

    @property
    def json(self):
        return json.loads(self.out)


def run(*words, typed=""):
    """The command line, in this process. An exception that would print a traceback fails the test."""
    out, err, code = io.TextIOWrapper(io.BytesIO()), io.StringIO(), 0
    with (
        patch.object(sys, "argv", ["sameview", *map(str, words)]),
        patch.object(sys, "stdin", io.StringIO(typed)),
        patch.object(log, "handlers", []),
        patch.object(log, "propagate", True),
        redirect_stdout(out),
        redirect_stderr(err),
    ):
        try:
            main()
        except SystemExit as end:
            code = end.code if isinstance(end.code, int) else 1
            err.write(end.code if isinstance(end.code, str) else "")
    out.seek(0)
    return Outcome(code, out.read(), err.getvalue())


def ok(*words, typed=""):
    outcome = run(*words, typed=typed)
    assert outcome.code == 0, outcome.err
    return outcome


def refused(*words, typed=""):
    """The message of a command that must fail."""
    outcome = run(*words, typed=typed)
    assert outcome.code != 0, outcome.out
    return outcome.err


def imports_of(*words):
    """The top-level modules that a command has imported by the time it ends, in a new process."""
    code = (
        "import atexit, sys; atexit.register(lambda: print(*sys.modules)); from pipeline.commands import main; main()"
    )
    done = subprocess.run([sys.executable, "-c", code, *map(str, words)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return set(done.stdout.splitlines()[-1].split())


def picture(path, seed=None, size=(24, 20)):
    """Writes a small image that differs from every other path's."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(list(str(path).encode()) if seed is None else seed)
    Image.fromarray(rng.integers(0, 256, (size[1], size[0], 3), "u1")).save(path)
    return path


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)
