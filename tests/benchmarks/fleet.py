"""The rows about many clusters in one process.

Each cluster has its own namespace, AWS account and kubeconfig Secret. There is no room for 1,000 API servers,
so the kubeconfigs all lead to one, which has as many Nodes as one cluster does.
"""

import select
import socket
from collections import defaultdict
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

from mcm.kube.resources import MACHINE_SETS
from mcm.runtime.clock import SystemClock
from tests.benchmarks.costs import PERIOD, check_passes, controller, ended
from tests.benchmarks.figures import Figure, scaled
from tests.benchmarks.plane import Plane
from tests.benchmarks.shoots import Aws
from tests.integration.process import AT_ONCE
from tests.support.clouds.ec2 import EC2
from tests.support.overshoot_scene import Pools

WORKERS = 50
SUSPECT_EVERY = 10
GUARDS = "--controllers=orphan-vms,overshooting,unmanaged-nodes"
NOISE = 2.0
"""Seconds. Waiting for a hanging cluster would cost at least mcm's shortest time-out, which is 10."""


class Member:
    def __init__(self, plane, ec2, number, nodes=None):
        self.name, self._plane = f"shoot-{number:04}", plane
        self.account = account = Aws(ec2, self.name, ec2.add_key(f"{number + 1:012}"))
        self.scene = plane.namespace(self.name)
        self.scene.add_class("pool-0", provider="AWS", provider_spec=account.spec, secret=account.secret)
        self.set_target(plane.url)
        self.workers = [account.add_vm(f"{self.name}-pool-z1-{n:02}") for n in range(WORKERS)]
        pairs = zip(self.workers, nodes or self.workers, strict=True)
        plane.add_machines(self.name, [replace(each, node=other.node) for each, other in pairs])
        self.leaked = [account.add_vm("leaked")] if number % SUSPECT_EVERY == SUSPECT_EVERY // 2 else []
        self.verdicts = {"keep": WORKERS, "hold": 0, "orphan": len(self.leaked), "errors": 0}

    def set_target(self, url):
        self.scene.add_secret(
            "target", {"kubeconfig": self._plane.kubeconfig_text(namespace=self.name, url=url)}
        )


@dataclass(frozen=True)
class Rounds:
    ends: list[float]
    """For each round, the seconds from mcm's start until every healthy cluster had ended it."""
    cpu: list[float]
    """The CPU seconds that mcm had used by then."""
    passes: list[int]
    """The passes that had ended by then. Rounds overlap if one takes longer than the period."""
    threads: int
    mib: float


class Fleet:
    def __init__(self, plane, ec2, size):
        self.plane, self.ec2 = plane, ec2
        first = Member(plane, ec2, 0)
        self.members = [first, *(Member(plane, ec2, number, first.workers) for number in range(1, size))]
        plane.add_nodes(first.workers)
        plane.wait_until_served(machines=size * WORKERS, nodes=WORKERS)

    def run(self, healthy, *flags, rounds, period, also=()):
        """Run mcm until each healthy cluster has made `rounds` passes, and the conditions in `also` hold."""
        self.plane.remove_records()  # or only the first run would pay for the first sightings
        env = self.ec2.env | AT_ONCE | {"KUBECONFIG": str(self.plane.kubeconfig)}
        with controller(env, "-A", "--target-kubeconfig-secret=target", PERIOD.format(period), *flags) as mcm:
            cpu, made = [], []
            for number in range(1, rounds + 1):
                mcm.wait(lambda n=number: _all_made(mcm, healthy, n), f"round {number}", pause=0.25)
                cpu.append(mcm.cpu())
                made.append(len(mcm.logged("pass")))
            for what, condition in also:
                mcm.wait(condition, what)
            passes, threads, mib = _passes(mcm), mcm.peak_threads, mcm.peak_mib()
            assert len(mcm.logged("cluster added")) == len(self.members)
            for each in healthy:
                check_passes(passes[each.name], each.verdicts)
        recorded = {record.metadata.namespace for record in self.plane.records()}
        assert {each.name for each in healthy if each.leaked} <= recorded, "a suspect has no record"
        assert not self.ec2.terminated, "a VM was deleted within its grace period"
        ends = [max(ended(passes[each.name][n]) for each in healthy) - mcm.started for n in range(rounds)]
        return Rounds(ends, cpu, made, threads, mib)

    @contextmanager
    def hang(self, members):
        """Make the cloud hang for one half of these clusters, and the target's API server for the other.

        Yields a function that says whether mcm has called them all.
        """
        half = len(members) // 2
        with ExitStack() as stack:
            stack.callback(self.ec2.clear_faults)
            clouds = [
                self.ec2.hang(times=None, when=lambda sent, key=each.account.key: _signed_by(key, sent))
                for each in members[:half]
            ]
            servers = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in members[half:]]
            for member, server in zip(members[half:], servers, strict=True):
                member.set_target(f"https://127.0.0.1:{server.getsockname()[1]}")
                stack.callback(member.set_target, self.plane.url)
            called = stack.enter_context(select.epoll())
            for server in servers:
                called.register(server, select.EPOLLIN)
            yield (
                lambda: all(each.reached.is_set() for each in clouds) and len(called.poll(0)) == len(servers)
            )


