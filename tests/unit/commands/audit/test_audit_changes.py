"""What `--compare` calls new, gone and changed, and what it leaves undecided."""

import csv
import io
import json
from datetime import UTC, datetime
from pathlib import Path

import pytest

from mcm.cli.reports.audit import print_report
from mcm.commands.audit.changes import EarlierReport
from mcm.commands.audit.formats.documents import render_csv, render_json
from mcm.commands.audit.formats.markdown import render_markdown
from mcm.commands.audit.formats.page import render_html
from mcm.commands.audit.scope import AuditRequest
from mcm.driver import Charge, PermissionDeniedError, PowerState, Role
from mcm.errors import Failure
from mcm.testing import FakeInventory
from tests.support.audit_scene import add_worker, audit, busy_account

RELEASE_0_2_0 = Path(__file__).parents[3] / "fixtures/audit-0.2.0.json"
"""Its audit of `busy_account`, in which the disks and addresses of the south could not be listed."""
REQUEST = AuditRequest(provider="fake")
DENIED = PermissionDeniedError("denied")


@pytest.fixture
def inventory():
    return busy_account()


@pytest.fixture
def save(tmp_path):
    def write(inventory, **request):
        path = tmp_path / "earlier.json"
        path.write_text("".join(render_json(audit(inventory, known=["web"], cache=tmp_path, **request))))
        return path

    return write


@pytest.fixture
def compare(tmp_path):
    def run(inventory, path, known=("web",), **request):
        earlier = EarlierReport.read(path, REQUEST)
        return audit(inventory, known=known, cache=tmp_path, auditor={"earlier": earlier}, **request)

    return run


def changes(report):
    return {each.latest.resource.id: each.name for each in report.changes.items}


def test_every_format_shows_what_is_new_what_has_gone_and_the_change_in_cost(
    inventory, save, compare, capsys
):
    earlier = save(inventory)
    inventory.remove("web-data")
    inventory.change("old-1", state=PowerState.STOPPED)
    inventory.add("vm", "fresh", "new", charges=(Charge("small"),))

    report = compare(inventory, earlier)

    print_report(report, [])
    for text in (capsys.readouterr().out, "".join(render_markdown(report)), "".join(render_html(report))):
        assert "1 new, 1 gone, 1 changed; -939.00 USD a month." in text and "web-data" in text
    document = json.loads("".join(render_json(report)))["changes"]
    costs = {
        name: [(e["id"], e["monthlyCostChange"]) for e in document[name]]
        for name in ("new", "gone", "changed")
    }
    assert costs == {"new": [("fresh", 70)], "gone": [("web-data", -9)], "changed": [("old-1", -1000)]}
    assert (document["monthlyCostChange"], document["partial"]) == (-939, False)
    rows = list(csv.DictReader(io.StringIO("".join(render_csv(report)))))
    assert {row["id"]: row["change"] for row in rows if row["change"]} == changes(report)
    assert sum(float(row["monthlyCost"] or 0) for row in rows) == report.summarize().monthly_cost


def test_a_cluster_that_has_died_since_is_a_change(inventory, save, compare):
    report = compare(inventory, save(inventory), known=())

    assert changes(report) == dict.fromkeys(["web-1", "web-1-disk", "web-1-nic", "web-data"], "changed")
    assert "unknown-cluster (was in-use)" in "".join(render_markdown(report))


def test_a_leak_is_not_resolved_because_its_managed_service_cannot_be_asked(inventory, save, compare):
    inventory.managed_service = "EKS"
    earlier = save(inventory)
    inventory.fail("list_managed_clusters", DENIED, times=None)

    report = compare(inventory, earlier)

    assert (changes(report), [each.resource.id for each in report.changes.not_compared]) == ({}, ["eks-1"])


@pytest.mark.parametrize("failing", [{"kind": "disk"}, {"kind": "vm"}, {"region": "north"}])
def test_what_a_failed_listing_hides_is_neither_gone_nor_new_afterwards(inventory, save, compare, failing):
    inventory.add("ip", "released", "old", region="south")
    whole = save(inventory)
    inventory.remove("released")
    inventory.fail("list_resources", DENIED, times=None, **failing)

    report = compare(inventory, whole)
    assert changes(report) == {"released": "gone"} and report.changes.is_partial

    partial = save(inventory)
    inventory.clear_faults()
    inventory.add("ip", "reserved", "old", region="south")
    report = compare(inventory, partial)
    assert changes(report) == {"reserved": "new"} and report.changes.is_partial


@pytest.mark.parametrize(
    "narrowing", [{"clusters": ("eks",)}, {"regions": ("south",)}, {"networks": ("net",)}]
)
def test_what_either_audit_left_out_is_neither_new_nor_gone(inventory, save, compare, narrowing):
    inventory.change("eks-1", network="net")
    narrow = save(inventory, **narrowing)
    inventory.add("vm", "eks-2", "eks", region="south", network="net")
    assert changes(compare(inventory, narrow)) == {"eks-2": "new"}

    whole = save(inventory)
    for name in ("eks-2", "old-ingress"):
        inventory.remove(name)
    assert changes(compare(inventory, whole, **narrowing)) == {"eks-2": "gone"}


def test_another_account_is_neither_new_nor_gone(inventory, save, compare):
    other = FakeInventory("other")
    other.add("vm", "a", "old")

    report = compare(other, save(inventory))

    assert (changes(report), len(report.changes.not_compared)) == ({}, 10)


def test_a_report_of_0_2_0_is_compared_only_on_what_it_examined(inventory, compare):
    before, after = datetime(2020, 1, 1, tzinfo=UTC), datetime(2100, 1, 1, tzinfo=UTC)
    inventory.remove("web-data")
    inventory.change("old-ingress", charges=(Charge("small"),))
    inventory.add("disk", "fresh", "old", charges=(Charge("ssd", 10),))
    inventory.add("nic", "of-a-new-cluster", "young")
    inventory.add("disk", "just-lost", role=Role.VOLUME, created=after)
    inventory.add("disk", "long-lost", role=Role.VOLUME, created=before)
    inventory.add("nat-gateway", "of-a-new-kind", "old")
    inventory.add("disk", "was-denied", "eks", region="south")
    add_worker(inventory, "left-out", "other")

    report = compare(inventory, RELEASE_0_2_0)

    assert changes(report) == {
        "web-data": "gone",
        **dict.fromkeys(["fresh", "of-a-new-cluster", "just-lost"], "new"),
    }
    assert report.changes.monthly_cost == -8


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (None, "cannot be read"),
        ("", "it is empty"),
        ("id,kind\n", "not JSON"),
        ('{"clusters": []}', "not an audit's report"),
        (RELEASE_0_2_0.read_text().replace('"fake"', '"gcp"'), "a report on gcp"),
    ],
    ids=["missing", "empty", "csv", "other-json", "other-provider"],
)
def test_a_file_that_is_not_this_providers_report_is_named_with_its_fault(tmp_path, text, cause):
    path = tmp_path / "last.json"
    if text is not None:
        path.write_text(text)

    with pytest.raises(Failure, match=rf"last\.json: .*{cause}"):
        EarlierReport.read(path, REQUEST)
