"""The audit's HTML report, opened from a file in headless Chromium. `make test-browser` runs these."""

import os
import shutil

import pytest

from mcm.commands.audit.formats.page import render_html
from mcm.commands.audit.orphans import Orphans
from mcm.commands.audit.report import Finding
from mcm.driver import Charge, PermissionDeniedError
from mcm.sources.known import KnownClusters
from mcm.text import printable
from tests.support.audit_scene import HOSTILE, add_worker, audit, busy_account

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
    context = browser.new_context(permissions=["clipboard-read", "clipboard-write"])
    context.on("request", lambda request: request.url == path.as_uri() or surprises.append(request.url))
    context.on("dialog", lambda dialog: (surprises.append(dialog.message), dialog.dismiss()))
    context.on("console", lambda message: surprises.append(message.text))
    context.on("weberror", lambda error: surprises.append(error.error))

    def open_page(inventory, known=("web",), orphans=None, **request):
        witnessed = KnownClusters(checked=("kubeconfig seed",), evidence=dict.fromkeys(known, "--known"))
        vms = {(each.provider_id, each.uid): Finding.IN_USE for each in inventory.resources.values()}
        fields = {"known": witnessed, "find_orphans": lambda names: orphans or Orphans(verdicts=vms)}
        path.write_text("".join(render_html(audit(inventory, cache=tmp_path, auditor=fields, **request))))
        page = context.new_page()
        page.goto(path.as_uri())
        return page

    yield open_page
    context.close()
    assert not surprises


def first_column(page, table):
    return page.locator(f"#{table} tbody tr:visible td:first-child").all_text_contents()


def test_the_chart_has_a_bar_for_each_cluster_in_proportion_to_its_cost(open_report):
    bars = open_report(busy_account()).locator("#chart rect.whole").all()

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
    page.locator("#clusters").get_by_role("button", name="Cluster", exact=True).click()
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

    page = open_report(inventory, group_by="tag:team")

    assert first_column(page, "clusters")[0] == first_column(page, "shares")[0] == printable(HOSTILE)
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 1)


def card(page, title):
    return " ".join(page.locator(".card", has=page.get_by_role("heading", name=title)).inner_text().split())


def subtotal(page):
    return page.locator("#resources .subtotal > p").all_text_contents()


@pytest.mark.parametrize("denied", [{"region": "north", "kind": "ip"}, {"kind": "disk"}, {"region": "south"}])
def test_figures_that_rest_on_a_failed_listing_say_so(open_report, denied):
    inventory = busy_account()
    inventory.remove("web-data")
    inventory.attach("old-ingress", "old-1")
    assert "None found" in card(open_report(inventory), "Unattached")
    inventory.fail("list_resources", PermissionDeniedError("denied"), times=None, **denied)

    page = open_report(inventory)

    assert "(partial)" in card(page, "All clusters") and "(partial)" in subtotal(page)[0]
    assert "Not checked" in card(page, "Unattached")
    assert ("None found" in card(page, "Orphaned")) == ("kind" in denied)
    page.locator("#clusters").get_by_role("button", name="old").click()
    for figure in (subtotal(page)[0], page.locator("#chart .number").first.inner_text()):
        assert ("(partial)" in figure) == (denied.get("region") != "south")


def test_the_loose_disks_of_unknown_clusters_count_as_unattached_and_a_refused_scan_is_not_checked(
    open_report,
):
    inventory = busy_account()
    for name in ("web-data", "old-ingress"):
        inventory.remove(name)
    for number in range(11):
        inventory.add("disk", f"loose-{number}", "old", charges=(Charge("ssd", 100),))

    page = open_report(inventory, orphans=Orphans(incomplete={"web"}))

    assert "$110.00 a month, 11 resources" in card(page, "Unattached")
    assert "Not checked" in card(page, "Orphaned")


def test_a_narrowed_report_names_its_restriction(open_report):
    page = open_report(busy_account(), clusters=("old",))

    assert "only cluster old" in page.locator("header").inner_text()
    assert "$1,005.00+" in card(page, "Subtotal") and "All clusters" not in page.inner_text("body")


@pytest.fixture
def namesakes():
    inventory = busy_account()
    add_worker(inventory, "a", "ml")
    add_worker(inventory, "b", "ml", "large", region="south")
    add_worker(inventory, "c", "ml2")
    return inventory


