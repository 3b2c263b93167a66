"""Compiled loops for CPUs, where torch needs many passes over memory for the same work."""

from contextlib import suppress
from typing import Any

import numba
import numpy as np


def _compiled(function: Any) -> Any:
    compiled = numba.njit(function, nogil=True, fastmath=True)
    with suppress(RuntimeError):  # Raised where no folder is writable, as in some containers.
        compiled.enable_caching()
    return compiled


@numba.njit(inline="always")
def _add_product(out: np.ndarray, a: np.ndarray, b: np.ndarray) -> None:
    for c in range(len(out)):
        out[c] += a[c] * b[c]


@_compiled
def convolve(h: np.ndarray, weight: np.ndarray, table: np.ndarray) -> np.ndarray:
    """Return ``Σ_k weight[k] · h[table[:, k]]``, in which an index of N adds nothing."""
    out = np.zeros_like(h)
    for tile in range(len(h)):
        for k in range(len(weight)):
            if table[tile, k] < len(h):
                _add_product(out[tile], weight[k], h[table[tile, k]])
    return out


@_compiled
def correlate(h: np.ndarray, gradient: np.ndarray, table: np.ndarray) -> np.ndarray:
    """Return the gradient of `convolve` with respect to its weight."""
    out = np.zeros((table.shape[1], h.shape[1]), h.dtype)
    for tile in range(len(h)):
        for k in range(len(out)):
            if table[tile, k] < len(h):
                _add_product(out[k], gradient[tile], h[table[tile, k]])
    return out


@_compiled
def negative_manhattan(q: np.ndarray, k: np.ndarray) -> np.ndarray:
    """Return (M, N) negative L1 distances, for (M, d) queries and (d, N) keys."""
    out = np.zeros((len(q), k.shape[1]), q.dtype)
    whole = len(k) // 4 * 4
    for j in range(len(q)):
        row = out[j]
        for d in range(0, whole, 4):  # Four at a time, to load and store the row less often.
            a, b, c, e = q[j, d], q[j, d + 1], q[j, d + 2], q[j, d + 3]
            ka, kb, kc, ke = k[d], k[d + 1], k[d + 2], k[d + 3]
            for i in range(len(row)):
                row[i] -= abs(a - ka[i]) + abs(b - kb[i]) + abs(c - kc[i]) + abs(e - ke[i])
        for d in range(whole, len(k)):
            row -= np.abs(q[j, d] - k[d])
    return out


@_compiled
def manhattan_gradients(
    q: np.ndarray, k: np.ndarray, gradient: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the gradients of `negative_manhattan` with respect to queries and keys."""
    to_q, to_k = np.zeros_like(q), np.zeros_like(k)
    zero = q.dtype.type(0)
    for j in range(len(q)):
        row = gradient[j]
        for d in range(len(k)):
            value, keys, sums, total = q[j, d], k[d], to_k[d], zero
            for i in range(len(row)):
                pull = (row[i] if value > keys[i] else zero) - (row[i] if value < keys[i] else zero)
                sums[i] += pull
                total += pull
            to_q[j, d] = -total
    return to_q, to_k
