"""Measure blur as the loss of fine detail relative to coarse detail, which is independent of contrast."""

from functools import cache

import numpy as np
from numpy import fft

from deepcurl.issues.quality.reductions import sum_tiles

DIRECTION_COUNT = 12
COARSE_STEP = 4  # pixels
COARSE_PADDING = 3 + COARSE_STEP  # the radius of the smoothing and of the second difference
COMPRESSION_CURVATURE = 0.7  # the mean squared second difference that rounding and JPEG blocks add to a smooth image
BANDING_CURVATURE = 5.0  # the same after downsampling, for the banding of a JPEG of very low quality
EDGE_WEIGHT = 0.03  # a small sharp subject has a strong edge, but adds little to the mean curvature
MIN_COARSE_CURVATURE = 4.0  # added to the denominator, so that an image with no detail at either scale is blurry
MAX_SUBTRACTED_NOISE = 3.0  # gray levels; more may be a texture
NOISE_BIAS = 1.35  # the mean deviation of noise relative to that of its smoothest tiles
DOWNSAMPLED_SIZE = 40
MAX_CEPSTRUM_SIZE = 80
MIN_MOTION_LENGTH = 3.5  # samples of the cepstrum
SPECTRUM_FLOOR = 0.02  # of the mean power; it limits the effect of noise on the logarithm
CEPSTRUM_WEIGHT = 5.0


def _smooth_images(gray: np.ndarray, step: int) -> np.ndarray:
    """Apply the kernel (1, 2, 1) / 4, with taps `step` apart, along both axes. Each side loses `step` pixels."""
    gray = gray[:, 2 * step :] + gray[:, : -2 * step] + 2 * gray[:, step:-step]
    return np.asarray((gray[..., 2 * step :] + gray[..., : -2 * step] + 2 * gray[..., step:-step]) / 16)


def _compute_hessians(gray: np.ndarray, step: int, mask: np.ndarray) -> np.ndarray:
    """Return the second differences xx, xy and yy (N, 3, H, W) at `step`, or 0 outside `mask` (N, H, W).

    `gray` has `step` more pixels than `mask` on each side.
    """
    before, center, after = slice(None, -2 * step), slice(step, -step), slice(2 * step, None)
    doubled_center, vertical_difference = 2 * gray[:, center, center], gray[:, after] - gray[:, before]
    horizontal = gray[:, center, before] + gray[:, center, after] - doubled_center
    mixed = (vertical_difference[..., after] - vertical_difference[..., before]) / 4
    vertical = gray[:, before, center] + gray[:, after, center] - doubled_center
    hessians = np.stack([horizontal, mixed, vertical], 1)
    hessians *= mask[:, None].astype(np.float32)
    return hessians


