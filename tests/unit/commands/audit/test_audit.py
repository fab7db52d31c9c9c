"""What an audit makes of an account: clusters, statuses, findings and failures."""

import pytest

from mcm.commands.audit.auditor import Auditor
from mcm.commands.audit.orphans import Orphans
from mcm.commands.audit.report import Finding
from mcm.commands.audit.scope import AuditRequest
from mcm.driver import Charge, ManagedCluster, PermissionDeniedError, Role, ThrottledError
from mcm.sources.known import read_known_clusters
from mcm.sources.references import References
from mcm.testing import FakeClock, FakeInventory
from tests.support.audit_scene import add_worker, audit, busy_account, open_account


@pytest.fixture(params=[True, False], ids=["by-region", "at-once"])
def inventory(request):
    return FakeInventory(lists_by_region=request.param)


def findings(report):
    return {each.resource.id: each.finding for each in report.resources()}


def places(report):
    return {(c.region, c.network): sorted(each.resource.id for each in c.resources) for c in report.clusters}


def test_judges_each_cluster_and_resource_and_changes_nothing(tmp_path):
    inventory = busy_account()

    report = audit(inventory, known=["WEB"], cache=tmp_path)

    assert [(c.name, c.status, c.summary.monthly_cost, c.summary.unpriced) for c in report.clusters] == [
        ("old", "unknown", 1005, 1),
        ("web", "known", 84, 0),
        ("eks", "managed", 70, 0),
    ]
    assert findings(report) == {
        **dict.fromkeys(["old-1", "old-1-disk", "old-1-nic", "old-ingress"], "unknown-cluster"),
        **dict.fromkeys(["web-1", "web-1-disk", "web-1-nic", "eks-1"], "in-use"),
        "web-data": "unattached",
    }
    assert report.accounts[0].unmarked == {"vm": 1}
    assert (report.errors, inventory.changes) == ((), [])


def test_an_orphan_is_the_very_vm_that_scan_named(inventory):
    leaked, again = inventory.add("vm", "leaked", "web"), inventory.add("vm", "again", "web")
    inventory.add("vm", "other", "old")
    asked = []

    def find_orphans(names):
        asked.append(names)
        return Orphans(
            verdicts=dict.fromkeys(
                [(leaked.provider_id, leaked.uid), (again.provider_id, "an earlier uid")], Finding.ORPHAN
            )
        )

    report = audit(inventory, known=["web"], auditor={"find_orphans": find_orphans})

    assert findings(report) == {"leaked": "orphan", "again": "in-use", "other": "unknown-cluster"}
    assert asked == [{"web"}]


def test_shows_a_reused_name_apart_for_each_region_and_network(inventory):
    add_worker(inventory, "a", "dev", network="net-1")
    add_worker(inventory, "b", "dev")
    inventory.change("b-nic", network="net-2")
    inventory.add("disk", "whose", "dev")
    inventory.add("vm", "c", "dev", region="south", network="net-3")
    inventory.add("disk", "c-data", "dev", region="south")

    assert places(audit(inventory)) == {
        ("north", "net-1"): ["a", "a-disk", "a-nic"],
        ("north", "net-2"): ["b", "b-disk", "b-nic"],
        ("north", ""): ["whose"],
        ("south", "net-3"): ["c", "c-data"],
    }
    assert list(places(audit(inventory, networks=("net-2",)))) == [("north", "net-2")]
    assert list(places(audit(inventory, regions=("south",)))) == [("south", "net-3")]


def test_a_global_resource_joins_its_cluster_only_if_that_has_one_place():
    inventory = FakeInventory(lists_by_region=False)
    inventory.add("vm", "a", "dev", network="net-1")
    inventory.add("ip", "api", "dev", region="global")
    assert places(audit(inventory)) == {("north", "net-1"): ["a", "api"]}

    inventory.add("vm", "b", "dev", region="south", network="net-1")
    assert places(audit(inventory))["global", ""] == ["api"]


def test_a_resource_of_two_clusters_is_counted_once_and_is_not_unknown_if_one_is_known(inventory):
    inventory.add("disk", "both", clusters=("old", "web"))
    inventory.add("disk", "one", "old")

    whole, narrowed = audit(inventory, known=["web"]), audit(inventory, known=["web"], clusters=("old",))

    assert [(each.resource.id, each.cluster) for each in whole.resources()] == [
        ("one", "old"),
        ("both", "web"),
    ]
    assert findings(whole) == {"one": "unknown-cluster", "both": "unattached"}
    assert findings(narrowed) == {"one": "unknown-cluster", "both": "shared"}


