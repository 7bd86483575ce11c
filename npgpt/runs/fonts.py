"""Fonts for users' words in plots. Matplotlib's own has no Chinese or Japanese, and would draw boxes."""

from functools import cache

DEFAULT = "DejaVu Sans"


def fonts_for(text: str) -> list[str] | None:
    """Families that have all its characters between them, or None if this machine has no such fonts."""
    families = [family_with(character) for character in text if not character.isascii()]
    return None if "" in families else list(dict.fromkeys([DEFAULT, *families]))


@cache
def family_with(character: str) -> str:
    from matplotlib.font_manager import fontManager, get_font

    upright = (
        font for font in fontManager.ttflist if font.style == "normal" and "Last Resort" not in font.name
    )
    fonts = sorted(upright, key=lambda font: (font.name != DEFAULT, font.weight != 400, font.name))
    return next((font.name for font in fonts if get_font(font.fname).get_char_index(ord(character))), "")
