import pytest

from mcm.kube.api import Forbidden, Unreachable
from tests.support.cluster_api_bench import Bench, reasons
from tests.support.cluster_api_scene import INFRA, Workload

MACHINES = "machines.cluster.x-k8s.io"
DENIED = Forbidden("machines", "access is denied")


@pytest.fixture(params=["v1beta1", "v1beta2"])
def bench(request):
    return Bench(request.param)


@pytest.fixture
def prod(bench):
    """With one worker and one orphan."""
    cluster = bench.cluster()
    cluster.add_machine("worker", "fake:///worker")
    bench.vms("worker", "leaked")
    return cluster


def test_either_object_claims_by_provider_id_whatever_the_names(bench, prod):
    prod.add_core_machine("a", "fake:///zone/BY-CORE")
    prod.add_infra_machine("b", "fake:///by-infra")
    bench.vms("by-core", "by-infra")

    seen = reasons(bench.run_pass())

    assert seen == dict.fromkeys(("worker", "by-core", "by-infra"), "Claimed") | {"leaked": "NoMachine"}
    assert bench.deleted == ["leaked"]


@pytest.mark.parametrize("phase", ["", "Pending", "Running", "Failed", "Deleting"])
def test_a_machine_without_a_provider_id_keeps_every_vm_of_its_name(bench, prod, phase):
    prod.add_core_machine("new", phase=phase)
    prod.add_infra_machine("bare")
    for number, name in enumerate(("new", "new", "machine-of-new", "bare", "bare")):
        bench.cloud.add_machine(f"fake:///{number}", name)

    assert reasons(bench.run_pass()).items() >= dict.fromkeys("01234", "InFlight").items()
    assert bench.deleted == ["leaked"]
    assert bench.records().keys() == {"leaked"}


@pytest.mark.parametrize(
    ("machine", "vm"), [("windows-pool-x7k2p", "windows-p-x7k2p"), ("win-pool-abcde-x7k2p", "win-pool-x7k2p")]
)
def test_an_unrecorded_windows_vm_is_kept_under_its_shortened_name(bench, prod, machine, vm):
    prod.add_infra_machine(machine)
    bench.vms(vm)

    assert reasons(bench.run_pass())[vm] == "InFlight"
    assert bench.deleted == ["leaked"]


@pytest.mark.parametrize("namespace", ["", "team"])
@pytest.mark.parametrize("home", ["team", "elsewhere"])
def test_other_clusters_machines_claim_too(bench, prod, namespace, home):
    other = Workload(bench.control, home, "other", "GCP")
    other.add_core_machine("a", "fake:///by-core")
    other.add_infra_machine("b", "fake:///by-infra")
    other.add_infra_machine("coming")
    other.add_machine("leaked", "fake:///another-vm")
    bench.vms("by-core", "by-infra", "coming")

    bench.run_pass(namespace=namespace)

    assert bench.deleted == ["leaked"]
    assert bench.records().keys() == {"leaked"}


def test_objects_without_the_cluster_label_claim(bench, prod):
    prod.put(INFRA, "GCPMachine", "by-hand", {"spec": {"providerID": "fake:///by-hand"}})
    bench.vms("by-hand")

    bench.run_pass()

    assert bench.deleted == ["leaked"]


@pytest.mark.parametrize("namespace", ["", "team"])
def test_a_gardener_machine_claims_a_vm_with_cluster_apis_marks(bench, prod, namespace):
    bench.control.in_namespace("shoot").add_machine("adopted", provider_id="fake:///adopted")
    bench.vms("adopted")

    bench.run_pass(namespace=namespace)

    assert bench.deleted == ["leaked"]


@pytest.mark.parametrize("namespace", ["", "shoot"])
def test_cluster_apis_machines_claim_vms_with_gardeners_marks(bench, prod, namespace):
    shoot = bench.control.in_namespace("shoot")
    shoot.add_class("pool")
    shoot.add_machine("own", provider_id="fake:///own")
    prod.add_infra_machine("adopted", "fake:///adopted")
    bench.vms("own", "adopted")

    bench.run_pass("shoot", namespace=namespace)

    assert bench.deleted == ["leaked"]


