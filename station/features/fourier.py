"""The Fourier transform of eight real signals at once, one in each lane.

A library transform would work frame by frame and need the lanes taken apart and put together again.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from station.kernels import helper
from station.kernels.lanes import load, store

Floats = NDArray[np.float32]


class Transform(NamedTuple):
    """Tables for a real transform of size N, done as a complex one of size N/2."""

    slot: NDArray[np.intp]  # Where sample n goes in the work array: bit-reversed pairs of real and imaginary.
    cosine: Floats
    sine: Floats


def plan_transform(size: int) -> Transform:
    bits = size.bit_length() - 2
    pairs = np.array([int(f"{pair:0{bits}b}"[::-1], 2) for pair in range(size // 2)])
    angle = -2 * np.pi * np.arange(size // 2) / size
    slot = (2 * pairs[:, None] + [0, 1]).ravel()
    return Transform(slot, np.cos(angle).astype(np.float32), np.sin(angle).astype(np.float32))


@helper
def real_transform(plan: Transform, work: Floats, out: Floats, squared: bool) -> None:
    """Write |X_k|², or else the real part of X_k, for k from 0 to N/2. `work` holds the samples at their slots."""
    half = len(plan.cosine)
    span = 1
    while span < half:
        stride = half // span
        for block in range(0, half, 2 * span):
            for j in range(span):
                cosine, sine = plan.cosine[np.uintp(j * stride)], plan.sine[np.uintp(j * stride)]
                low, high = 2 * (block + j), 2 * (block + j + span)
                real, imaginary = load(work, high), load(work, high + 1)
                turned_real, turned_imaginary = real * cosine - imaginary * sine, real * sine + imaginary * cosine
                real, imaginary = load(work, low), load(work, low + 1)
                store(work, low, real + turned_real)
                store(work, low + 1, imaginary + turned_imaginary)
                store(work, high, real - turned_real)
                store(work, high + 1, imaginary - turned_imaginary)
        span *= 2

    for k in range(half // 2 + 1):
        mirror = 2 * (half - k) if k else 0
        a, b, c, d = load(work, 2 * k), load(work, 2 * k + 1), load(work, mirror), load(work, mirror + 1)
        even_real, even_imaginary = (a + c) * 0.5, (b - d) * 0.5
        cosine, sine = plan.cosine[k] * np.float32(0.5), plan.sine[k] * np.float32(0.5)
        odd_real, odd_imaginary = (b + d) * cosine - (c - a) * sine, (b + d) * sine + (c - a) * cosine
        low_real, high_real = even_real + odd_real, even_real - odd_real
        if squared:
            low_imaginary, high_imaginary = even_imaginary + odd_imaginary, even_imaginary - odd_imaginary
            low_real = low_real * low_real + low_imaginary * low_imaginary
            high_real = high_real * high_real + high_imaginary * high_imaginary
        store(out, k, low_real)
        store(out, half - k, high_real)
