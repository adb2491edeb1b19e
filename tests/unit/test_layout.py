"""The tree keeps to what its docs say about it."""

import re

from harness import ROOT


def folders_in_order():
    table = (ROOT / "docs" / "architecture.md").read_text()
    return re.findall(r"`([\w/]+)/`", "".join(re.findall(r"^\| (`.*?) \|", table, re.MULTILINE)))


def test_a_folder_includes_only_from_those_above_it():
    order = folders_in_order()

    def rank(path):
        return next(i for i, folder in enumerate(order) if path.is_relative_to(ROOT / folder))

    sources = [path for top in ("bpf", "user", "bench") for path in (ROOT / top).rglob("*.[ch]")]
    includes = [(source, base / name) for source in sources
                for name in re.findall(r'^#include "(.*)"', source.read_text(), re.MULTILINE)
                for base in (ROOT, ROOT / "user") if (base / name).exists()]
    assert len(includes) > 100
    assert [(str(source), str(header)) for source, header in includes
            if rank(header) > rank(source)] == []


def test_every_link_in_the_docs_leads_somewhere():
    pages = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]
    links = [page.parent / target for page in pages
             for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())]
    assert len(links) > 20
    assert [str(link) for link in links if not link.exists()] == []