def _signed_by(key, request):
    return key.id in request.headers["Authorization"]


def _passes(mcm):
    by_cluster = defaultdict(list)
    for line in mcm.logged("pass"):
        by_cluster[line["cluster"]].append(line)
    return by_cluster


def _all_made(mcm, members, number):
    passes = _passes(mcm)
    return all(len(passes[each.name]) >= number for each in members)


def fleet(run):
    size, period = scaled(1000, run.scale), scaled(60, run.scale)
    with Plane() as plane, EC2() as ec2:
        clusters = Fleet(plane, ec2, size)
        found = clusters.run(clusters.members, rounds=2, period=period)
    steady = (found.cpu[1] - found.cpu[0]) * size / (found.passes[1] - found.passes[0])
    yield Figure(
        f"a steady round: {size:,} clusters of {WORKERS} VMs", "15 s of CPU", f"{steady:.1f} s", steady <= 15
    )
    first = found.ends[0]
    yield Figure("the first round", "60 s", f"{first:.1f} s, {found.cpu[0]:.1f} s of CPU", first <= 60)
    yield Figure(
        "both",
        "350 MiB, 100 threads",
        f"{found.mib:.0f} MiB, {found.threads} threads",
        found.mib <= 350 and found.threads <= 100,
    )


def hanging(run):
    size, stuck = scaled(120, run.scale), scaled(20, run.scale, least=2)
    timing = {"rounds": 2, "period": scaled(12, run.scale, least=5)}
    with Plane() as plane, EC2() as ec2:
        clusters = Fleet(plane, ec2, size)
        # The first in order hang, so that any queue has them at its head.
        hung, healthy = clusters.members[:stuck], clusters.members[stuck:]
        for guards in (False, True):

            def measure(name, *also, guards=guards):
                if not guards:
                    return clusters.run(healthy, also=also, **timing)
                freeze = "the guards act", _overshoot(plane, healthy[-1], name)
                return clusters.run(healthy, GUARDS, also=(*also, freeze), **timing)

            without = measure("first")
            with clusters.hang(hung) as all_called:
                found = measure("second", ("each hanging server is called", all_called))
            work = "the same, guards on" if guards else f"{stuck} of {size} clusters hang"
            delay = max(late - early for early, late in zip(without.ends, found.ends, strict=True))
            yield Figure(
                work,
                "no delay, 100 threads",
                f"{delay:+.1f} s, {found.threads} threads",
                delay < NOISE and found.threads <= 100,
            )


def _overshoot(plane, member, name):
    """Add a MachineSet with too many Machines, which shows that the guards are at work."""
    pools = Pools(plane.client, member.scene, SystemClock())
    pools.add_set(name, machines=5)

    def frozen():
        return pools.markers(MACHINE_SETS, name)[0]

    return frozen
