"""What the real API does that a driver could mistake, for Gardener's servers."""

import json
from contextlib import nullcontext

import pytest

from mcm.driver import KEEP_TAG, Lock, PowerState, RefusedError, UnavailableError, UnstoppableError
from tests.support.openstack.cloud import PAGE_SIZE, Project, gardener_marks
from tests.support.openstack.drivers import SHOOT, by_name, gardener_driver
from tests.support.waiting import eventually

MARKS = gardener_marks(SHOOT)
CSI = {"cinder.csi.openstack.org/cluster": SHOOT}


@pytest.fixture
def driver(project, proxy):
    return gardener_driver(project.secret(auth_url=proxy.auth_url))


def test_the_outage_of_a_cell_is_a_failure_and_frees_no_parts(project, driver):
    server = project.add_server("worker", MARKS)
    port = project.add_port("worker", MARKS)
    vm = by_name(driver)["worker"]

    with project.cloud.cell_down():
        assert project.member.call("nova", "GET", "/servers/detail?limit=2")["servers"] == []
        with pytest.raises(UnavailableError, match="a cell of Nova is down"):
            by_name(driver)
        with pytest.raises(UnavailableError, match="a cell of Nova is down"):
            driver.delete_vm(vm)
    assert project.server(server) and project.port(port)


def test_servers_that_a_later_page_silently_lacks_are_found(project, driver, proxy):
    names = {f"worker-{number}" for number in range(PAGE_SIZE + 2)}
    for name in names:
        project.add_server(name, MARKS)
    proxy.answer("/servers/detail?marker=", 200, b'{"servers": []}')

    assert set(by_name(driver)) == names


@pytest.mark.parametrize("service", ["/servers", "/ports", "/volumes"])
@pytest.mark.parametrize("body", [b"{}", b"<html></html>"])
def test_a_reply_without_its_list_is_a_failure(driver, proxy, service, body):
    proxy.answer(service, 200, body)

    with pytest.raises(UnavailableError, match="is not OpenStack's"):
        by_name(driver)


def test_a_gateways_404_does_not_mean_that_the_server_is_gone(project, driver, proxy):
    project.add_server("leaked", MARKS)
    vm = by_name(driver)["leaked"]
    proxy.answer(vm.uid, 404, b"<html></html>", {"Content-Type": "text/html"})

    with pytest.raises(UnavailableError, match="did not reach OpenStack"):
        driver.delete_vm(vm)


def test_an_admin_sees_nothing_of_another_project_and_respects_a_persons_lock(project):
    neighbour = Project(project.cloud)
    neighbour.add_server("theirs", MARKS)
    neighbour.add_port("their-leftover", MARKS)
    locked, leaked = (project.add_server(name, MARKS) for name in ("locked", "leaked"))
    driver = gardener_driver(project.secret(project.add_user("admin")))
    listed = by_name(driver)
    project.act(locked, "lock", {"locked_reason": "mine"})

    with pytest.raises(RefusedError, match="deletion protection"):
        driver.delete_vm(listed["locked"])
    driver.delete_vm(listed["leaked"])

    assert sorted(listed) == ["leaked", "locked"]
    eventually(lambda: not project.server(leaked))
    assert project.server(locked)["locked"]


def test_a_deletion_takes_the_port_and_boot_volume_but_no_kept_or_persistent_volume(project, driver):
    server, port, boot = project.add_machine("leaked", SHOOT)
    volumes = {"pvc": CSI | MARKS, "kept": {KEEP_TAG: ""}, "untagged": {}, "leaked-etcd": {}}
    volumes = {name: project.add_volume(name, metadata) for name, metadata in volumes.items()}
    for each in volumes.values():
        project.attach(each, server, delete_on_termination=True)
    driver.lock_vm(vm := by_name(driver)["leaked"])

    driver.delete_vm(vm)

    own = volumes.pop("leaked-etcd")
    eventually(lambda: not (project.volume(boot) or project.port(port) or project.volume(own)))
    assert [project.volume(each)["status"] for each in volumes.values()] == ["available"] * 3
    assert by_name(driver) == {}


