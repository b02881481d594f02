"""The parts of an HTML page that is one file, with no script and nothing to fetch."""

import base64
from collections.abc import Iterable, Mapping, Sequence
from html import escape

_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<style>
body { font: 16px/1.5 system-ui, sans-serif; color: #222; background: white;
  max-width: 56rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h2 { margin-top: 2.5rem }
img { width: 100% }
th { text-align: left; font-weight: normal; color: #555; padding-right: 1.5rem;
  vertical-align: top; overflow-wrap: normal }
td { padding-right: 1.5rem }
.verdict, .warning { padding: .75rem 1rem; border-left: 4px solid #1f63a8; background: #eef4fb }
.warning { border-color: #d9730d; background: #fdf3e7 }
.cards { display: grid; grid-template-columns: repeat(auto-fill, minmax(9.5rem, 1fr)); gap: 1rem }
.cards.wide { grid-template-columns: repeat(3, 1fr) }
.cards img { image-rendering: pixelated }
figure { margin: 0 }
figcaption { font-size: .8rem; white-space: pre-line }
</style>"""


def document(sections: Iterable[str]) -> str:
    return "\n".join([_HEAD, *sections, "</html>\n"])


def cards(pictures: Iterable[tuple[bytes, str]], is_wide: bool = False) -> str:
    """Wide cards are three in a row."""
    figures = (
        f"<figure>{image(png, 'png', '')}{text('figcaption', caption)}</figure>"
        for png, caption in pictures
    )
    return f'<div class="cards{" wide" * is_wide}">{"".join(figures)}</div>'


def table(rows: Mapping[str, str]) -> str:
    cells = (f"<tr>{text('th', name)}{text('td', value)}</tr>" for name, value in rows.items())
    return f"<table>{''.join(cells)}</table>"


def columns(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    head = "".join(text("th", header) for header in headers)
    body = "".join(f"<tr>{''.join(text('td', cell) for cell in row)}</tr>" for row in rows)
    return f"<table><tr>{head}</tr>{body}</table>"


def image(content: bytes, kind: str, description: str) -> str:
    source = f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
    return f'<img alt="{escape(description)}" src="{source}">'


def text(tag: str, content: str, style: str = "") -> str:
    """The only way by which text enters the page."""
    attribute = f' class="{style}"' if style else ""
    return f"<{tag}{attribute}>{escape(content)}</{tag}>"
