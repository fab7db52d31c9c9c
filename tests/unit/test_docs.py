import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def test_the_example_with_fakes_runs():
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/test-with-fakes.md").read_text(), re.DOTALL)
    names = {}

    exec(code, names)

    names["test_an_outage_delays_a_deletion"]()


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name
)
def test_links_lead_somewhere_and_the_readme_leads_to_every_page(page):
    links = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())

    assert [link for link in links if not (page.parent / link).exists()] == []
    assert page.name == "README.md" or f"(docs/{page.name})" in (ROOT / "README.md").read_text()
