"""Estimate noise, and distinguish it from texture."""

import numpy as np
from numpy import fft

from deepcurl.issues.quality.reductions import compute_quantiles, sum_tiles

TILE_SIZE = 4
MIN_TILE_COUNT = 16
SMOOTH_QUANTILE = 0.15  # of the tiles: noise covers the whole image, whereas texture leaves some tiles smooth
MIN_UNIFORMITY = 0.45  # the ratio of the smooth to the rough tiles' response, which is about 0.55 for white noise
MIN_FLATNESS = 0.5  # the ratio of the median to the mean power, which is ln 2 for white noise
MAX_SPECTRUM_SIZE = 64
REFERENCE_SIZE = 160
SIZE_EXPONENT = 0.75


def _compute_flatness(responses: np.ndarray) -> np.ndarray:
    """Return the ratio (N,) of the median to the mean power at high frequencies, in the center of `responses`."""
    size = min(responses.shape[1], MAX_SPECTRUM_SIZE)
    start = (responses.shape[1] - size) // 2
    spectra = fft.rfft2(responses[:, start : start + size, start : start + size].astype(np.float32))
    gains = np.outer(np.sin(np.pi * fft.fftfreq(size)), np.sin(np.pi * fft.rfftfreq(size))) ** 4  # of the filter
    is_high = gains > 0.05
    power = np.square(np.abs(spectra[:, is_high])) / gains[is_high]
    return np.asarray(np.median(power, 1) / (power.mean(1) + 1e-6))


def estimate_noise(channel: np.ndarray, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the noise (N,) of `channel` (N, S, S) in `mask`: its standard deviation, and the part that is no texture.

    The filter is that of Immerkær (1996): its mean absolute response to white noise is 6 sqrt(2 / pi) deviations. The
    second result is lowered where the response is uneven, periodic, or from content smaller than `REFERENCE_SIZE`.
    """
    inner_mask = mask[:, 1:-1, 1:-1]
    responses = np.diff(np.diff(channel.astype(np.int16), 2, axis=1), 2, axis=2) * inner_mask
    tile_sums = sum_tiles(np.abs(responses), TILE_SIZE).astype(np.int32)
    tile_mask = sum_tiles(inner_mask, TILE_SIZE) == TILE_SIZE**2
    smooth_sums, rough_sums = compute_quantiles(tile_sums, tile_mask, (SMOOTH_QUANTILE, 1 - SMOOTH_QUANTILE))
    deviations = smooth_sums / (TILE_SIZE**2 * 6 * np.sqrt(2 / np.pi)) * (tile_mask.sum((1, 2)) >= MIN_TILE_COUNT)
    uniformity = np.minimum(smooth_sums / (rough_sums + 1) / MIN_UNIFORMITY, 1)
    flatness = np.minimum(_compute_flatness(responses) / MIN_FLATNESS, 1)
    relative_size = np.sqrt(mask.sum((1, 2))) / REFERENCE_SIZE
    return deviations, deviations * uniformity * flatness * relative_size**SIZE_EXPONENT
