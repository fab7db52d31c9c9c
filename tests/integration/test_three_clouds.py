"""Gardener on AWS, GCP and Azure at once: the command as a process, then the collector over real SDKs."""

import pytest

from mcm.cloud.plugins import Plugins
from mcm.controllers.orphans.policy import Deletion, Rules
from mcm.kube.resources import GARDENER, ORPHAN_VMS
from mcm.operator.config import Config
from mcm.sources.connection import ConnectionOptions
from mcm.testing.fakes.clock import FakeClock
from mcm.testing.fakes.cluster import FakeCluster
from mcm.testing.loop import ManualOperator
from tests.integration.accounts import PROVIDERS, three_accounts
from tests.integration.process import AT_ONCE
from tests.support.clouds.arm import gardener_tags, node_provider_id
from tests.support.clouds.arm_api import call


@pytest.fixture
def accounts(monkeypatch):
    with three_accounts() as accounts:
        for name, value in accounts.env.items():
            monkeypatch.setenv(name, value)
        yield accounts


def test_one_process_deletes_an_orphan_and_spares_a_crash_looping_vm_in_each_cloud(
    plane, scene, accounts, start_mcm, request
):
    def tidy():
        for kind in ("MachineClass", "Machine"):
            resource = plane.client.find(GARDENER, kind)
            for each in plane.client.list(resource, dict, scene.namespace).items:
                plane.client.delete(resource, each["metadata"]["name"], scene.namespace)

    request.addfinalizer(tidy)
    spared = []
    for account in accounts:
        prefix = f"{scene.namespace}-{account.provider.lower()}"
        account.add_class(scene)
        account.add_gardener_vm(scene, f"{prefix}-leaked")
        account.add_gardener_vm(scene, f"{prefix}-looping")
        scene.add_machine(f"{prefix}-looping", phase="CrashLoopBackOff")
        spared.append(f"{prefix}-looping")

    mcm = start_mcm(
        f"--kubeconfig={plane.kubeconfig}", "-n", scene.namespace, "--orphan-grace-period=1s", env=AT_ONCE
    )

    mcm.wait(lambda: len(mcm.logged("recorded", state="Deleted")) == 3)
    assert mcm.metric("mcm_safety_vms", reason="CrashLoopBackOff") == 3
    assert mcm.stop() == 0
    assert accounts.names() == sorted(spared)
    assert not [name for name in accounts.azure.cloud.names() if "leaked" in name]
    records = plane.client.list(ORPHAN_VMS, dict, scene.namespace).items
    assert sorted(each["spec"]["provider"] for each in records) == ["aws", "azure", "gcp"]


class Shoot(FakeCluster):
    def __init__(self):
        self.clock = FakeClock()
        super().__init__(self.clock, "shoot")
        config, options = (
            Config(rules=Rules(deletion=Deletion.AUTO, grace=0, quarantine=0)),
            ConnectionOptions(namespace="shoot"),
        )
        self._operator = ManualOperator(self, self.clock, Plugins.discover(), config, options)

    def run_pass(self):
        outcome = self._operator.run_pass("shoot")
        assert not outcome.problems
        return sorted(
            (each.vm.machine_name, each.verdict.reason) for each in outcome.assessment.findings.values()
        )

    def states(self):
        records = self.list(ORPHAN_VMS, dict).items
        return {each["status"]["machine"]: each["status"]["state"] for each in records}


@pytest.fixture
def shoot():
    return Shoot()


@pytest.mark.parametrize("provider", PROVIDERS)
def test_a_retrys_vm_is_kept_and_a_running_machines_namesake_held_mcm_583_589(accounts, shoot, provider):
    account = accounts[provider]
    account.add_class(shoot)
    for name, phase in (("looping", "CrashLoopBackOff"), ("creating", ""), ("stray", "Running")):
        account.add_gardener_vm(shoot, name)
        shoot.add_machine(name, phase=phase)
    account.add_gardener_vm(shoot, "leak")

    assert shoot.run_pass() == [
        ("creating", "InFlight"),
        ("leak", "NoMachine"),
        ("looping", "CrashLoopBackOff"),
        ("stray", "UnknownProviderID"),
    ]
    assert account.names() == ["creating", "looping", "stray"]


@pytest.mark.parametrize("provider", PROVIDERS)
def test_an_orphan_on_page_two_is_found_mcm_azure_207(accounts, shoot, provider):
    account, workers = accounts[provider], [f"worker-{number}" for number in range(4)]
    account.add_class(shoot)
    for name in workers:
        shoot.add_machine(name, provider_id=account.add_gardener_vm(shoot, name))
    account.add_gardener_vm(shoot, "zz-leaked")

    assert shoot.run_pass()[-1] == ("zz-leaked", "NoMachine")
    assert account.names() == workers