def _compute_directional_curvature(hessians: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return the mean squared second difference (N, DIRECTION_COUNT) in `mask`, along each direction."""
    angles = np.arange(DIRECTION_COUNT) * np.pi / DIRECTION_COUNT
    weights = np.stack([np.cos(angles) ** 2, np.sin(2 * angles), np.sin(angles) ** 2])
    vectors = hessians.reshape(len(hessians), 3, -1)
    moments = np.vecdot(vectors[:, :, None], vectors[:, None]) / np.maximum(mask.sum((1, 2)), 1)[:, None, None]
    return np.asarray((moments @ weights * weights).sum(1))


@cache
def _list_lags_by_direction(size: int) -> list[np.ndarray]:
    """Return, for each direction, the flat indices of a cepstrum (size, size) that a motion's length may have."""
    lags = fft.fftfreq(size, 1 / size)
    lengths, angles = np.hypot(lags[:, None], lags), np.arctan2(lags[:, None], lags)
    directions = np.round(angles / np.pi * DIRECTION_COUNT) % DIRECTION_COUNT
    is_possible = (lengths > MIN_MOTION_LENGTH) & (lengths < 0.45 * size)
    return [np.flatnonzero(is_possible & (directions == direction)) for direction in range(DIRECTION_COUNT)]


def _compute_cepstral_minima(laplacians: np.ndarray) -> np.ndarray:
    """Return the minimum (N, DIRECTION_COUNT) of the cepstrum along each direction.

    Linear motion puts evenly spaced zeros into the spectrum, and thus a negative peak into the cepstrum, at the
    motion's vector. This distinguishes it from stripes, which also lack detail along one direction.
    """
    half_size = min(laplacians.shape[1], MAX_CEPSTRUM_SIZE) // 2
    spectra = fft.rfft2(laplacians)[:, np.r_[:half_size, -half_size:0], : half_size + 1]
    power = np.square(np.abs(spectra))
    cepstra = fft.irfft2(np.log(power + SPECTRUM_FLOOR * power.mean((1, 2), keepdims=True) + 1e-3))
    cepstra = cepstra.reshape(len(cepstra), -1)
    return np.stack([cepstra[:, lags].min(1, initial=0) for lags in _list_lags_by_direction(2 * half_size)], 1)


def _compute_curvatures(gray: np.ndarray, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the fine and the coarse curvature (N, DIRECTION_COUNT) of `gray` (N, S, S), and its Laplacian."""
    padded = np.pad(gray, ((0, 0), (COARSE_PADDING,) * 2, (COARSE_PADDING,) * 2), "edge").astype(np.float32)
    inner = slice(COARSE_PADDING - 1, 1 - COARSE_PADDING)
    fine_hessians = _compute_hessians(padded[:, inner, inner], 1, mask)
    coarse_mask = mask[:, ::2, ::2]
    smoothed = _smooth_images(_smooth_images(padded, 1)[:, ::2, ::2], 1)
    coarse_hessians = _compute_hessians(smoothed, COARSE_STEP // 2, coarse_mask)
    fine = np.maximum(_compute_directional_curvature(fine_hessians, mask), 0)
    coarse = _compute_directional_curvature(coarse_hessians, coarse_mask) + MIN_COARSE_CURVATURE
    return fine, coarse, fine_hessians[:, 0] + fine_hessians[:, 2]


def _compute_downsampled_metrics(gray: np.ndarray, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the sharpness and the highest absolute Laplacian (N,) after downsampling.

    Downsampling averages out most of the noise and JPEG blocks, which are all the fine detail under heavy blur.
    """
    factor = max(2, round(gray.shape[1] / DOWNSAMPLED_SIZE))
    tile_mask = sum_tiles(mask, factor) == factor**2
    fine, coarse, laplacians = _compute_curvatures(sum_tiles(gray, factor) / factor**2, tile_mask)
    edge_strength = np.abs(laplacians).max((1, 2))
    detail = np.maximum(fine.mean(1) - BANDING_CURVATURE, 0) + np.square(EDGE_WEIGHT * edge_strength)
    return np.sqrt(detail / coarse.mean(1)), edge_strength


def compute_sharpness(gray: np.ndarray, mask: np.ndarray, noise: np.ndarray) -> list[np.ndarray]:
    """Return the last four of `METRIC_NAMES`, each (N,), of `gray` (N, S, S) in `mask`.

    `noise` (N,) is the standard deviation of each image's noise, which must not count as detail.
    """
    fine, coarse, laplacians = _compute_curvatures(gray, mask)
    # The second difference of white noise has 6 times its variance along an axis, and 4.6 times on average.
    noise_curvature = COMPRESSION_CURVATURE + 4.6 * np.square(np.minimum(NOISE_BIAS * noise, MAX_SUBTRACTED_NOISE))
    overall = np.sqrt(np.maximum(fine.mean(1) - noise_curvature, 0) / coarse.mean(1))
    directional = np.sqrt(fine / np.sqrt(coarse * coarse.mean(1, keepdims=True)))
    directional *= np.exp(CEPSTRUM_WEIGHT * _compute_cepstral_minima(laplacians))
    return [overall, directional.min(1), *_compute_downsampled_metrics(gray, mask)]
