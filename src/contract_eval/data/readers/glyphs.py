"""Plain text for visual notation: symbol fonts, checkboxes, superscripts and subscripts."""

import re
from functools import lru_cache

CHECKED_BOX = "☒"
UNCHECKED_BOX = "☐"
REDACTED = "[redacted]"
ILLEGIBLE = "[illegible]"
IMAGE_PLACEHOLDER = "[image]"
CHECKBOX_GLYPHS = frozenset("☐☑☒✓✔✗✘□❏❑○◉")  # boxes, check marks and radio buttons

# A symbol font's 8-bit codes are stored in the Unicode Private Use Area, at this offset.
_PRIVATE_USE_OFFSET = 0xF000
_PRIVATE_USE_CHARACTER = re.compile("[\uf020-\uf0ff]")
# An English, French or Spanish ordinal suffix, or a trademark or service mark sign.
_CONVENTIONAL_SUPERSCRIPT = re.compile(r"\s*(st|nd|rd|th|er|re|e|ème|o|tm|sm)\W*", re.IGNORECASE)
# The `ABCDEF+` prefix of a PDF font subset, separators, and the `Zapf` of ZapfDingbats.
_IGNORED_IN_FONT_NAME = re.compile(r"^[a-z]{6}\+|[ -]|zapf")


def _map_codes(first_code: int, glyphs: str) -> dict[int, str]:
    return dict(enumerate(glyphs, first_code))


# Font name prefix to its glyphs by code. The first matching prefix applies, so order matters.
_SYMBOL_FONTS = {
    "wingdings2": {0x2A: "☐", 0x30: "☐", 0xA3: "☐", 0x98: "●", 0x99: "○", 0x9B: "◉", 0x9C: "◉"}
    | _map_codes(0x4F, "✗✓☒☑☒☒☒☒"),
    "wingdings3": {},
    "wingdings": {0xA1: "○", 0xA2: "○", 0xA4: "◉", 0xA8: "☐", 0x78: "☒", 0xE0: "→", 0xE8: "→"}
    | _map_codes(0x6C, "●○■☐☐☐☐")
    | _map_codes(0xFB, "✗✓☒☑"),
    "webdings": {0x61: "✓", 0x63: "☐", 0x72: "✗"},
    "dingbats": _map_codes(0x33, "✓✔✗✗✗✘") | _map_codes(0x6C, "●○■☐☐☐☐"),
    "symbol": _map_codes(0x20, " !∀#∃%&∋()∗+,−./0123456789:;<=>?≅ΑΒΧΔΕΦΓΗΙϑΚΛΜΝΟΠΘΡΣΤΥςΩΞΨΖ[∴]⊥_")
    | _map_codes(0x61, "αβχδεφγηιϕκλμνοπθρστυϖωξψζ{|}∼")
    | _map_codes(0xA0, "€ϒ′≤⁄∞ƒ♣♦♥♠↔←↑→↓°±″≥×∝∂•÷≠≡≈…")
    | _map_codes(0xD2, "®©™∏√⋅¬∧∨⇔⇐⇑⇒⇓◊〈®©™∑"),
}


def decode_symbol_font(text: str, font_name: str | None) -> str:
    """Return the Unicode characters that `text` displays as in the font `font_name`.

    A code that a symbol font's table lacks becomes a bullet. In any other font, or if `font_name`
    is None, only Private Use Area characters are replaced.
    """
    glyph_table = _find_glyph_table(font_name or "")
    if glyph_table is None:
        return text if text.isascii() else _PRIVATE_USE_CHARACTER.sub(_infer_glyph, text)
    return "".join([_decode_glyph(character, glyph_table) for character in text])


def format_script(text: str, *, is_superscript: bool) -> str:
    """Format `text` as `^{text}` if `is_superscript`, and as `_{text}` otherwise.

    The markup separates a footnote mark or an exponent from a preceding number. Punctuation and
    conventional superscripts, such as the `st` of `1st`, are unambiguous and returned unchanged.
    """
    if _CONVENTIONAL_SUPERSCRIPT.fullmatch(text) or not any(map(str.isalnum, text)):
        return text
    operator = "^" if is_superscript else "_"
    content = text.strip()
    return text.replace(content, f"{operator}{{{content}}}")


@lru_cache(maxsize=256)
def _find_glyph_table(font_name: str) -> dict[int, str] | None:
    normalized_name = _IGNORED_IN_FONT_NAME.sub("", font_name.lower())
    for prefix, glyph_table in _SYMBOL_FONTS.items():
        if normalized_name.startswith(prefix):
            return glyph_table
    return None


def _decode_glyph(character: str, glyph_table: dict[int, str]) -> str:
    code = ord(character)
    if _PRIVATE_USE_CHARACTER.match(character):
        code -= _PRIVATE_USE_OFFSET
    if code > 0xFF or character.isspace():
        return character
    return glyph_table.get(code, " " if code == ord(" ") else "•")


def _infer_glyph(match: re.Match[str]) -> str:
    """Decode a symbol of an unknown font: as Wingdings if that is a checkbox, or else as Symbol."""
    wingdings_glyph = decode_symbol_font(match[0], "Wingdings")
    if wingdings_glyph in CHECKBOX_GLYPHS:
        return wingdings_glyph
    return decode_symbol_font(match[0], "Symbol")
