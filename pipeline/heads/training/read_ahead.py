"""Loading batches on other threads while the network trains."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import Self


class ReadAhead[Loaded]:
    """Yields what each of `loads` returns, in order, and keeps two for each thread under way."""

    def __init__(self, loads: Iterator[Callable[[], Loaded]], threads: int) -> None:
        self._pool, self._depth = ThreadPoolExecutor(threads), 2 * threads
        self._submitted = map(self._pool.submit, loads)
        self._started, self._waited = time.perf_counter(), 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._pool.shutdown(cancel_futures=True)

    def __iter__(self) -> Iterator[Loaded]:
        asked = time.perf_counter()
        under_way = deque(islice(self._submitted, self._depth))
        while under_way:
            loaded = under_way.popleft().result()
            under_way.extend(islice(self._submitted, 1))
            self._waited += time.perf_counter() - asked
            yield loaded
            asked = time.perf_counter()

    @property
    def waiting(self) -> float:
        """The share of the time so far that the caller spent waiting."""
        return self._waited / (time.perf_counter() - self._started)
