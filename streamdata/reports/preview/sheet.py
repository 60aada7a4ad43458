"""A preview as one picture: a contact sheet."""

import io
import textwrap
import unicodedata

from PIL import Image, ImageDraw, ImageFont

from streamdata.reports.preview.card import Card, Lane
from streamdata.reports.preview.choosing import Preview
from streamdata.reports.preview.drawing import WIDTH

_MARGIN, _LEFT, _GAP, _LINE = 20, 230, 6, 21
_CARD_WIDTH = _LEFT + WIDTH + _MARGIN
_PAPER, _INK, _QUIET, _ACCENT = "#eef1f5", "#1b2330", "#667085", "#5634a8"
_SHADES = {"context": "#f5a62340", "padding": "#8892a355"}
_PLAIN = str.maketrans("\u2018\u2019\u201c\u201d\u2013\u2014", "''\"\"--")


def render(preview: Preview) -> bytes:
    cards = list(map(_card, preview.cards))
    height = 76 + sum(card.height + _MARGIN for card in cards)
    sheet = Image.new("RGB", (_CARD_WIDTH + 2 * _MARGIN, height), _PAPER)
    pen, top = ImageDraw.Draw(sheet), 76
    _write(pen, _MARGIN, 14, preview.title, 24, _INK)
    _write(pen, _MARGIN, 46, preview.summary, 15, _QUIET)
    for card in cards:
        sheet.paste(card, (_MARGIN, top))
        top += card.height + _MARGIN
    file = io.BytesIO()
    sheet.save(file, "PNG")
    return file.getvalue()


def _write(pen: ImageDraw.ImageDraw, x: float, y: float, text: str, size: int, ink: str) -> float:
    """Returns where the next words can go. What Pillow's own font lacks is written as an escape."""
    text = unicodedata.normalize("NFKC", text[:300]).translate(_PLAIN)
    text = "".join(c if " " <= c <= "~" or c == "°" else ascii(c)[1:-1] for c in text)
    font = ImageFont.load_default(size)
    pen.text((x, y), text, ink, font)
    return x + pen.textlength(text, font) + 18


def _card(card: Card) -> Image.Image:
    lines = [
        line
        for name, text in card.texts.items()
        for line in textwrap.wrap(f"{name}: {text}", 170, max_lines=3, placeholder="...")
    ]
    top = 42 + _LINE * len(lines)
    timeline = _height(card.lanes) + 40 if card.lanes else 0
    image = Image.new("RGB", (_CARD_WIDTH, top + timeline + _height(card.unclocked) + 8), "white")
    pen = ImageDraw.Draw(image, "RGBA")
    x = _write(pen, _MARGIN, 12, card.title, 18, _INK)
    for words, ink in ((card.notes, _QUIET), (card.augmentations, _ACCENT)):
        for note in words:
            x = _write(pen, x, 15, note, 15, ink)
    for at, line in enumerate(lines):
        _write(pen, _MARGIN, 40 + _LINE * at, line, 15, _INK)
    if card.lanes:
        bottom = _stack(image, pen, card.lanes, top + 18)
        for kind, start, stop in card.shades:
            left, right = _LEFT + start * WIDTH, _LEFT + stop * WIDTH
            pen.rectangle((left, top, right, bottom), _SHADES[kind])
            _write(pen, min(left + 5, _LEFT + WIDTH - 48), top + 1, kind, 13, _INK)
        for share, text in card.ticks():
            x = _LEFT + share * WIDTH
            pen.line((x, bottom, x, bottom + 14), "#b6bfcc")
            _write(pen, x + 4, bottom + 1, text, 12, _QUIET)
    unclocked = [lane._replace(name=f"{lane.name} (no clock)") for lane in card.unclocked]
    _stack(image, pen, unclocked, top + timeline)
    return image


def _height(lanes: list[Lane]) -> int:
    return sum(max(lane.image.height, 28) + _GAP for lane in lanes)


def _stack(image: Image.Image, pen: ImageDraw.ImageDraw, lanes: list[Lane], top: int) -> int:
    for lane in lanes:
        middle = top + (_height([lane]) - _GAP) // 2
        _write(pen, _MARGIN, middle - 16, lane.name, 15, _INK)
        _write(pen, _MARGIN, middle + 2, lane.caption, 11, _QUIET)
        image.paste(lane.image, (_LEFT, middle - lane.image.height // 2))
        top += _height([lane])
    return top
