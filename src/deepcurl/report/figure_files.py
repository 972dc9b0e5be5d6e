"""Encode figures as PNG and PDF files whose signature distinguishes them from a user's files."""

import io
from collections.abc import Buffer
from pathlib import Path

from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image, PngImagePlugin

from deepcurl.paths import SIGNATURE
from deepcurl.utils.files import has_signature, is_truncated_before_signature

PDF_RASTER_DPI = 300


class _SignedPdfBuffer(io.BytesIO):
    """Inserts `signature` as a comment after the PDF's header, since the metadata is at the end of the file.

    Matplotlib takes the offsets of the cross-reference table from `tell`, so they include the comment.
    """

    def __init__(self, signature: str) -> None:
        super().__init__()
        self._pending_comment = f"% {signature}\n".encode()

    def write(self, content: Buffer, /) -> int:
        size = super().write(content)
        if self._pending_comment and self.getvalue().count(b"\n") == 2:  # the version, and the marker of binary content
            super().write(self._pending_comment)
            self._pending_comment = b""
        return size


def _get_signature(path: Path) -> str:
    return f"{SIGNATURE} as {path.name}"


def is_generated_figure(path: Path) -> bool:
    """Whether DeepCurl wrote `path`. The signature includes the file name, so a renamed copy is the user's."""
    return path.is_file() and (has_signature(path, _get_signature(path)) or is_truncated_before_signature(path))


def encode_png(figure: Figure, path: Path) -> bytes:
    """Render `figure` as a PNG whose metadata has the signature for `path`."""
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    image = Image.frombuffer("RGBA", canvas.get_width_height(), bytes(canvas.buffer_rgba())).convert("RGB")
    metadata = PngImagePlugin.PngInfo()
    metadata.add_text("Software", _get_signature(path))
    buffer = io.BytesIO()
    image.save(buffer, "PNG", pnginfo=metadata, dpi=(figure.dpi, figure.dpi), compress_level=2)
    return buffer.getvalue()


def encode_pdf(figure: Figure, path: Path) -> bytes:
    """Render `figure` as a PDF with the signature for `path`. It has no date, so equal figures give equal bytes."""
    buffer = _SignedPdfBuffer(_get_signature(path))
    figure.savefig(buffer, format="pdf", dpi=PDF_RASTER_DPI, metadata={"CreationDate": None})
    return buffer.getvalue()
