"""Reads the manual's pages."""

import re
from typing import NamedTuple

from support.broker import REPOSITORY

PAGES = {page.name: page for page in sorted(REPOSITORY.glob("docs/*.md"))}
PAGES["README.md"] = REPOSITORY / "README.md"
FENCED = r"^```(?P<language>\w*)\n(?P<code>.*?)^```"


class Part(NamedTuple):
    """A heading, whose `kind` is `heading`, or a block of code, whose `kind` is its language."""

    kind: str
    text: str


def parts(page):
    pattern = rf"{FENCED}|^#+ (?P<heading>[^\n]*)"
    for found in re.finditer(pattern, page.read_text(), re.M | re.S):
        if found["heading"]:
            yield Part("heading", found["heading"])
        else:
            yield Part(found["language"], found["code"])


def texts(page, kind):
    return [part.text for part in parts(page) if part.kind == kind]


def prose(page):
    """The page without its blocks of code."""
    return re.sub(FENCED, "", page.read_text(), flags=re.M | re.S)