def test_a_cluster_is_chosen_by_its_exact_name(inventory):
    for name in ("dev", "dev-2", "Dev"):
        inventory.add("vm", name, name)

    assert list(findings(audit(inventory, clusters=("dev",)))) == ["dev"]


def test_a_name_that_matches_only_in_another_letter_case_is_an_error_and_not_a_clean_account(inventory):
    inventory.add("vm", "leak", "ci-7")

    assert "spelled ci-7" in audit(inventory, clusters=("CI-7",)).errors[0].message
    assert not audit(inventory, clusters=("ci-7",)).errors


@pytest.mark.parametrize(("provider", "marked"), [("openstack", "team-ci-7"), ("aws", "shoot--team--ci-7")])
def test_a_name_without_its_namespace_or_project_is_an_error_and_not_a_clean_account(
    inventory, provider, marked
):
    def errors(*clusters, known=()):
        auditor = Auditor(
            open_account=lambda _: open_account(inventory, FakeClock()),
            clock=FakeClock(),
            known=read_known_clusters({}, known),
        )
        return auditor.audit(AuditRequest(provider=provider, clusters=clusters)).errors

    inventory.add("vm", "worker", marked)

    assert f"may have it as {marked}" in errors("ci-7")[0].message
    assert not (errors("ci-7", marked) or errors("ci-7", known=[marked]) or errors("i-7"))


def test_a_resource_that_a_managed_cluster_also_marks_is_not_an_unknown_clusters(inventory):
    inventory.add("vm", "node", "prod", managed_by="EKS")
    inventory.add("disk", "both", clusters=("old", "prod"))
    inventory.add("disk", "one", "old")

    for clusters in ((), ("old",)):
        found = findings(audit(inventory, clusters=clusters))
        assert (found["one"], found["both"]) == ("unknown-cluster", "shared")


def test_only_what_can_be_attached_is_ever_unattached(inventory):
    inventory.kinds = (*inventory.kinds, "bucket")
    for kind in ("network", "snapshot", "bucket", "ip"):
        inventory.add(kind, kind, "web")
    inventory.add("ip", "egress", "web")
    inventory.add("nat-gateway", "nat", "web", uses=("egress",))

    found = findings(audit(inventory, known=["web"]))

    assert found == {
        **dict.fromkeys(["network", "snapshot", "bucket", "egress", "nat"], "in-use"),
        "ip": "unattached",
    }


def test_a_loose_volume_with_no_mark_is_priced_and_is_in_use_if_a_persistent_volume_names_it(
    inventory, tmp_path
):
    inventory.prices = {"ssd": 0.1}
    for name in ("lost", "unmounted", "mounted"):
        inventory.add("disk", name, role=Role.VOLUME, charges=(Charge("ssd", 2000),))
    inventory.attach("mounted", inventory.add("vm", "node").id)
    inventory.add("disk", "somebody-elses")
    inventory.add("disk", "adopted", "old", role=Role.VOLUME)
    witness = References(
        names={("PersistentVolume", name): "PersistentVolume a" for name in ("unmounted", "adopted")}
    )

    report = audit(inventory, cache=tmp_path, auditor={"references": [References(), witness]})

    assert findings(report) == {"lost": "unattached", "unmounted": "in-use", "adopted": "in-use"}
    assert report.summarize([Finding.UNATTACHED]).monthly_cost == 200
    assert list(findings(audit(inventory, clusters=("old",)))) == ["adopted"]


@pytest.fixture
def with_service(inventory):
    inventory.managed_service = "EKS"
    inventory.managed_clusters = [ManagedCluster(name="Prod", region="north", other_names=("3fa9",))]
    inventory.add("vm", "karpenter", "deleted", managed_by="EKS")
    inventory.add("load-balancer", "far", "elsewhere", managed_by="EKS", region="south")
    inventory.add("disk", "plain", "prod")
    inventory.add("disk", "hashed", "3fa9")
    return inventory


def statuses(report):
    return {each.name: (each.status, each.evidence, each.unchecked) for each in report.clusters}


