"""Decoding of image files and arrays to square uint8 images."""

import io
import struct
import zlib

import numpy as np
import pytest
from helpers.dataset_workspace import encode_image, generate_noise
from PIL import Image, ImageOps

from deepcurl.data.images.decoding import ImageDecoder


def decode_images(raw_images, size, **options):
    return [getattr(result, "pixels", result) for result in ImageDecoder(lambda: raw_images, size, 2, **options)]


def decode_image(raw_image, size, **options):
    return decode_images([raw_image], size, **options)[0]


def build_palette_image():
    image = Image.new("P", (4, 4), 1)
    image.putpalette([0, 0, 0, 10, 20, 30])
    return image


@pytest.mark.parametrize(
    ("image", "image_format", "options", "expected_pixel"),
    [
        (Image.new("1", (4, 4), 1), "PNG", {}, [255]),
        (Image.new("RGB", (4, 4), (9, 9, 9)), "BMP", {}, [9]),
        (build_palette_image(), "GIF", {}, [10, 20, 30]),
        (build_palette_image(), "PNG", {"transparency": 1}, [255]),
        (Image.new("RGBA", (4, 4), (255, 0, 0, 51)), "PNG", {}, [255, 204, 204]),
        (Image.new("LA", (4, 4), (0, 51)), "PNG", {}, [204]),
        (Image.new("CMYK", (4, 4), (255, 0, 0, 0)), "JPEG", {"quality": 100}, [0, 255, 255]),
        (Image.new("I;16", (4, 4), 200 * 257), "PNG", {}, [200]),
        (Image.new("F", (4, 4), 0.2), "TIFF", {}, [51]),
        (Image.new("RGB", (4, 4), (1, 2, 3)), "WEBP", {"lossless": True}, [1, 2, 3]),
    ],
)
def test_every_mode_becomes_uint8_on_a_white_background(image, image_format, options, expected_pixel):
    assert (
        decode_image(encode_image(image, image_format, **options), 2, grayscale=False).tolist()
        == [[expected_pixel] * 2] * 2
    )


def test_exif_rotation_is_applied():
    exif = Image.Exif()
    exif[0x0112] = 6  # rotate by 90° clockwise for display
    stored = np.array([[1, 2], [3, 4]], dtype=np.uint8)
    assert decode_image(encode_image(stored, exif=exif), 2, grayscale=False)[..., 0].tolist() == [[3, 1], [4, 2]]


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("image_format", ["PNG", "TIFF"])
def test_every_exif_orientation_matches_pillow(orientation, image_format):
    exif = Image.Exif()
    exif[0x0112] = orientation
    stored = generate_noise(1)[0]
    expected = ImageOps.exif_transpose(Image.open(io.BytesIO(encode_image(stored, exif=exif))))
    assert np.array_equal(decode_image(encode_image(stored, image_format, exif=exif), 4), expected)


@pytest.mark.parametrize(
    "exif",
    [
        b"Exif\0\0invalid",
        # A valid orientation tag, and a resolution stored as a string, which Pillow cannot serialize.
        b"Exif\0\0II*\0" + struct.pack("<IH HHIHH HHI4s I", 8, 2, 0x0112, 3, 1, 6, 0, 0x011A, 2, 4, b"abc\0", 0),
    ],
)
@pytest.mark.parametrize("image_format", ["PNG", "JPEG", "WEBP"])
def test_malformed_exif_does_not_fail_decoding(exif, image_format):
    assert decode_image(encode_image(Image.new("L", (8, 8), 90), image_format, exif=exif), 2).mean() == pytest.approx(
        90, abs=2
    )


def test_heic_is_decoded():
    pixels = decode_image(encode_image(Image.new("RGB", (64, 48), (200, 30, 90)), "HEIF"), 2)
    assert pixels[0, 0].tolist() == pytest.approx([200, 30, 90], abs=4)


def test_wide_image_is_resized_whole_unless_crop_is_set():
    wide = np.array([[200, 0, 0, 0, 0, 0]] * 2, dtype=np.uint8)[..., None]
    assert decode_image(wide, 6)[..., 0].tolist() == [[200, 0, 0, 0, 0, 0]] * 6
    assert not decode_image(wide, 2, crop=True).any()


