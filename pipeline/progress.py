"""The progress bar of every long step."""

from tqdm import tqdm


def progress(name: str, total: int, unit: str, done: int = 0) -> tqdm:
    """A bar on standard error, with rate and time left. It appears once the work has taken a second."""
    return tqdm(None, name, total, unit=unit, initial=done, delay=1, mininterval=1, smoothing=0.1, disable=total <= 2)