def test_one_breaker_counts_all_clouds_cloud_custodian_3477(accounts, shoot):
    ids = {}
    for account in accounts:
        account.add_class(shoot)
        for name in (f"{account.provider.lower()}-{number}" for number in range(2)):
            ids[name] = account.add_gardener_vm(shoot, name)
    shoot.add_machine("aws-0", provider_id=ids["aws-0"])

    assert [reason for _, reason in shoot.run_pass()] == ["Claimed", *["MassDeletion"] * 5]
    assert accounts.names() == sorted(ids)

    for name in ("azure-0", "gcp-0", "gcp-1"):
        shoot.add_machine(name, provider_id=ids[name])
    accounts["GCP"].add_gardener_vm(shoot, "later")
    shoot.run_pass()
    assert accounts.names() == sorted(ids)


def test_gcp_ids_in_either_spelling_are_one_vm_and_a_stopped_orphan_goes(accounts, shoot):
    gce = accounts.gcp.cloud
    accounts.gcp.add_class(shoot)
    shoot.add_machine("renamed", provider_id=gce.add_instance("worker").node_provider_id)
    shoot.add_node("node", provider_id=gce.add_instance("live").node_provider_id)
    gce.add_instance("protected", deletion_protection=True)
    gce.add_instance("stopped", status="TERMINATED")

    assert dict(shoot.run_pass()) == {
        "worker": "Claimed",
        "live": "LiveNode",
        "protected": "Protected",
        "stopped": "NoMachine",
    }
    assert gce.names() == ["live", "protected", "worker"]


def test_azure_ids_that_differ_in_case_are_one_vm_autoscaler_1711(accounts, shoot):
    arm = accounts.azure.cloud
    accounts.azure.add_class(shoot)
    for name in ("Short", "Long", "Live", "leaked"):
        arm.add_machine(name)
    shoot.add_machine("a", provider_id="azure:///WestEurope/SHORT")
    shoot.add_machine("b", provider_id=node_provider_id("long").upper().replace("AZURE:", "azure:"))
    shoot.add_node("c", provider_id=node_provider_id("LIVE"))

    assert dict(shoot.run_pass()) == {
        "short": "Claimed",
        "long": "Claimed",
        "live": "LiveNode",
        "leaked": "NoMachine",
    }
    assert arm.vm_names() == ["live", "long", "short"]


def test_the_nic_of_a_failed_creation_goes_after_its_machine_mcm_544(accounts, shoot):
    arm = accounts.azure.cloud
    accounts.azure.add_class(shoot)
    arm.add_nic("over-quota-nic")
    shoot.add_machine("over-quota", phase="CrashLoopBackOff")
    assert shoot.run_pass() == [("over-quota", "CrashLoopBackOff")]
    assert arm.names() == ["over-quota-nic"]

    shoot.remove_machine("over-quota")

    assert shoot.run_pass() == [("over-quota", "NoMachine")]
    assert arm.names() == []


def test_a_reserved_nic_is_retried_later_and_nothing_waits_karpenter_azure_92(accounts, shoot):
    arm = accounts.azure.cloud
    accounts.azure.add_class(shoot)
    shoot.add_machine("worker", provider_id=arm.add_machine("worker"))
    arm.add_nic("failed-nic")
    arm.reserved_nics.add("failed-nic")
    arm.add_machine("leaked")

    shoot.run_pass()
    shoot.run_pass()
    assert shoot.states() == {"failed": "DeleteFailed", "leaked": "Deleted"}
    assert len(list(filter(call("DELETE", "failed-nic"), arm.requests))) == 1

    arm.reserved_nics.clear()
    shoot.clock.advance(180)
    shoot.run_pass()
    assert arm.names() == ["worker", "worker-nic", "worker-os-disk"]


@pytest.mark.parametrize("pools", [([], [("etcd", 0)]), ([("etcd", 0)], []), ([("etcd", 0)], [("log", 1)])])
def test_classes_with_other_data_disks_see_one_leftover_and_between_them_delete_it(accounts, shoot, pools):
    arm = accounts.azure.cloud
    for number, data_disks in enumerate(pools):
        accounts.azure.add_class(shoot, f"pool-{number}", data_disks=data_disks)
    shoot.add_machine("worker", provider_id=arm.add_machine("worker"))
    for machine, tags in (("failed", {}), ("wanted", {"mcm-safety-keep": ""})):
        arm.add_nic(f"{machine}-nic")
        arm.add_disk(f"{machine}-etcd-0-data-disk", gardener_tags() | tags)
    arm.add_disk("failed-unknown-7-data-disk")

    assert shoot.run_pass() == [("failed", "NoMachine"), ("wanted", "Protected"), ("worker", "Claimed")]
    shoot.run_pass()

    assert sorted(arm.deleted) == ["failed-etcd-0-data-disk", "failed-nic"]