def test_the_other_apis_machines_delay_deletion_while_they_cannot_be_read(bench, prod):
    collector = bench.collector()
    bench.rbac.denied["machines.machine.sapcloud.io", ""] = Unreachable("machines", "no answer")
    assert collector.run_pass().problems
    assert bench.deleted == []

    bench.run_pass(api="cluster-api")

    assert bench.deleted == ["leaked"]


def test_access_to_one_namespace_is_enough(bench, prod):
    for resource in (MACHINES, f"gcpmachines.{INFRA}", "clusters.cluster.x-k8s.io"):
        bench.rbac.denied[resource, ""] = DENIED
    for namespace in ("", "team"):
        bench.rbac.denied["machines.machine.sapcloud.io", namespace] = DENIED

    assert not bench.run_pass(namespace="team", require_all=False).problems
    assert bench.deleted == ["leaked"]


def test_a_kind_that_may_be_read_everywhere_is_although_another_may_not(bench, prod):
    Workload(bench.control, "elsewhere", "other", "GCP").add_machine("theirs", "fake:///theirs")
    bench.vms("theirs")
    bench.rbac.denied[f"gcpmachines.{INFRA}", ""] = DENIED

    bench.run_pass(namespace="team", require_all=False)

    assert bench.deleted == ["leaked"]


def test_access_that_was_lost_does_not_hide_a_claim(bench, prod):
    Workload(bench.control, "elsewhere", "other", "GCP").add_core_machine("theirs", "fake:///theirs")
    bench.vms("theirs")
    collector = bench.collector(namespace="team")
    collector.run_pass()

    bench.rbac.denied[MACHINES, ""] = DENIED

    assert collector.run_pass().problems == (DENIED.problem,)
    assert bench.deleted == ["leaked"]


def test_rejected_credentials_are_not_taken_for_narrow_access(bench, prod):
    class Unauthorized(Forbidden):
        pass

    collector = bench.collector(namespace="team")
    bench.rbac.denied[MACHINES, ""] = Unauthorized("machines", "the credentials were rejected")
    collector.run_pass()
    assert bench.deleted == []

    bench.rbac.denied.clear()
    collector.run_pass()
    assert bench.deleted == ["leaked"]


def test_a_healthy_cluster_reads_no_other_namespace(bench):
    bench.cluster().add_machine("worker", "fake:///worker")
    bench.vms("worker")
    collector = bench.collector()
    for resource in (MACHINES, "machines.machine.sapcloud.io"):
        bench.rbac.denied[resource, ""] = Unreachable("machines", "was read")

    outcome = collector.run_pass()

    assert (outcome.problems, reasons(outcome)) == ((), {"worker": "Claimed"})


def test_five_launches_for_one_machine_keep_the_recorded_one_and_report_the_rest_capa_5794(bench):
    cluster = bench.cluster(provider="AWS")
    cluster.add_machine("worker", phase="Provisioning")
    for number in range(5):
        bench.cloud.add_machine(f"fake:///{number}", "worker")
    collector = bench.collector()
    assert set(reasons(collector.run_pass()).values()) == {"InFlight"}

    cluster.add_machine("worker", "fake:///4")

    assert reasons(collector.run_pass()) == dict.fromkeys("0123", "MassDeletion") | {"4": "Claimed"}


def test_the_vm_of_an_infrastructure_machine_that_outlives_its_machine_is_kept_and_shown(bench, prod):
    prod.add_machine("outlived", "fake:///outlived"), bench.vms("outlived")
    bench.control.delete(bench.control.find("cluster.x-k8s.io", "Machine"), "machine-of-outlived", "team")

    findings = bench.run_pass().assessment.findings.values()

    assert [each.vm.machine_name for each in findings if each.verdict.unclaimed] == ["outlived"]
    assert bench.deleted == ["leaked"]
