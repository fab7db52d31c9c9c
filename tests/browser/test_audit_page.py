"""The audit's HTML report, opened from a file in headless Chromium. `make test-browser` runs these."""

import os
import shutil

import pytest

from mcm.commands.audit.page import render_html
from mcm.driver import Charge
from mcm.text import printable
from tests.support.audit_scene import HOSTILE, audit, busy_account

pytestmark = pytest.mark.browser


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    names = filter(None, (os.environ.get("CHROMIUM"), "chromium", "chromium-browser", "google-chrome"))
    program = next(filter(None, map(shutil.which, names)), None)
    assert program, "Chromium is not on PATH; install it, or set CHROMIUM to its path"
    with sync_playwright() as playwright:
        # No host name resolves, so the browser's own background requests go nowhere.
        yield playwright.chromium.launch(
            executable_path=program, args=["--host-resolver-rules=MAP * ~NOTFOUND"]
        )


@pytest.fixture
def open_report(browser, tmp_path):
    """Also fails the test if a page loads anything, opens a dialog, or logs an error."""
    surprises, path = [], tmp_path / "audit.html"
    context = browser.new_context()
    context.on("request", lambda request: request.url == path.as_uri() or surprises.append(request.url))
    context.on("dialog", lambda dialog: (surprises.append(dialog.message), dialog.dismiss()))
    context.on("console", lambda message: surprises.append(message.text))
    context.on("weberror", lambda error: surprises.append(error.error))

    def open_page(inventory, tag=""):
        path.write_text("".join(render_html(audit(inventory, known=["web"], cache=tmp_path), tag)))
        page = context.new_page()
        page.goto(path.as_uri())
        return page

    yield open_page
    context.close()
    assert not surprises


def first_column(page, table):
    return page.locator(f"#{table} tbody tr:visible td:first-child").all_text_contents()


def test_the_chart_has_a_bar_for_each_cluster_in_proportion_to_its_cost(open_report):
    bars = open_report(busy_account()).locator("#chart rect").all()

    widths = [bar.bounding_box()["width"] for bar in bars]
    assert [width / widths[0] for width in widths] == pytest.approx([1, 84 / 1005, 70 / 1005], abs=0.005)
    assert len({bar.evaluate("bar => getComputedStyle(bar).fill") for bar in bars}) == 3


def test_a_table_sorts_costs_as_numbers_and_names_as_text(open_report):
    page = open_report(busy_account())
    cost = page.locator("#resources").get_by_role("button", name="USD/month")

    cost.click()
    assert first_column(page, "resources")[:4] == ["old-1", "web-1", "eks-1", "web-data"]
    cost.click()
    assert first_column(page, "resources")[0] == "old-ingress"
    assert first_column(page, "resources")[-1] == "old-1"
    page.locator("#clusters").get_by_role("button", name="Cluster").click()
    assert first_column(page, "clusters") == ["eks", "old", "web"]


def test_the_filter_needs_every_word_and_searches_tags(open_report):
    page = open_report(busy_account())

    page.get_by_label("Filter resources").fill("TEAM=blue disk")

    assert first_column(page, "resources") == ["web-data"]
    assert page.locator("#resources output").text_content() == "1 of 9"
    page.get_by_label("Filter resources").fill("")
    assert len(first_column(page, "resources")) == 9


def test_a_long_table_shows_more_on_request_and_filters_all_of_its_rows(open_report):
    inventory = busy_account()
    for number in range(300):
        inventory.add("disk", f"disk-{number:03}", "old", charges=(Charge("ssd"),))
    page = open_report(inventory)
    assert len(first_column(page, "resources")) == 200

    page.get_by_label("Filter resources").fill("disk-299")
    assert first_column(page, "resources") == ["disk-299"]
    page.get_by_label("Filter resources").fill("")
    page.get_by_role("button", name="Show more").click()
    assert len(first_column(page, "resources")) == 309


def test_a_hostile_tag_stays_text(open_report):
    inventory = busy_account()
    inventory.change("old-1", clusters=(HOSTILE,), tags={"team": HOSTILE})

    page = open_report(inventory, "team")

    assert first_column(page, "clusters")[0] == first_column(page, "shares")[0] == printable(HOSTILE)
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 1)