def test_a_server_stays_locked_if_its_volume_cannot_be_spared_or_its_deletion_fails(project, driver, proxy):
    server = project.add_server("leaked", MARKS)
    project.attach(project.add_volume("data", CSI), server)
    driver.lock_vm(vm := by_name(driver)["leaked"])

    for request, error in (("os-volume_attachments", RefusedError), ("DELETE ", UnavailableError)):
        proxy.answer(request, 503)
        with pytest.raises(error):
            driver.delete_vm(vm)
        assert driver.list_locks([by_name(driver)["leaked"]]) == {vm.provider_id: Lock.OURS}


def test_what_a_failed_creation_left_is_collected_and_nothing_like_it(project, driver):
    left = project.add_port("failed", MARKS), project.add_volume("failed", MARKS, boot=True)
    project.add_port("building", MARKS)
    project.add_server("building", {})
    project.add_port("unmarked")
    project.add_port("shared", MARKS | gardener_marks("other"))
    project.add_volume("data", MARKS)
    project.add_volume("claim", MARKS | CSI, boot=True)
    project.add_volume("copy", MARKS, source_volid=left[1])
    project.add_port("kept", [*MARKS, KEEP_TAG])

    listed = by_name(driver)
    driver.delete_vm(listed["failed"])

    assert {name: (vm.parts_only, vm.protected) for name, vm in listed.items()} == {
        "failed": (True, False),
        "kept": (True, True),
    }
    eventually(lambda: not (project.port(left[0]) or project.volume(left[1])))


def test_leftovers_stay_if_their_server_appears_after_the_listing(project, driver):
    port, volume = project.add_port("late", MARKS), project.add_volume("late", MARKS, boot=True)
    vm = by_name(driver)["late"]
    project.add_server("late", MARKS, port=port)

    with pytest.raises(RefusedError, match="have changed"):
        driver.delete_vm(vm)
    assert project.port(port) and project.volume(volume)["status"] == "available"


def test_a_server_that_never_launched_cannot_be_stopped_but_is_deleted(project, driver):
    flavor = project.cloud.admin.make("nova", "flavor", name=project.name, ram=2**30, vcpus=1, disk=1)
    server = project.add_server("failed", MARKS, flavorRef=flavor, status="ERROR")
    vm = by_name(driver)["failed"]

    with pytest.raises(UnstoppableError):
        driver.stop_vm(vm)
    driver.delete_vm(vm)

    eventually(lambda: not project.server(server))


@pytest.mark.parametrize("task", ["scheduling", "deleting"])
def test_nothing_of_a_server_is_deleted_while_nova_schedules_or_deletes_it(project, driver, proxy, task):
    server = project.add_server("busy", MARKS, port=project.add_port("busy", MARKS))
    vm = by_name(driver)["busy"]
    busy = json.dumps({"server": project.server(server) | {"OS-EXT-STS:task_state": task}}).encode()
    replies = iter([(200, {"Content-Type": "application/json"}, busy)])
    proxy.intercept = lambda request, forward: next(replies, None) or forward()
    if task == "deleting":  # somebody else's request, which is done by the second read
        project.member.call("nova", "DELETE", f"/servers/{server}")

    with pytest.raises(RefusedError, match="hides its volumes") if task == "scheduling" else nullcontext():
        driver.delete_vm(vm)

    assert not any(each.startswith("DELETE") for each in proxy.requests)


def test_a_locked_server_is_stopped_and_started_and_stays_locked(project, driver):
    server = project.add_server("worker", MARKS)
    driver.lock_vm(by_name(driver)["worker"])

    for change, state in ((driver.stop_vm, PowerState.STOPPED), (driver.start_vm, PowerState.RUNNING)):
        change(by_name(driver)["worker"])
        project.settle(server, "SHUTOFF" if state is PowerState.STOPPED else "ACTIVE")
        assert (by_name(driver)["worker"].state, project.server(server)["locked"]) == (state, True)


def test_a_start_that_nova_accepts_and_does_not_carry_out_is_a_failure(project, driver, proxy):
    project.act(project.add_server("worker", MARKS), "os-stop", then="SHUTOFF")
    proxy.answer("/action", 202)

    with pytest.raises(UnavailableError, match="has not come up"):
        driver.start_vm(by_name(driver)["worker"])


def test_keep_metadata_protects_as_a_keep_tag_does(project, driver):
    project.add_server("kept", MARKS | {KEEP_TAG: "yes"})
    project.add_server("leaked", MARKS)

    assert {name: vm.protected for name, vm in by_name(driver).items()} == {"kept": True, "leaked": False}
