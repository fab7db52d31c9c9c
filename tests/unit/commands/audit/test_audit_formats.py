"""An audit's output formats. tests/browser tries the HTML in Chromium."""

import csv
import io
import json
from html.parser import HTMLParser

import pytest
from markdown_it import MarkdownIt

from mcm.cli.reports.audit import print_report
from mcm.commands.audit.formats.documents import render_csv, render_json
from mcm.commands.audit.formats.markdown import render_markdown
from mcm.commands.audit.formats.page import render_html
from mcm.driver import PermissionDeniedError, Role
from mcm.sources.known import KnownClusters
from mcm.testing import FakeClock, FakeInventory
from mcm.text import printable
from tests.support.audit_scene import HOSTILE, audit, busy_account, open_account


@pytest.fixture
def report(tmp_path):
    return audit(busy_account(), known=["web"], cache=tmp_path, group_by="tag:team")


@pytest.fixture
def hostile(tmp_path):
    inventory = busy_account()
    inventory.change("old-1", name=HOSTILE, clusters=(HOSTILE,), tags={"team": HOSTILE, HOSTILE: "é"})
    inventory.fail("list_resources", PermissionDeniedError(HOSTILE), kind="ip")
    return audit(inventory, cache=tmp_path, group_by="tag:team", clusters=(HOSTILE,))


@pytest.fixture
def terminal(capsys):
    def show(report):
        print_report(report, [])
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
    document = json.loads("".join(render_json(report)))

    cluster = {"name": "old", "provider": "fake", "account": "fake-account", "status": "unknown"}
    assert document["clusters"][0].items() >= {**cluster, "monthlyCost": 1005, "unpriced": 1}.items()
    vm = {"id": "old-1", "kind": "vm", "cluster": "old", "region": "north", "finding": "unknown-cluster"}
    vm |= {"created": "2026-03-01T00:00:00Z", "monthlyCost": 1000, "tags": {"team": "red"}}
    assert document["resources"][0].items() >= vm.items()
    assert [each["id"] for each in document["resources"] if each["monthlyCost"] is None] == ["old-ingress"]
    shares = [(each["value"], each["monthlyCost"]) for each in document["groups"]]
    assert shares == [("red", 1005), ("blue", 84), (None, 70)]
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
    rows = list(csv.DictReader(io.StringIO("".join(render_csv(hostile)))))

    assert rows[0]["cluster"] == rows[0]["name"] == rows[0]["tag:team"] == f"'{printable(HOSTILE)}"
    assert json.loads(rows[0]["tags"])["team"] == HOSTILE


def test_tags_stay_text_in_markdown(hostile):
    html = MarkdownIt("commonmark").enable("table").render("".join(render_markdown(hostile)))

    page = Page(html)
    assert set(page.tags) == {
        "h1",
        "h2",
        "p",
        "ul",
        "li",
        "table",
        "thead",
        "tbody",
        "tr",
        "th",
        "td",
        "pre",
        "code",
    }
    assert printable(HOSTILE) in page.texts
    assert f"Findings for team: {printable(HOSTILE)}" in page.texts


def test_tags_stay_text_in_html(hostile):
    page = Page("".join(render_html(hostile)))

    assert "img" not in page.tags and page.tags.count("script") == 1
    assert printable(HOSTILE) in page.texts


def test_the_table_ranks_clusters_and_says_what_it_leaves_out(report, terminal):
    lines = terminal(report)

    assert [" ".join(line.split()) for line in lines[2:6]] == [
        "CLUSTER STATUS REGION VMS DISKS NICS IPS LBS OTHER USD/MONTH FINDINGS",
        "old unknown north 1 1 1 0 1 0 1,005.00+ -",
        "web known north 1 2 1 0 0 0 84.00 1 unattached",
        "eks managed (EKS, not checked) south 1 0 0 0 0 0 70.00 -",
    ]
    text = "\n".join(lines)
    assert "That leaves out 1 load balancer with no price." in text
    assert "only counted: 1 VM." in text
    assert "Could not check" in text and "dead" not in text


