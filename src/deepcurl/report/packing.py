"""Encoding of columns as compressed base64 text, which `assets/unpack.js` decodes."""

import base64
import json
import math
import zlib
from typing import Any

import numpy as np

EXACT_EXTREME_COUNT = 50
"""Quantization keeps this many of the lowest and of the highest values exact."""
MIN_LEVEL_COUNT = 128


def _compress_bytes(content: bytes) -> str:
    return base64.b64encode(zlib.compress(content, 5)).decode()


def pack_strings(values: list[Any]) -> str:
    """Encode the `str` of each of `values` as a JSON array."""
    text = json.dumps([str(value) for value in values], ensure_ascii=False, separators=(",", ":"))
    return _compress_bytes(text.encode())


def pack_integers(values: np.ndarray) -> str:
    """Encode 32-bit `values` as four byte planes, least significant first, which compresses far better."""
    return _compress_bytes(values.astype(np.int64).astype("<u4").view(np.uint8).reshape(-1, 4).T.tobytes())


def _estimate_packed_bytes(example_count: int, level_count: int) -> float:
    bits_per_code = math.log2(level_count - 2 * EXACT_EXTREME_COUNT)
    if level_count > 255:  # the second byte plane never compresses to nothing
        bits_per_code += 1
    return 3 * level_count + example_count * bits_per_code / 8


def choose_level_count(example_count: int, max_bytes: float) -> int:
    """Return the most quantization levels, at least `MIN_LEVEL_COUNT`, that fit a column in about `max_bytes`."""
    level_count = MIN_LEVEL_COUNT
    while level_count < example_count:
        next_count = level_count + level_count // 10
        if _estimate_packed_bytes(example_count, next_count) > max_bytes:
            break
        level_count = next_count
    return level_count


def quantize_values(values: np.ndarray, max_level_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return at most `max_level_count` ascending levels, and each value's 1-based level index, or 0 for NaN.

    Quantization is monotonic. The extremes stay exact, and the bins are widest at the median.
    """
    is_present = ~np.isnan(values)
    sorted_values = np.sort(values[is_present])
    bin_starts = np.flatnonzero(sorted_values != np.concatenate([[np.nan], sorted_values[:-1]]))
    if len(bin_starts) > max_level_count:
        quantiles = (1 - np.cos(np.linspace(0, np.pi, max_level_count - 2 * EXACT_EXTREME_COUNT))) / 2
        inner_indices = EXACT_EXTREME_COUNT + (quantiles * (len(sorted_values) - 2 * EXACT_EXTREME_COUNT)).astype(int)
        lowest, highest = sorted_values[:EXACT_EXTREME_COUNT], sorted_values[-EXACT_EXTREME_COUNT:]
        edges = np.unique(np.concatenate([lowest, sorted_values[inner_indices], highest]))
        bin_starts = np.searchsorted(sorted_values, edges)
    median_indices = (bin_starts + np.append(bin_starts[1:], len(sorted_values)) - 1)[: len(bin_starts)] // 2
    codes = np.where(is_present, np.searchsorted(sorted_values[bin_starts], values, "right"), 0)
    return sorted_values[median_indices], codes


def pack_score(values: np.ndarray, max_level_count: int) -> dict[str, Any]:
    """Quantize and encode `values` (N,) as float32. `rounded` says whether quantization changed any of them."""
    values = values.astype(np.float32)
    levels, codes = quantize_values(values, max_level_count)
    is_rounded = bool((levels[codes[codes > 0] - 1] != values[codes > 0]).any())
    return {"levels": pack_integers(levels.view(np.uint32)), "codes": pack_integers(codes), "rounded": is_rounded}
