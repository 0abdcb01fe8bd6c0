"""Every image of one list against every image of another, patch by patch: compiled on a CPU, and in torch on a GPU."""

import math
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import numpy as np

from pipeline.execution.compiled import export, kept_graph
from pipeline.execution.devices import cores, enough_memory
from pipeline.networks.sessions import cpu_session

Patches = tuple[np.ndarray, np.ndarray]  # float32 unit vectors (n, P, D), and weights (n, P) that sum to 1

PATCHES = 128  # the most that an image should have
CPU_BLOCK, GPU_BLOCK = 2**19, 2**26  # cosines at once. On a CPU, they then stay in its cache


def _blocks(a: Patches, b: Patches, cosines_at_once: int) -> list[tuple[slice, slice]]:
    """Rows and columns, as near to square as the lists allow."""
    (rows, patches, _), columns = a[0].shape, len(b[0])
    pairs = max(1, cosines_at_once // patches**2)
    width = min(columns, math.isqrt(pairs))
    height = pairs // width
    return [
        (slice(i, i + height), slice(j, j + width)) for i in range(0, rows, height) for j in range(0, columns, width)
    ]


def _export() -> bytes:
    from pipeline.networks.similarity import BestMatches

    example = [np.zeros(shape, "f4") for count in (2, 3) for shape in ((count, 4, 5), (count, 4))]
    return export(BestMatches(), example, any_shape=True)


@cache
def _session() -> Any:
    """ONNX Runtime takes half of numpy's time, and all of a block's outside the GIL."""
    return cpu_session(kept_graph("best_matches", _export), threads=1)


def on_cpu(a: Patches, b: Patches, out: np.ndarray) -> None:
    """A block to a core."""
    if len(a[0]) < len(b[0]):  # ONNX Runtime takes three times as long over a single row
        a, b, out = b, a, out.T
    blocks, threads, session = _blocks(a, b, CPU_BLOCK), cores(), _session()
    names = [given.name for given in session.get_inputs()]

    def share(first: int) -> None:
        for rows, columns in blocks[first::threads]:
            inputs = a[0][rows], a[1][rows], b[0][columns], b[1][columns]
            out[rows, columns] = session.run(None, dict(zip(names, inputs)))[0]

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(share, range(threads)))


def on_torch(a: Patches, b: Patches, out: np.ndarray, device: str) -> None:
    import torch

    from pipeline.networks.similarity import BestMatches

    best_matches = BestMatches()
    with enough_memory(device, "the shortlist"):
        vectors0, weights0, vectors1, weights1 = (torch.tensor(array, device=device) for array in (*a, *b))
        found = torch.empty(out.shape, device=device)
        for rows, columns in _blocks(a, b, GPU_BLOCK):
            found[rows, columns] = best_matches(vectors0[rows], weights0[rows], vectors1[columns], weights1[columns])
        out[...] = found.cpu().numpy()
