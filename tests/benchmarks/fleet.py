"""Many clusters in one process, once all alive and once with two of them dead.

Each has its own namespace, AWS account and kubeconfig Secret. There is no room for 200 API servers, so these
all lead to one, which has as many Nodes as one cluster does.
"""

import select
import socket
import time
from collections import defaultdict
from dataclasses import replace

from mcm.kube.api import Named
from mcm.kube.resources import ORPHAN_VMS
from tests.benchmarks.costs import PERIOD, check_passes, controller, ended
from tests.benchmarks.figures import Figure, scaled
from tests.benchmarks.plane import Plane
from tests.benchmarks.shoots import Aws
from tests.clouds.ec2 import EC2

WORKERS, ROUNDS = 50, 4
LEAKY_EVERY = 20
NOISE = 2.0
"""Seconds. Waiting for a dead cluster would cost at least mcm's shortest time-out, which is 10."""


class Member:
    def __init__(self, plane, ec2, number, nodes=None):
        self.name = f"shoot-{number:03}"
        self.account = account = Aws(ec2, self.name, ec2.add_key(f"{number + 1:012}"))
        self.scene = plane.namespace(self.name)
        self.scene.add_class("pool-0", provider="AWS", provider_spec=account.spec, secret=account.secret)
        self.scene.add_secret("target", {"kubeconfig": plane.kubeconfig_text()})
        self.workers = [account.add_vm(f"{self.name}-pool-z1-{n:02}") for n in range(WORKERS)]
        pairs = zip(self.workers, nodes or self.workers, strict=True)
        plane.add_machines(self.name, [replace(each, node=other.node) for each, other in pairs])
        leaked = [account.add_vm("leaked")] if number % LEAKY_EVERY == LEAKY_EVERY // 4 else []
        self.verdicts = {"keep": WORKERS, "hold": 0, "orphan": len(leaked), "errors": 0}


def _rounds(env, period, members, watched):
    """Peak MiB; and for each round, the seconds from mcm's start until all of `watched` had ended it."""
    began = time.time()
    with controller(env, "-A", "--target-kubeconfig-secret=target", PERIOD.format(period)) as mcm:

        def passes():
            by_cluster = defaultdict(list)
            for line in mcm.logged("pass"):
                by_cluster[line["cluster"]].append(line)
            return by_cluster

        def all_made(number):
            time.sleep(1)  # reading the log more often would take a core from what is measured
            made = passes()
            return all(len(made[each.name]) >= number for each in watched)

        for number in range(1, ROUNDS + 1):
            mcm.wait(lambda number=number: all_made(number), f"round {number}")
        assert mcm.metric("mcm_safety_clusters") == len(members)
        made, mib = passes(), mcm.peak_mib()
    for each in watched:
        check_passes(made[each.name], each.verdicts)
    ends = [max(ended(made[each.name][n]) for each in watched) - began for n in range(ROUNDS)]
    return mib, ends, {each.name for each in members if all(line["errors"] for line in made[each.name])}


def fleet(run):
    size, period = scaled(200, run.scale), scaled(20, run.scale, least=5)
    with Plane() as plane, EC2() as ec2, socket.create_server(("127.0.0.1", 0)) as silent:
        first = Member(plane, ec2, 0)
        members = [first, *(Member(plane, ec2, number, first.workers) for number in range(1, size))]
        plane.add_nodes(first.workers)
        plane.wait_until_served(machines=size * WORKERS, nodes=WORKERS)
        env = ec2.env | {"KUBECONFIG": str(plane.kubeconfig)}
        # The first in order, so that any queue has them at its head.
        no_cloud, no_target, *others = members

        mib, alive, failing = _rounds(env, period, members, others)
        assert not failing, failing

        # Or only the first run would pay for the first sightings.
        for record in plane.client.list(ORPHAN_VMS, Named).items:
            plane.client.delete(ORPHAN_VMS, record.metadata.name, record.metadata.namespace)
        key = no_cloud.account.key.id
        hang = ec2.hang(times=None, when=lambda request: key in request.headers["Authorization"])
        url = f"https://127.0.0.1:{silent.getsockname()[1]}"
        no_target.scene.add_secret("target", {"kubeconfig": plane.kubeconfig_text(url=url)})
        mib_with_dead, with_dead, failing = _rounds(env, period, members, others)
        assert hang.reached.is_set() and failing == {no_cloud.name, no_target.name}, failing
        assert select.select([silent], [], [], 0)[0], "mcm never called the dead target"
    work, mib = f"`mcm run -A`: {size} clusters of {WORKERS} VMs", max(mib, mib_with_dead)
    delay = max(late - early for early, late in zip(alive, with_dead, strict=True))
    yield Figure(work, "under 400 MiB", f"{mib:.0f} MiB", mib < 400)
    yield Figure(
        f"{work}, two of them dead",
        "no other is delayed",
        f"first round in {with_dead[0]:.1f} s against {alive[0]:.1f} s; worst of {ROUNDS}: {delay:+.1f} s",
        delay < NOISE,
    )
