"""Pieces of `_repr_html_`. Styles are inline, as notebooks may drop style sheets, and suit light and dark themes."""

from collections.abc import Iterable
from html import escape

import pandas as pd

MOST_ROWS = 100
COLOURS = {"good": "#12683f", "noted": "#8a5d00", "bad": "#ad1f1f"}


def block(*parts: str) -> str:
    """The classes keep MathJax from reading the dollar signs in users' names as mathematics."""
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def verdict(word: str, tone: str, sentence: str) -> str:
    style = f"background:{COLOURS[tone]};color:#fff;padding:.15em .6em;border-radius:1em;white-space:nowrap"
    return f'<p><b style="{style}">{escape(word)}</b> {escape(sentence)}</p>'


def code(text: str) -> str:
    return f'<p><code style="white-space:pre-wrap">{escape(text)}</code></p>'


def heading(text: str) -> str:
    return f'<p style="margin:1em 0 .2em"><b>{escape(text)}</b></p>'


def table(rows: pd.DataFrame) -> str:
    shown = rows.to_html(max_rows=MOST_ROWS, border=0).replace("<th>", '<th style="white-space:nowrap">')
    shown = shown.replace("<td>", '<td style="white-space:nowrap">')
    return f'<div style="overflow-x:auto">{shown}</div>'


def listed(title: str, items: Iterable[str], tag: str = "ul") -> str:
    """Nothing at all when there are no items."""
    inner = "".join(f"<li>{escape(item)}</li>" for item in items)
    return f"{heading(title) if title else ''}<{tag}>{inner}</{tag}>" if inner else ""
