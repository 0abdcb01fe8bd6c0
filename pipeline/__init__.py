"""sameview: do two image crops show the same physical vehicle?"""

import importlib
import os
from typing import TYPE_CHECKING, Any

# Every process that runs our code, a cluster's workers included, passes here before it imports these.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

from pipeline.errors import SameviewError
from pipeline.execution.devices import cores, quota

# Idle threads sleep. Beside other work, spinning ones take the cores from those that they wait for.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ["OMP_WAIT_POLICY"] = "PASSIVE"
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")  # a moment first, or waking them slows small operations by 40%
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
if quota():  # torch and BLAS count the machine's cores, and not a container's share of them
    os.environ.setdefault("OMP_NUM_THREADS", str(cores()))

# The hub's client overflows on a wait of 2**31 ms, which is how some set-ups say "never give up".
for _wait in ("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"):
    if os.environ.get(_wait, "").isdecimal():
        os.environ[_wait] = str(min(int(os.environ[_wait]), 2**31 // 1000))

if TYPE_CHECKING:
    from pipeline.inference.search import Match
    from pipeline.inference.verifier import Verdict, Verifier
    from pipeline.reporting.study import Interval, Link, Study
    from pipeline.stages.reader import CacheReader, open_cache

__all__ = ["CacheReader", "Interval", "Link", "Match", "SameviewError", "Study", "Verdict", "Verifier", "open_cache"]

_EXPORTS = {
    "inference.search": ("Match",),
    "inference.verifier": ("Verdict", "Verifier"),
    "reporting.study": ("Interval", "Link", "Study"),
    "stages.reader": ("CacheReader", "open_cache"),
}


def __getattr__(name: str) -> Any:
    """Imports these on first use, so that `--help` does not wait for them."""
    for module, names in _EXPORTS.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    raise AttributeError(name)