@pytest.fixture
def in_words(terminal):
    """The text of each format that people read."""

    def render(report):
        markdown = MarkdownIt("commonmark").enable("table").render("".join(render_markdown(report)))
        pages = (Page(markdown), Page("".join(render_html(report))))
        return ["\n".join(terminal(report)), *("".join(page.texts) for page in pages)]

    return render


def as_json(report):
    return json.loads("".join(render_json(report)))


def as_csv(report):
    return list(csv.DictReader(io.StringIO("".join(render_csv(report)))))


def test_every_format_has_a_plugins_own_kind_and_says_which_kinds_were_examined(in_words):
    inventory = FakeInventory()
    inventory.kinds = ("vm", "nat-gateway", "file-share")
    inventory.add("nat-gateway", "nat", "old")
    inventory.add("file-share", "share", "old")

    report = audit(inventory)

    for text in in_words(report):
        assert "All clusters (partial): 1 NAT gateway, 1 file share" in text
        assert "Examined: vm, nat-gateway, file-share." in text
        assert "Not examined, as the driver does not list them: disk, nic, ip," in text
    document, row = as_json(report), as_csv(report)[0]
    assert document["total"]["counts"]["file-share"] == 1
    assert document["kinds"]["examined"] == row["examined"].split() == list(inventory.kinds)
    assert document["kinds"]["notExamined"] == row["notExamined"].split() and "disk" in row["notExamined"]


def test_each_figure_that_rests_on_a_failed_listing_is_partial_and_no_other(in_words, terminal, tmp_path):
    inventory = busy_account()
    inventory.fail("list_resources", PermissionDeniedError("denied"), kind="disk", region="north")

    report = audit(inventory, known=["web"], cache=tmp_path, group_by="account")

    for text in in_words(report):
        assert "1,000.00+ (partial)" in text and "All clusters (partial): " in text
        assert "None found" not in text
    lines = [" ".join(line.split()) for line in terminal(report)]
    assert "old unknown north 1 ? 1 0 1 0 1,000.00+ (partial) -" in lines
    assert "eks managed (EKS, not checked) south 1 0 0 0 0 0 70.00 -" in lines
    assert any(line.startswith("Unattached: 1 load balancer (partial: a listing failed;") for line in lines)
    document = as_json(report)
    assert {each["name"]: each["partial"] for each in document["clusters"]} == {
        "old": True,
        "web": True,
        "eks": False,
    }
    assert document["total"]["partial"] and document["groups"][0]["partial"]
    assert document["accounts"][0]["failed"] == [{"region": "north", "kinds": ["disk"]}]
    assert {(row["region"], row["partial"], row["notExamined"]) for row in as_csv(report)} == {
        ("north", "true", "disk"),
        ("south", "true", ""),
    }


def test_an_all_clear_says_what_it_rests_on(in_words):
    whole, few, denied = FakeInventory(), FakeInventory(), FakeInventory()
    few.kinds, denied.unreachable = ("vm",), {"south"}

    for inventory, end in (
        (whole, "."),
        (few, " among the kinds that were examined."),
        (denied, " in what could be listed (partial)."),
    ):
        for text in in_words(audit(inventory)):
            assert f"No cluster's resources were found{end}" in text


def test_a_loose_volume_is_a_resource_of_no_cluster(in_words):
    inventory = FakeInventory()
    inventory.add("disk", "vol-lost", role=Role.VOLUME)

    report = audit(inventory)

    assert all("vol-lost" in text and "only counted" not in text for text in in_words(report))
    document = as_json(report)
    assert (document["clusters"], document["resources"][0]["cluster"]) == ([], "")
    assert document["accounts"][0]["unmarked"]["disk"] == 1