@pytest.mark.parametrize(("foreground", "background"), [(255, 128), (0, 255)])
def test_transparent_background_contrasts_with_the_foreground(foreground, background):
    icon = np.full((2, 2, 4), foreground, np.uint8)
    icon[..., 3] = [[255, 0], [0, 0]]
    assert decode_image(encode_image(icon), 2)[..., 0].tolist() == [[foreground, background], [background, background]]


def encode_48_bit_png(values):
    def encode_chunk(chunk_type, content):
        return (
            struct.pack(">I", len(content)) + chunk_type + content + struct.pack(">I", zlib.crc32(chunk_type + content))
        )

    header = struct.pack(">IIBBBBB", values.shape[1], values.shape[0], 16, 2, 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in values))
    return (
        b"\x89PNG\r\n\x1a\n" + encode_chunk(b"IHDR", header) + encode_chunk(b"IDAT", rows) + encode_chunk(b"IEND", b"")
    )


@pytest.mark.parametrize("bit_depth", [10, 12, 16])
@pytest.mark.parametrize("image_format", ["PNG", "PPM", "TIFF", "float TIFF", "color PNG", "color PPM", "array"])
def test_high_bit_depth_images_share_one_scale_and_round_trip(bit_depth, image_format):
    originals = generate_noise(4, (4, 4, 3 if "color" in image_format else 1))
    originals[0] //= 20  # on its own, this image would suggest a lower bit depth
    high_depth_images = np.rint(originals * ((2**bit_depth - 1) / 255)).astype(np.uint16)
    encode = {
        "float TIFF": lambda image: encode_image(image[..., 0].astype(np.float32), "TIFF"),
        "color PNG": encode_48_bit_png,
        "color PPM": lambda image: b"P6 4 4 65535\n" + image.astype(">u2").tobytes(),
        "array": lambda image: image,
    }.get(image_format, lambda image: encode_image(image[..., 0], image_format))
    assert np.array_equal(decode_images(list(map(encode, high_depth_images)), 4), originals)


@pytest.mark.parametrize(
    ("images", "expected"),
    [
        ([[-1000, 0], [1000, 1550]], [[0, 100], [200, 255]]),  # Hounsfield units
        ([[7000, 7100], [7200, 7255]], [[0, 100], [200, 255]]),  # a thermal camera's offset
        ([[0, 4095]] * 8 + [[0, 65535]], [[0, 255]] * 9),  # one image of another depth
        ([[0.0, np.nan], [0.2, 1.0]], [[0, 0], [51, 255]]),
    ],
)
def test_unusual_value_range_is_stretched_to_uint8(images, expected):
    results = decode_images([np.array([row, row])[..., None] for row in images], 2)
    assert [pixels[0, :, 0].tolist() for pixels in results] == expected


def test_large_jpeg_is_scaled_as_a_whole():
    halves = np.zeros((800, 1200), dtype=np.uint8)
    halves[400:] = 200
    column = decode_image(encode_image(halves, "JPEG"), 10, grayscale=False)[:, 0, 0]
    assert column[[0, 2, 7, 9]].tolist() == [0, 0, 200, 200]


@pytest.mark.parametrize("side", [9_000, 10_000, 60_000])
def test_image_above_the_pixel_limit_is_rejected_from_its_header(side):
    small = encode_image(Image.new("L", (1, 1)))
    header = b"IHDR" + struct.pack(">II", side, side) + small[24:29]
    huge = small[:12] + header + struct.pack(">I", zlib.crc32(header)) + small[33:]
    assert decode_images([huge], 4) == ["larger than the limit of 80,000,000 pixels"]


def test_decoding_preserves_order_with_bounded_read_ahead():
    source = (np.full((1, 1, 1), row % 256, dtype=np.uint8) for row in range(2000))
    results = iter(ImageDecoder(lambda: source, 1, 2))
    assert [next(results).pixels.item() for _ in range(256)] == list(range(256))
    assert len(list(source)) > 1400
    results.close()
