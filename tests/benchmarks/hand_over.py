"""The row about a fleet that two releases share by label, with a hand-over from one to the other.

Each cluster that moves leaks VMs all along, so both releases have records to write and VMs to delete. It has
had two actors if the old release changes anything after the new one's first change.
"""

import itertools
import time

from mcm.kube.resources import NAMESPACES
from tests.benchmarks.costs import PERIOD, controller, ended
from tests.benchmarks.figures import Figure, scaled
from tests.benchmarks.fleet import Fleet
from tests.benchmarks.plane import Plane
from tests.support.clouds.ec2 import EC2

FLAGS = (
    "-A",
    "--target-kubeconfig-secret=target",
    "--deletion=auto",
    "--orphan-grace-period=0s",
    "--quarantine=0s",
    "--mass-deletion-count=50",
)


def hand_over(run):
    size, moving = scaled(1000, run.scale), scaled(100, run.scale, least=2)
    period = scaled(60, run.scale, least=5)
    with Plane() as plane, EC2() as ec2:
        members = Fleet(plane, ec2, size).members
        movers, shards = members[:moving], {"a": members[: size // 2], "b": members[size // 2 :]}
        for shard, its_members in shards.items():
            _label(plane, its_members, shard)
        env, flags = ec2.env | {"KUBECONFIG": str(plane.kubeconfig)}, (*FLAGS, PERIOD.format(period))
        with (
            controller(env, *flags, "--cluster-selector=shard=a") as old,
            controller(env, *flags, "--cluster-selector=shard=b") as new,
        ):
            old.wait(lambda: _has_passed(old, shards["a"]) and _has_passed(new, shards["b"]), "a round")
            leaks = [vm for each in members for vm in each.leaked]
            for quarter in range(8):
                leaks += [each.account.add_vm(f"leaked-{quarter}") for each in movers]
                if quarter == 3:
                    old.wait(lambda: all(_changes(old, each.name) for each in movers), "work on each mover")
                    moved = time.time()
                    _label(plane, movers, "b")
                time.sleep(period / 4)
            new.wait(lambda: _has_passed(new, movers), "a pass of each moved cluster", pause=0.25)
            new.wait(lambda: len(ec2.terminated) >= len(leaks), "each leak's deletion", pause=0.25)
            overlaps = sum(max(_changes(old, each.name)) > min(_changes(new, each.name)) for each in movers)
            longest = max(_longest_gap((old, new), each.name, moved) for each in movers)
        twice = len(ec2.calls("TerminateInstances")) - len(leaks)
        leaked = {each.provider_id.rpartition("/")[2] for each in leaks}
        assert set(ec2.terminated) == leaked, "other VMs were deleted than the leaked ones"
    yield Figure(
        f"two releases, {size:,} clusters, {moving} handed over",
        "never two actors",
        f"{overlaps} had two; {twice} of {len(leaks)} deletions repeated",
        not overlaps and not twice,
    )
    yield Figure(
        "the same",
        "no gap over two periods",
        f"{longest / period:.2f} at most",
        longest <= 2 * period,
    )


def _label(plane, members, shard):
    for each in members:
        plane.client.patch(NAMESPACES, each.name, {"metadata": {"labels": {"shard": shard}}})


def _has_passed(mcm, members):
    return {each.name for each in members} <= {line["cluster"] for line in mcm.logged("pass")}


def _changes(mcm, cluster):
    return [ended(line) for event in ("deleting", "recorded") for line in mcm.logged(event, cluster=cluster)]


def _longest_gap(releases, cluster, since):
    passes = (line for mcm in releases for line in mcm.logged("pass", cluster=cluster))
    starts = sorted(ended(line) - line["seconds"] for line in passes)
    return max(late - early for early, late in itertools.pairwise(starts) if late > since)