def test_csv_keeps_the_place_of_each_column_of_the_last_release(report):
    columns = "id,kind,cluster,region,finding,created,monthlyCost,tags,name,account,size,state,role,tag:team,"

    assert next(render_csv(report)).startswith(columns)
    assert [row["id"] for row in as_csv(report) if not row["monthlyCost"]] == ["old-ingress"]


def test_forty_accounts_have_a_short_title_and_an_account_column():
    def open_numbered(name):
        inventory = FakeInventory(name)
        inventory.add("disk", "data", "old")
        return open_account(inventory, FakeClock(), name)

    accounts = tuple(f"{number:012}" for number in range(40))
    report = audit(None, accounts=accounts, auditor={"open_account": open_numbered})

    markdown = "".join(render_markdown(report))
    assert markdown.startswith("# Audit of 40 fake accounts (north, south)\n")
    assert "| data | data | disk | old | 000000000039 | north |" in markdown
    assert "<title>mcm audit of 40 fake accounts (north, south)</title>" in "".join(render_html(report))


def suggestion(terminal, inventory, **request):
    witnessed = KnownClusters(checked=("kubeconfig a",), evidence={"web": "--known"})
    return terminal(audit(inventory, auditor={"known": witnessed}, **request))[-1].strip()


def test_the_suggested_sweep_is_narrowed_to_one_place_and_quoted(terminal):
    inventory = FakeInventory()
    for name, network in (("a", "net-1"), ("b", "net-2")):
        inventory.add("vm", name, "$(x) y", network=network)

    command = suggestion(
        terminal, inventory, accounts=("dev",), role_name="r", witness_flags=("--known=web",)
    )

    assert command == (
        "mcm sweep --provider=fake --account=dev --role-name=r --region=north --network=net-1 "
        "'--cluster=$(x) y' --known=web --leftovers --dry-run"
    )


def test_no_sweep_is_suggested_that_would_be_refused_or_find_nothing(terminal):
    inventory = FakeInventory()
    inventory.add("disk", "data", "web")
    inventory.add("ip", "egress", "old", shared=True)
    assert suggestion(terminal, inventory).startswith("mcm audit")

    inventory.add("vm", "leak", "old")
    inventory.unreachable = {"south"}
    assert suggestion(terminal, inventory).startswith("mcm sweep --provider=fake --region=north")

    inventory.fail("list_resources", PermissionDeniedError("denied"), kind="nic", region="north")
    assert suggestion(terminal, inventory).startswith("mcm audit")


def test_without_a_kubeconfig_a_sweep_is_suggested_only_if_a_managed_service_speaks_for_every_vm(terminal):
    inventory = FakeInventory()
    inventory.managed_service = "EKS"
    inventory.add("vm", "karpenter", "old", managed_by="EKS")
    assert terminal(audit(inventory))[-1].startswith("  mcm sweep")

    inventory.add("vm", "control-plane", "old")
    assert "get a kubeconfig" in terminal(audit(inventory))[-2]


def test_no_sweep_is_suggested_on_the_word_of_a_default_kubeconfig_that_could_show_no_cluster(terminal):
    inventory = FakeInventory()
    inventory.add("vm", "worker", "old")
    blind = {"known": KnownClusters(checked=("a laptop's cluster",), is_blind=True)}

    assert "get a kubeconfig" in terminal(audit(inventory, auditor=blind))[-2]
    chosen = audit(inventory, auditor=blind, witness_flags=("--context=laptop",))
    assert terminal(chosen)[-1].startswith("  mcm sweep")


def test_no_sweep_is_suggested_for_a_read_only_driver(terminal):
    class ReadOnly(FakeInventory):
        delete_resource = None

    inventory = ReadOnly()
    inventory.add("vm", "leak", "old")

    assert suggestion(terminal, inventory) == "mcm audit --provider=fake --cluster=old"


def test_the_terminal_obeys_no_tag(hostile, terminal):
    lines = terminal(hostile)

    assert all(line.isprintable() for line in lines)
    assert sum(printable(HOSTILE) in line for line in lines) >= 3
