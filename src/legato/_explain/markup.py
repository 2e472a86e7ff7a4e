"""HTML and SVG elements. Whatever was not made here is text, and is escaped."""

from __future__ import annotations

import html
from collections.abc import Iterable
from typing import TypeAlias

from legato._text import printable


class Markup(str):
    """A finished element."""


Content: TypeAlias = "str | Iterable[Content] | None"


def _joined(content: Content) -> str:
    if isinstance(content, Markup):
        return content
    if isinstance(content, str):
        return html.escape(printable(content))
    return "".join(map(_joined, content or ()))


def tag(name: str, /, *content: Content, **attributes: object) -> Markup:
    """`tag("p.note.wide", ...)` has two classes. In an attribute's name `_` stands for `-`; None leaves it out."""
    name, *classes = name.split(".")
    attributes = {"class": " ".join(classes) or None} | attributes
    listed = "".join(
        f' {key.replace("_", "-")}="{html.escape(printable(str(value)))}"'
        for key, value in attributes.items()
        if value is not None
    )
    return Markup(f"<{name}{listed}>" + ("" if name in ("meta", "base") else f"{_joined(content)}</{name}>"))
