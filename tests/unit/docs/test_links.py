"""The manual's links lead somewhere, and no page is left without one."""

import re

import pytest

from tests.unit.docs.pages import INDEX, PAGES, README, prose_of


def links_in(path):
    targets = re.findall(r"\]\(([^)\s]+)\)", prose_of(path))
    return [target for target in targets if "://" not in target]


def anchors_of(path):
    """As GitHub makes them."""
    headings = re.findall(r"(?m)^#+ (.*)", prose_of(path))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(page, link):
    name, _, anchor = link.partition("#")
    target = page.parent / name if name else page
    return target.exists() and (not anchor or anchor in anchors_of(target))


def short_name(path):
    return str(path.relative_to(README.parent))


@pytest.mark.parametrize("page", [INDEX, *PAGES.values()], ids=short_name)
def test_links_resolve(page):
    assert [link for link in links_in(page) if not resolves(page, link)] == []


@pytest.mark.parametrize("start", [README, INDEX], ids=short_name)
def test_it_leads_to_every_page(start):
    linked = {start.parent / link.partition("#")[0] for link in links_in(start)}
    assert {INDEX, *PAGES.values()} - {README, start} - linked == set()
