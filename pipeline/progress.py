"""The progress bar of every long step."""

import logging

from tqdm import tqdm

from pipeline.errors import log


def progress(name: str, total: int, unit: str, done: int = 0) -> tqdm:
    """A bar on standard error, with rate and time left. It appears after a second, where notices are shown."""
    quiet = total <= 2 or not log.isEnabledFor(logging.INFO)
    return tqdm(None, name, total, unit=unit, initial=done, delay=1, mininterval=1, smoothing=0.1, disable=quiet)
