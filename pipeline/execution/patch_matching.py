"""Every image of one list against every image of another, patch by patch: in numpy on a CPU, and in torch on a GPU."""

import math
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import numpy as np

from pipeline.execution.devices import cores, enough_memory

Patches = tuple[np.ndarray, np.ndarray]  # unit vectors (n, P, D), and weights (n, P) that sum to 1

PATCHES = 128  # the most that an image should have
CPU_BLOCK, GPU_BLOCK = 2**18, 2**26  # cosines at once. On a CPU, they then stay in its cache


def best_matches(xp: Any, a: Any, a_weights: Any, b: Any, b_weights: Any) -> Any:
    """(n, m): the weighted mean of each patch's best cosine in the other image, both ways.

    `xp` is numpy or torch. `a` is (n, P, D) and `b` is (m, P, D), with weights (n, P) and (m, P).
    """
    (n, patches, width), m = a.shape, len(b)
    cosines = (a.reshape(-1, width) @ b.reshape(-1, width).T).reshape(n, patches, m, patches)
    from_a = (xp.amax(cosines, 3) * a_weights[..., None]).sum(1)
    from_b = (xp.amax(cosines, 1) * b_weights).sum(2)
    return (from_a + from_b) / 2


def _blocks(a: Patches, b: Patches, cosines_at_once: int) -> list[tuple[slice, slice]]:
    """Rows and columns, as near to square as the lists allow."""
    (rows, patches, _), columns = a[0].shape, len(b[0])
    pairs = max(1, cosines_at_once // patches**2)
    height = min(rows, math.isqrt(pairs))
    width = pairs // height
    return [
        (slice(i, i + height), slice(j, j + width)) for i in range(0, rows, height) for j in range(0, columns, width)
    ]


@cache
def _thread_pools() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()  # which takes milliseconds to find the libraries


def on_cpu(a: Patches, b: Patches, out: np.ndarray) -> None:
    """A block to a core. The maxima cost as much as the products, and BLAS's own threads would not share them."""
    blocks, threads = _blocks(a, b, CPU_BLOCK), cores()

    def share(first: int) -> None:
        for rows, columns in blocks[first::threads]:
            out[rows, columns] = best_matches(np, a[0][rows], a[1][rows], b[0][columns], b[1][columns])

    with _thread_pools().limit(limits=1, user_api="blas"), ThreadPoolExecutor(threads) as pool:
        list(pool.map(share, range(threads)))


def on_torch(a: Patches, b: Patches, out: np.ndarray, device: str) -> None:
    import torch

    with enough_memory(device, "the shortlist"):
        vectors0, weights0, vectors1, weights1 = (torch.tensor(array, device=device) for array in (*a, *b))
        found = torch.empty(out.shape, device=device)
        for rows, columns in _blocks(a, b, GPU_BLOCK):
            found[rows, columns] = best_matches(
                torch, vectors0[rows], weights0[rows], vectors1[columns], weights1[columns]
            )
        out[...] = found.cpu().numpy()
