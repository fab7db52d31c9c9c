"""An audit's output formats. tests/browser tries the HTML in Chromium."""

import csv
import io
import json
from html.parser import HTMLParser

import pytest
from markdown_it import MarkdownIt

from mcm.cli.reports.audit import Invocation, print_report
from mcm.commands.audit.documents import render_csv, render_json
from mcm.commands.audit.markdown import render_markdown
from mcm.commands.audit.page import render_html
from mcm.driver import PermissionDeniedError
from mcm.testing import FakeInventory
from mcm.text import printable
from tests.support.audit_scene import HOSTILE, audit, busy_account


@pytest.fixture
def report(tmp_path):
    return audit(busy_account(), known=["web"], cache=tmp_path)


@pytest.fixture
def hostile(tmp_path):
    inventory = busy_account()
    inventory.change("old-1", name=HOSTILE, clusters=(HOSTILE,), tags={"team": HOSTILE, HOSTILE: "é"})
    inventory.fail("list_resources", PermissionDeniedError(HOSTILE), kind="ip")
    return audit(inventory, cache=tmp_path)


@pytest.fixture
def terminal(capsys):
    def show(report, tag="", place=(), with_resources=False):
        invocation = Invocation(account_flag="--profile", place=place, witnesses=["--known=web"])
        print_report(report, invocation, tag, with_resources=with_resources)
        return capsys.readouterr().out.splitlines()

    return show


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)

    def handle_data(self, data):
        self.texts.append(data)


def test_json_has_the_documented_keys(report):
    document = json.loads("".join(render_json(report, "team")))

    cluster = {"name": "old", "provider": "fake", "account": "fake-account", "status": "unknown"}
    assert document["clusters"][0].items() >= {**cluster, "monthlyCost": 1005, "unpriced": 1}.items()
    vm = {"id": "old-1", "kind": "vm", "cluster": "old", "region": "north", "finding": "unknown-cluster"}
    vm |= {"created": "2026-03-01T00:00:00Z", "monthlyCost": 1000, "tags": {"team": "red"}}
    assert document["resources"][0].items() >= vm.items()
    assert [each["id"] for each in document["resources"] if each["monthlyCost"] is None] == ["old-ingress"]
    shares = [(each["value"], each["monthlyCost"]) for each in document["groups"]]
    assert shares == [("red", 1000), (None, 80), ("blue", 79)]
    assert (document["total"]["monthlyCost"], document["errors"]) == (1159, [])


@pytest.mark.parametrize("disks", [0, 2001])
def test_json_and_csv_hold_every_resource(disks):
    inventory = FakeInventory()
    for number in range(disks):
        inventory.add("disk", f"disk-{number}", "old")
    report = audit(inventory)

    assert len(json.loads("".join(render_json(report)))["resources"]) == disks
    assert len(list(csv.DictReader(io.StringIO("".join(render_csv(report)))))) == disks


def test_json_keeps_a_hostile_tag_exactly(hostile):
    text = "".join(render_json(hostile))

    assert json.loads(text)["resources"][0]["tags"] == {"team": HOSTILE, HOSTILE: "é"}
    assert text.replace("\n", "").isprintable()


def test_no_csv_cell_is_a_formula(hostile):
    rows = list(csv.DictReader(io.StringIO("".join(render_csv(hostile, "team")))))

    assert rows[0]["cluster"] == rows[0]["name"] == rows[0]["tag:team"] == f"'{printable(HOSTILE)}"
    assert json.loads(rows[0]["tags"])["team"] == HOSTILE
    assert [row["id"] for row in rows if not row["monthlyCost"]] == ["old-ingress"]


def test_tags_stay_text_in_markdown(hostile):
    html = MarkdownIt("commonmark").enable("table").render("".join(render_markdown(hostile, "team")))

    page = Page(html)
    assert set(page.tags) == {"h1", "h2", "p", "ul", "li", "table", "thead", "tbody", "tr", "th", "td"}
    assert printable(HOSTILE) in page.texts
    assert f"Findings for team: {printable(HOSTILE)}" in page.texts


def test_tags_stay_text_in_html(hostile):
    page = Page("".join(render_html(hostile, "team")))

    assert "img" not in page.tags and page.tags.count("script") == 1
    assert printable(HOSTILE) in page.texts


def test_the_table_ranks_clusters_says_what_it_leaves_out_and_ends_with_a_command(report, terminal):
    lines = terminal(report)

    assert [" ".join(line.split()) for line in lines[2:6]] == [
        "CLUSTER STATUS REGION VMS DISKS NICS IPS LBS USD/MONTH FINDINGS",
        "old unknown north 1 1 1 0 1 1,005.00+ -",
        "web known north 1 2 1 0 0 84.00 1 unattached",
        "eks managed (EKS) south 1 0 0 0 0 70.00 -",
    ]
    text = "\n".join(lines)
    assert "That leaves out 1 load balancer with no price." in text
    assert "only counted: 1 VM." in text
    assert "Could not check" in text and "dead" not in text
    assert lines[-1] == "  mcm sweep --provider=fake --cluster=old --known=web --leftovers --dry-run"


def test_the_suggested_sweep_is_narrowed_to_one_place_and_quoted(terminal):
    inventory = FakeInventory()
    for name, network in (("a", "net-1"), ("b", "net-2")):
        inventory.add("vm", name, "$(x) y", network=network)

    lines = terminal(audit(inventory, accounts=("dev",)))

    assert "NETWORK" in lines[2]
    assert "--profile=dev --region=north --network=net-1 '--cluster=$(x) y'" in lines[-1]


def test_no_sweep_is_suggested_for_a_known_cluster(terminal):
    lines = terminal(audit(busy_account(), known=["web", "old"]))

    assert lines[-1] == "  mcm audit --provider=fake --cluster=old --known=web"


def test_the_terminal_obeys_no_tag(hostile, terminal):
    lines = terminal(hostile, "team", with_resources=True)

    assert all(line.isprintable() for line in lines)
    assert sum(printable(HOSTILE) in line for line in lines) >= 3
