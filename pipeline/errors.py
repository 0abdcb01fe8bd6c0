"""The failures that a user can mend, and the notices that go with a run."""

import logging
from collections.abc import Sequence

log = logging.getLogger("sameview")


class SameviewError(Exception):
    """A failure whose message says what to do. The command line prints it without a traceback."""


def listing(items: Sequence[str], most: int = 10) -> str:
    """The first few items, one to an indented line, and a count of the others."""
    rest = [f"... and {len(items) - most:,} more"] if len(items) > most else []
    return "".join(f"\n  {item}" for item in [*items[:most], *rest])
