"""Real processes are killed, restarted and stalled. Nothing owned is lost, and the work completes."""

import contextlib
import selectors
import socket
import socketserver
import ssl
import threading
from urllib.parse import urlsplit

import pytest

from tests.support.clouds.ec2 import action
from tests.support.waiting import eventually

FLAGS = (
    "--machine-safety-orphan-vms-period=300ms",
    "--orphan-grace-period=1s",
    "--mass-deletion-count=10",
    "--leader-elect-lease-duration=4s",
    "--leader-elect-renew-deadline=3s",
    "--leader-elect-retry-period=300ms",
)
TERMINATE = action("TerminateInstances")


def owned_vm(shoot, name):
    """In the order of a machine controller: the Machine, its VM, then the provider ID."""
    shoot.scene.add_machine(name, phase="Pending")
    vm = shoot.vm(name)
    shoot.scene.add_machine(name, provider_id=vm.provider_id)
    return vm


def wait_until_deleted(shoot, mcm, vms):
    """Exactly these, each with a closed record; and a further pass adds none."""
    mcm.wait(lambda: all(shoot.state(vm) == "Deleted" for vm in vms), "the records close")
    mcm.wait_for_passes(errors=0)
    assert shoot.deleted == sorted(vm.name for vm in vms)


def test_the_api_server_restarts_in_the_middle_of_a_deletion(shoot):
    begun, waiting, claimed = shoot.vm("begun"), shoot.vm("waiting"), owned_vm(shoot, "claimed")
    call = shoot.ec2.hang(when=TERMINATE)
    mcm = shoot.start(*FLAGS, "--concurrent-deletions=1")
    mcm.wait(call.reached.is_set, "a deletion begins")

    shoot.plane.stop_api_server()
    try:
        mcm.wait(lambda: mcm.metric("mcm_safety_leader") == 0, "the lease lapses")
        call.release()
        mcm.wait_for_log("outcome not recorded")
        unseen = shoot.vm("unseen")
        blind = shoot.start(*FLAGS, "--leader-elect=false")
        blind.wait_for_log("discovery failed")
        blind.kill()
        assert len(shoot.deleted) == 1
    finally:
        shoot.plane.start_api_server()
    owned_vm(shoot, "afterwards")

    wait_until_deleted(shoot, mcm, [begun, waiting, unseen])
    assert shoot.state(claimed) is None


def test_the_cloud_restarts_between_two_pages_and_during_a_deletion(shoot):
    ec2 = shoot.ec2
    ec2.page_size = 2

    @contextlib.contextmanager
    def outage(fault):
        mcm.wait(fault.reached.is_set, "the call is made")
        errors = len(mcm.logged("pass error"))
        ec2.__exit__(None, None, None)
        try:
            yield
            mcm.wait(lambda: len(mcm.logged("pass error")) > errors, "a listing fails")
        finally:
            ec2.__enter__()

    leaked = [shoot.vm("leaked-1"), shoot.vm("leaked-2")]
    page = ec2.hang(when=lambda request: "NextToken" in request.form)
    mcm = shoot.start(*FLAGS)
    with outage(page):
        owned_vm(shoot, "newcomer")
    call = ec2.hang(when=TERMINATE)
    leaked.append(shoot.vm("leaked-3"))
    with outage(call):
        owned_vm(shoot, "latecomer")

    wait_until_deleted(shoot, mcm, leaked)


@pytest.mark.parametrize("reaches_the_cloud", [True, False])
def test_a_successor_finishes_what_a_killed_process_began(shoot, reaches_the_cloud):
    vms = [shoot.vm(f"leaked-{number}") for number in range(4)]
    ec2, first = shoot.ec2, None

    def die(request):
        if not TERMINATE(request):
            return False
        eventually(lambda: first).kill()
        return True

    call = ec2.drop(when=die, takes_effect=reaches_the_cloud)
    first = shoot.start(*FLAGS, "--concurrent-deletions=1")
    eventually(call.reached.is_set, lambda: first.output)
    eventually(lambda: len(ec2.terminated) == reaches_the_cloud)
    assert [shoot.state(vm) for vm in vms].count("Deleting") == 1

    restored = next(vm for vm in vms if shoot.state(vm) != "Deleting")
    shoot.scene.add_machine(restored.name, provider_id=restored.provider_id)
    successor = shoot.start(*FLAGS)

    wait_until_deleted(shoot, successor, [vm for vm in vms if vm is not restored])
    assert shoot.state(restored) == "Reclaimed"


def test_a_stalled_watch_neither_causes_nor_prevents_a_deletion(shoot, tmp_path):
    abandoned = owned_vm(shoot, "abandoned")
    with Relay(shoot.plane) as relay:
        kubeconfig = tmp_path / "kubeconfig"
        kubeconfig.write_text(shoot.plane.kubeconfig_text(url=relay.url))
        mcm = shoot.start(*FLAGS, f"--kubeconfig={kubeconfig}")
        mcm.wait(lambda: mcm.get("/readyz")[0] == 200, "the watches are up")

        relay.stalled = True
        newcomer = owned_vm(shoot, "newcomer")
        shoot.scene.remove_machine("abandoned")
        mcm.wait(lambda: b"newcomer" in relay.withheld and b'"DELETED"' in relay.withheld, "events are lost")

        wait_until_deleted(shoot, mcm, [abandoned])
        assert shoot.state(newcomer) is None


class Relay(socketserver.ThreadingTCPServer):
    """Stands before the API server. While `stalled`, watches stay open and say nothing."""

    daemon_threads = True

    def __init__(self, plane):
        super().__init__(("127.0.0.1", 0), None)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.stalled, self.withheld = False, b""
        self._port = urlsplit(plane.url).port
        self._tls = ssl.create_default_context(cafile=plane.kubeconfig.with_name("apiserver.crt"))
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()

    def finish_request(self, client, address):
        watching = False
        with (
            contextlib.suppress(OSError),
            socket.create_connection(("127.0.0.1", self._port)) as plain,
            self._tls.wrap_socket(plain, server_hostname="127.0.0.1") as server,
            selectors.DefaultSelector() as selector,
        ):
            for each in (client, server):
                selector.register(each, selectors.EVENT_READ)
            while True:
                source = selector.select()[0][0].fileobj
                # TLS can make a socket readable with nothing to read.
                source.setblocking(False)
                try:
                    data = source.recv(65536)
                except ssl.SSLWantReadError:
                    continue
                finally:
                    source.setblocking(True)
                if not data:
                    return
                if source is client:
                    watching = b"watch=1" in data
                    server.sendall(data)
                elif watching and self.stalled:
                    self.withheld += data
                else:
                    client.sendall(data)