def test_the_managed_service_decides_which_clusters_are_managed_whatever_the_marks(with_service):
    with_service.add("ip", "both", clusters=("deleted", "prod"), managed_by="EKS")

    report = audit(with_service)

    assert statuses(report) == {
        **dict.fromkeys(["prod", "3fa9"], ("managed", "EKS", False)),
        **dict.fromkeys(["deleted", "elsewhere"], ("unknown", "EKS has no such cluster", False)),
    }
    abandoned = [each.resource.id for each in report.resources() if each.resource.abandoned_by]
    assert (sorted(abandoned), report.warnings) == (["far", "karpenter"], ())


def test_marked_clusters_stay_managed_where_the_service_cannot_be_asked(with_service):
    by_region = with_service.lists_by_region
    with_service.fail("list_managed_clusters", PermissionDeniedError("denied"), region="north" * by_region)

    report = audit(with_service)

    assert statuses(report)["deleted"] == ("managed", "EKS", True)
    assert statuses(report)["elsewhere"][0] == ("unknown" if by_region else "managed")
    assert [each.message for each in report.warnings] == ["its clusters were not checked: denied"]
    assert not report.errors


def test_untagged_parts_follow_their_vm_into_its_share_and_a_volume_does_not(inventory):
    add_worker(inventory, "a", "dev", tags={"team": "blue"})
    inventory.add("ip", "address", "dev", attached_to=("a-nic",))
    inventory.add("disk", "volume", "dev", role=Role.VOLUME, attached_to=("a",))
    inventory.add("disk", "own", "dev", tags={"team": "red"}, attached_to=("a",))

    shares = audit(inventory, group_by="tag:team").shares()

    assert {share.value: sorted(each.resource.id for each in share.resources) for share in shares} == {
        "blue": ["a", "a-disk", "a-nic", "address"],
        "red": ["own"],
        None: ["volume"],
    }


def test_a_denied_region_and_a_failing_kind_spoil_nothing_else():
    inventory = busy_account()
    inventory.fail("list_resources", PermissionDeniedError("denied by policy"), times=None, region="south")
    inventory.fail("list_resources", KeyError("bug"), kind="ip", region="north")

    report = audit(inventory)

    assert {each.name for each in report.clusters} == {"old", "web"}
    assert [(each.object, each.message[:26]) for each in report.errors] == [
        ("fake account fake-account, south", "denied by policy"),
        ("fake account fake-account, north, ip", "the driver raised KeyError"),
    ]


def test_an_unreachable_region_is_an_error_only_if_it_was_asked_for(inventory):
    inventory.add("vm", "a", "dev")
    inventory.unreachable = {"south"}

    whole, north = audit(inventory), audit(inventory, regions=("north",))

    assert [each.object for each in whole.errors] == ["fake account fake-account, south"]
    assert not north.errors
    assert list(findings(whole)) == list(findings(north)) == ["a"]


@pytest.mark.parametrize(("times", "listed"), [(3, ["a"]), (None, [])])
def test_a_throttled_listing_is_repeated_a_few_times(inventory, times, listed):
    inventory.add("vm", "a", "dev")
    inventory.fail("list_resources", ThrottledError("slow down"), times=times, kind="vm")

    report = audit(inventory, regions=("north",))

    assert list(findings(report)) == listed
    assert [each.message for each in report.errors] == ([] if listed else ["slow down"])


def test_a_mistyped_region_is_an_error_and_not_an_empty_region(inventory):
    (error,) = audit(inventory, regions=("nrth",)).errors

    assert "no enabled region 'nrth'; choose from north, south" in error.message


def test_an_account_is_audited_once_and_a_failing_one_spoils_no_other():
    first, second, broken = busy_account(), FakeInventory("second"), FakeInventory("broken")
    second.add("vm", "old-1", "old")
    broken.fail("account_id", PermissionDeniedError("the login has expired"))
    by_profile = {"a": first, "also-a": first, "b": second, "c": broken}
    opener = {"open_account": lambda name: open_account(by_profile[name], FakeClock(), name)}

    report = audit(None, accounts=tuple(by_profile), clusters=("old",), auditor=opener)

    assert [(each.id, each.selector) for each in report.accounts] == [("fake-account", "a"), ("second", "b")]
    assert [(c.account.id, len(c.resources)) for c in report.clusters] == [("fake-account", 4), ("second", 1)]
    assert [str(each) for each in report.errors] == ["fake account c: the login has expired"]
