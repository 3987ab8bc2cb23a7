"""Every relative link in the manual leads to a file, and to a heading if it names one."""

import re

import pytest

from support.broker import REPOSITORY

from .pages import PAGES, prose, texts

LINKING_PAGES = PAGES | {"CHANGELOG.md": REPOSITORY / "CHANGELOG.md"}


def anchors(page):
    """The anchors that GitHub gives the page's headings."""
    return {
        re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-")
        for heading in texts(page, "heading")
    }


def is_broken(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return not target.exists() or (bool(anchor) and anchor not in anchors(target))


@pytest.mark.parametrize("name", LINKING_PAGES)
def test_relative_links_lead_somewhere(name):
    page = LINKING_PAGES[name]
    links = [link for link in re.findall(r"\]\(([^)\s]+)\)", prose(page)) if "://" not in link]
    assert [link for link in links if is_broken(page, link)] == []
