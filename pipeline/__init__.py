"""sameview: do two image crops show the same physical vehicle?"""

import os
from typing import TYPE_CHECKING, Any

# Every process that runs our code, a cluster's workers included, passes here before it imports these.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

from pipeline.errors import SameviewError

if TYPE_CHECKING:
    from pipeline.inference.verifier import Match, Verdict, Verifier

__all__ = ["Match", "SameviewError", "Verdict", "Verifier"]


def __getattr__(name: str) -> Any:
    """Imports the Verifier on first use, so that `--help` does not wait for it."""
    if name not in __all__:
        raise AttributeError(name)
    from pipeline.inference import verifier

    return getattr(verifier, name)
