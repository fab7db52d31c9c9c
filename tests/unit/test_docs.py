import re
from collections import Counter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
INDEX = ROOT / "docs/README.md"
MANUAL = sorted(ROOT.glob("docs/*.md"))


def prose(page):
    return re.sub(r"(?ms)^ *```.*?^ *```", "", page.read_text())


def links(page):
    """Each relative link's text as written, its file and its anchor."""
    text = re.sub(r"`[^`\n]*`", "", prose(page))
    for link in re.findall(r"\]\((?!https?:|mailto:)([^)\s]+)", text):
        path, _, anchor = link.partition("#")
        yield link, (page.parent / path).resolve() if path else page, anchor


def anchors(page):
    """The anchors that GitHub gives to the page's headings."""
    headings = (re.sub(r"\]\(.*?\)", "", each) for each in re.findall(r"(?m)^#+ (.*)", prose(page)))
    slugs = Counter(re.sub(r"[^\w -]", "", each.strip().lower()).replace(" ", "-") for each in headings)
    return {
        f"{slug}-{number}" if number else slug for slug, times in slugs.items() for number in range(times)
    }


def broken_links(page):
    return [
        link
        for link, file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]


@pytest.mark.parametrize(
    "page",
    [ROOT / "README.md", ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md", *MANUAL],
    ids=lambda page: page.relative_to(ROOT).as_posix(),
)
def test_every_link_leads_to_a_file_and_a_heading(page):
    assert broken_links(page) == []


def test_the_link_check_finds_a_missing_file_and_a_missing_heading(tmp_path):
    (tmp_path / "other.md").write_text("# `mcm run --once`\n## Twice\n## Twice\n```sh\n# comment\n```\n")
    good = ["other.md", "other.md#mcm-run---once", "other.md#twice-1", "#own", "https://example.com/x"]
    bad = ["gone.md", "other.md#comment", "other.md#twice-2", "#twice"]
    (tmp_path / "page.md").write_text("# Own\n" + "\n".join(f"[`text`]({link})" for link in good + bad))

    assert broken_links(tmp_path / "page.md") == bad


def test_the_readme_leads_to_the_index_and_the_index_to_every_page():
    assert INDEX.resolve() in {file for _, file, _ in links(ROOT / "README.md")}
    linked = {file for _, file, _ in links(INDEX)}
    assert [page.name for page in MANUAL if page != INDEX and page.resolve() not in linked] == []


@pytest.mark.parametrize("page", ["README.md", "docs/audit.md"])
def test_the_audit_that_is_shown_is_the_one_that_the_tutorials_test_runs(page):
    audit = re.search(r"```console\n\$ mcm audit.*?```", (ROOT / page).read_text(), re.DOTALL)

    assert audit[0] in (ROOT / "docs/tutorial.md").read_text()


def test_the_example_with_fakes_runs():
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/test-with-fakes.md").read_text(), re.DOTALL)
    names = {}

    exec(code, names)

    names["test_an_outage_delays_a_deletion"]()
