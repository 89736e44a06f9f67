import re

import pytest

from tests.system.docs.pages import PAGES, prose_of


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


@pytest.mark.parametrize("page", PAGES)
def test_links_resolve(page):
    assert [link for link in links_in(PAGES[page]) if not resolves(PAGES[page], link)] == []


def test_the_readme_leads_to_every_page():
    linked = {link.partition("#")[0] for link in links_in(PAGES["README.md"])}
    assert {f"docs/{page}" for page in PAGES if page != "README.md"} - linked == set()