def test_a_cluster_is_chosen_by_its_bar_or_row_and_then_a_kind_with_a_subtotal(open_report, namesakes):
    page = open_report(namesakes)

    page.locator("#chart").get_by_role("button", name="ml south").click()
    assert first_column(page, "resources") == ["b", "b-disk", "b-nic"]
    assert subtotal(page) == [
        "Subtotal: $1,005.00 a month",
        "1 vm: $1,000.00 a month; 1 disk: $5.00 a month; 1 nic: $0.00 a month",
    ]
    page.locator("#clusters tr", has_text="north").get_by_role("button", name="ml", exact=True).click()
    page.get_by_label("Kind").select_option("disk")
    assert (first_column(page, "resources"), subtotal(page)[0]) == (["a-disk"], "Subtotal: $5.00 a month")


def test_a_whole_name_or_status_in_the_filter_matches_no_longer_one(open_report, namesakes):
    page = open_report(namesakes)

    page.get_by_label("Filter resources").fill("ml disk")
    page.get_by_label("Filter clusters").fill("known")

    assert sorted(first_column(page, "resources")) == ["a-disk", "b-disk"]
    assert first_column(page, "clusters") == ["web"]


def test_each_unknown_cluster_has_a_command_to_copy(open_report, namesakes):
    page = open_report(namesakes)
    assert page.locator("#steps code").count() == 4

    page.locator("#chart").get_by_role("button", name="ml south").click()
    page.locator("#resources").get_by_role("button", name="Copy").click()
    page.get_by_role("button", name="Copied").wait_for()

    command = "mcm sweep --provider=fake --region=south --cluster=ml --leftovers --dry-run"
    assert page.evaluate("navigator.clipboard.readText()") == command


def test_leaks_come_before_dearer_clusters_that_are_in_use_and_status_is_in_words(open_report):
    inventory, known = busy_account(), [f"live-{number}" for number in range(20)]
    for name in known:
        add_worker(inventory, name, name, "large")
    for number in range(60):
        add_worker(inventory, f"dead-{number}", f"dead-{number}")

    page = open_report(inventory, known)

    assert page.locator("#chart .badge").all_text_contents() == ["unknown"] * 15
    assert first_column(page, "clusters")[0] == "old" and page.locator("#steps code").count() == 62


@pytest.mark.parametrize("width", [390, 1280])
def test_name_and_cost_are_in_view_together(open_report, width):
    inventory, long = busy_account(), "w" * 250
    add_worker(inventory, long, long, tags={"team": long}, network=long)
    inventory.fail("list_resources", PermissionDeniedError(long), kind="ip", region="north")
    page = open_report(inventory, group_by="tag:team")
    page.set_viewport_size({"width": width, "height": 800})
    page.evaluate("document.body.style.fontFamily = 'DejaVu Sans'")

    cut = page.locator("td:nth-child(-n+2), #chart .row > span, code, .copy").evaluate_all(
        """cells => cells.filter(cell => cell.scrollWidth > cell.clientWidth
            || cell.getBoundingClientRect().right > cell.closest("section").getBoundingClientRect().right
        ).map(cell => cell.textContent)"""
    )

    assert page.locator("th:nth-child(2)").all_text_contents() == ["USD/month"] * 3
    assert (cut, page.evaluate("document.documentElement.scrollWidth")) == ([], width)


def test_the_keyboard_opens_a_shortened_cell(open_report):
    inventory = busy_account()
    inventory.change("old-1", tags={"note": "w" * 250})
    page = open_report(inventory)
    cell, is_cut = page.locator("#resources .long"), "cell => cell.scrollWidth > cell.clientWidth"
    assert cell.evaluate(is_cut)

    page.locator("#resources").get_by_role("button", name="Tags").focus()
    page.keyboard.press("Tab")

    assert not cell.evaluate(is_cut)


def test_joiners_and_wide_spaces_are_shown_as_text(open_report):
    text = "\U0001f469\u200d\U0001f4bb \u0645\u06cc\u200c\u0631\u0648\u0645 a\u00a0b\u3000c"
    inventory = busy_account()
    inventory.change("old-1", tags={"team": text})

    assert first_column(open_report(inventory, group_by="tag:team"), "shares")[0] == text


def test_after_going_back_the_box_and_the_table_agree(open_report):
    page = open_report(busy_account())
    page.get_by_label("Filter resources").fill("team=red")

    page.goto("about:blank")
    page.go_back()

    assert page.get_by_label("Filter resources").input_value() == "team=red"
    assert first_column(page, "resources") == ["old-1"]


def test_size_sorts_by_size_and_not_by_disk_type(open_report):
    inventory = busy_account()
    for size in ("gp2 500 GiB", "gp3 2000 GiB", "io1 80 GiB"):
        inventory.add("disk", size, "old", size=size)
    page = open_report(inventory)

    page.locator("#resources").get_by_role("button", name="Size").click()

    assert first_column(page, "resources")[:3] == ["gp3 2000 GiB", "gp2 500 GiB", "io1 80 GiB"]
