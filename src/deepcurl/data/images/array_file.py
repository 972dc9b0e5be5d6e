"""Stream images into `images.npy` before the image count and the channel count are known."""

from typing import IO

import numpy as np
from numpy.lib import format as npy
from PIL import Image

HEADER_BYTES = 128
"""The header size of any 4-dimensional uint8 array: NumPy pads headers to a multiple of 64 bytes."""
BLOCK_BYTES = 1 << 22


class ImageArrayWriter:
    """Writes an (N, size, size, C) uint8 array to a readable, seekable `file`.

    C starts as `channels`, and becomes 3 at the first color image.
    """

    def __init__(self, file: IO[bytes], size: int, channels: int) -> None:
        self.file = file
        self.size = size
        self.channels = channels
        self.image_count = 0
        file.seek(HEADER_BYTES)

    def append_image(self, pixels: np.ndarray) -> None:
        """Append `pixels`: (size, size, 1) or (size, size, 3) uint8."""
        if pixels.shape[2] > self.channels:
            self._expand_to_rgb()
        if pixels.shape[2] < self.channels:
            pixels = pixels.repeat(3, axis=2)
        self.file.write(pixels.tobytes())
        self.image_count += 1

    def write_header(self) -> None:
        """Complete the file. Call it after the last image."""
        self.file.seek(0)
        shape = (self.image_count, self.size, self.size, self.channels)
        npy.write_array_header_1_0(self.file, {"descr": "|u1", "fortran_order": False, "shape": shape})

    def compute_channel_statistics(self) -> tuple[list[float], list[float]]:
        """Return the mean and standard deviation of each channel, for pixels scaled to [0, 1].

        The standard deviation is at least 1/255, because normalization divides by it.
        """
        self.file.seek(HEADER_BYTES)
        histograms = np.zeros((self.channels, 256))
        while block := self.file.read(BLOCK_BYTES * self.channels):
            strip = Image.frombytes("RGB" if self.channels == 3 else "L", (len(block) // self.channels, 1), block)
            histograms += np.reshape(strip.histogram(), histograms.shape)
        frequencies = histograms / np.maximum(histograms.sum(axis=1, keepdims=True), 1)
        intensities = np.arange(256) / 255
        mean = frequencies @ intensities
        std = np.sqrt((frequencies * (intensities - mean[:, None]) ** 2).sum(axis=1))
        return mean.tolist(), np.maximum(std, intensities[1]).tolist()

    def _expand_to_rgb(self) -> None:
        """Repeat each gray value three times, in place. Going backward avoids overwriting unread blocks."""
        byte_count = self.image_count * self.size**2
        for start in reversed(range(0, byte_count, BLOCK_BYTES)):
            self.file.seek(HEADER_BYTES + start)
            gray_values = np.frombuffer(self.file.read(min(BLOCK_BYTES, byte_count - start)), np.uint8)
            self.file.seek(HEADER_BYTES + 3 * start)
            self.file.write(gray_values.repeat(3).tobytes())
        self.file.seek(HEADER_BYTES + 3 * byte_count)
        self.channels = 3
