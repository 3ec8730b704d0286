"""HTML for a notebook's output. Every text is escaped, and kept from being typeset as a formula."""

import base64
from collections.abc import Iterable, Sequence
from html import escape

_LEFT = 'style="text-align: left"'


def display(heading: str, *parts: str) -> str:
    """`parts` come from this module's other functions."""
    # Jupyter reads what lies between two dollar signs as TeX, except within these classes.
    return f'<div class="tex2jax_ignore mathjax_ignore"><p><strong>{_text(heading)}</strong></p>{"".join(parts)}</div>'


def paragraphs(*texts: str) -> str:
    return "".join(f"<p>{_text(text)}</p>" for text in texts if text)


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Empty if there are no rows."""
    body = "".join(_row("td", row) for row in rows)
    return body and f"<table><thead>{_row('th', header)}</thead><tbody>{body}</tbody></table>"


def picture(png: bytes, description: str) -> str:
    source = f"data:image/png;base64,{base64.b64encode(png).decode()}"
    return f'<img src="{source}" alt="{_text(description)}" style="max-width: 100%; max-height: 40em">'


def _row(tag: str, values: Sequence[object]) -> str:
    return f"<tr>{''.join(f'<{tag} {_LEFT}>{_text(value)}</{tag}>' for value in values)}</tr>"


def _text(value: object) -> str:
    # A file's name can hold bytes that are not UTF-8, which a notebook cannot be saved with.
    return "" if value is None else escape(str(value).encode(errors="backslashreplace").decode())
