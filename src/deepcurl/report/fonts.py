"""The fonts of the figures."""

import tempfile
from functools import cache
from pathlib import Path

from fontTools import subset
from matplotlib import font_manager

BASE_FONT = "DejaVu Sans"
LATIN_FONT = "DeepCurl Latin"
LATIN_CODE_POINTS = [*range(0x20, 0x100), *map(ord, "−–…")]
FALLBACK_FONTS = ("Noto Sans CJK JP", "Noto Sans", "Arial Unicode MS", "Hiragino Sans", "WenQuanYi Zen Hei")
FONT_NAME_IDS = (1, 4, 6, 16)  # the family, full, PostScript and typographic family names


def list_font_families() -> list[str]:
    """Return the installed font families in which to look for a character, in order."""
    _register_latin_font()
    installed_fonts = {font.name for font in font_manager.fontManager.ttflist}
    return [name for name in (LATIN_FONT, BASE_FONT, *FALLBACK_FONTS) if name in installed_fonts]


@cache
def _register_latin_font() -> tempfile.TemporaryDirectory[str]:
    """Register the Latin-1 subset of `BASE_FONT`, and return its directory, which the cache keeps until exit.

    Matplotlib parses a font's shaping tables for every string, and subsets all of its glyphs for every PDF. With this
    subset, text takes a third of the time.
    """
    options = subset.Options(hinting=False, legacy_kern=True)
    options.drop_tables += ["FFTM", "GDEF", "GPOS", "GSUB", "MATH"]
    subsetter = subset.Subsetter(options)
    subsetter.populate(unicodes=LATIN_CODE_POINTS)
    directory = tempfile.TemporaryDirectory(prefix="deepcurl-font-", ignore_cleanup_errors=True)
    path = Path(directory.name, "latin.ttf")
    with subset.load_font(str(font_manager.findfont(BASE_FONT)), options) as font:
        subsetter.subset(font)
        for record in font["name"].names:
            if record.nameID in FONT_NAME_IDS:
                record.string = LATIN_FONT.replace(" ", "") if record.nameID == 6 else LATIN_FONT
        font.save(path)
    font_manager.fontManager.addfont(path)
    return directory
