"""OrphanPolicies that come, change and go, the clusters' labels, and the oracle's "the strictest wins"."""

from dataclasses import dataclass
from datetime import timedelta
from typing import NamedTuple

from mcm.kube.resources import NAMESPACES, ORPHAN_POLICIES
from mcm.testing.cluster_api_scene import ClusterApiScene
from mcm.testing.scenery import Scenery
from mcm.text import format_time
from tests.simulation.facts import CLUSTER_API, Pause


@dataclass(frozen=True, slots=True)
class Policy:
    env: str = ""
    """The label that it selects; empty for all clusters."""
    deletion: str | None = None
    grace: int | None = None
    quarantine: int | None = None
    pause: Pause | None = None


class InForce(NamedTuple):
    approval: bool
    grace: int
    quarantine: int
    pauses: tuple


def in_force(setup, policies, env):
    """What binds a cluster with this label; None if the policies, or a label that they need, are unknown."""
    if policies is None or (env is None and any(each.env for each in policies)):
        return None
    selected = [each for each in policies if each.env in ("", env)]
    modes = {setup.deletion, *(each.deletion for each in selected)}
    return InForce(
        approval="approved" in modes or "auto" not in modes or not setup.target,
        grace=max([setup.grace, *(each.grace or 0 for each in selected)]),
        quarantine=max([setup.quarantine, *(each.quarantine or 0 for each in selected)]),
        pauses=tuple(each.pause for each in selected if each.pause),
    )


class Policies:
    """What people have written. It keeps its own record, and renders that for the product to read."""

    def __init__(self, world, setup):
        self._world, self._setup = world, setup
        self._scenery = Scenery(world.cluster, world.clock, "")
        self.stored, self._labels = {}, {}
        self.edits = 0
        self.longest_grace, self.longest_quarantine = setup.grace, setup.quarantine
        self.may_have_held = False
        """Whether a VM may wait for a person: a policy has asked for that, or has gone with its pause."""
        for cluster in world.clusters:
            if cluster.api != CLUSTER_API:
                self._scenery.put(NAMESPACES, cluster.name, {})

    def put(self, name, *, pause=None, **fields):
        """`pause` is in seconds, and may be infinite."""
        world, old = self._world, self.stored.get(name)
        new = Policy(pause=pause and Pause(world.now + pause), **fields)
        until = pause and pause < 1e9 and format_time(world.clock.now() + timedelta(seconds=pause))
        spec = {
            "clusterSelector": {"matchLabels": {"env": new.env}} if new.env else None,
            "deletion": new.deletion,
            "gracePeriod": None if new.grace is None else f"{new.grace}s",
            "quarantine": None if new.quarantine is None else f"{new.quarantine}s",
            "pause": pause and {"reason": world.new_name(), "until": until or None},
        }
        self._scenery.put(ORPHAN_POLICIES, name, {"spec": spec})
        self.stored[name] = new
        self.edits += 1
        self.longest_grace = max(self.longest_grace, new.grace or 0)
        self.longest_quarantine = max(self.longest_quarantine, new.quarantine or 0)
        self.may_have_held |= new.deletion == "approved" or bool(old and old.pause and new.env != old.env)
        if new != old and not new.env:  # whom a selector concerns depends on a second watch, which may lag
            world.announce("a change of policy" if new.pause else new)

    def delete(self, name):
        if old := self.stored.pop(name, None):
            self._world.cluster.delete(ORPHAN_POLICIES, name)
            self.edits += 1
            self.may_have_held |= bool(old.pause)

    def label(self, cluster, env):
        world = self._world
        if cluster.api != CLUSTER_API:
            self._scenery.put(NAMESPACES, cluster.name, {"metadata": {"labels": {"env": env}}})
        elif cluster in world.present:
            ClusterApiScene(world.cluster, world.clock, *cluster.name.split("/")).create(labels={"env": env})
        else:
            return
        self._relabelled(cluster, env)

    def cluster_removed(self, cluster):
        if cluster.api == CLUSTER_API:
            self._relabelled(cluster, "")

    def end_pauses(self):
        for name, each in self.stored.items():
            if each.pause:
                self.put(
                    name, env=each.env, deletion=each.deletion, grace=each.grace, quarantine=each.quarantine
                )

    def env_of(self, cluster):
        gone = cluster.api == CLUSTER_API and cluster not in self._world.present
        return None if gone else self._labels.get(cluster, "")

    def now_in_force(self, cluster):
        return in_force(self._setup, self.stored.values(), self.env_of(cluster))

    def _relabelled(self, cluster, env):
        self._labels[cluster] = env
        self.edits += 1
        self.may_have_held |= any(each.env and each.pause for each in self.stored.values())


class PolicyOracle:
    """Checks that the strictest policy binds each deletion and stop in one cluster."""

    def __init__(self, evidence, world, people, setup, seen):
        self._evidence, self._world, self._people, self._setup = evidence, world, people, setup
        self._seen = seen

    def read_by(self, look):
        return in_force(self._setup, look.policies, look.env)

    def needs_approval(self, look):
        """Where the policies are not known, only a flag surely asks for an approval."""
        rules = self.read_by(look)
        return rules.approval if rules else self._setup.deletion == "approved"

    def pauses(self, rules, at):
        return rules is not None and any(self._evidence.in_force(each, at) for each in rules.pauses)

    def pass_wrote(self, view, look, written):
        """Note the waits that these VMs are under. From now on, no looser policy may shorten them."""
        stored, rules = self._evidence.stored, self.read_by(look)
        if rules is None or not look.policies:
            return
        records = self._people.records(view.cluster)
        unblocked = not (rules.pauses or look.pause) and view.down_since is None
        for serial in written & records.keys():
            if unblocked and serial in view.orphan_since and records[serial].status.orphan_since:
                stored.longest_grace[serial] = max(rules.grace, stored.longest_grace.get(serial, 0))
            if (began := records[serial].status.quarantined_at) and records[
                serial
            ].status.stop != "requested":
                earlier = stored.longest_quarantine.get((serial, began), 0)
                stored.longest_quarantine[serial, began] = max(rules.quarantine, earlier)

    def objection(self, view, look, vm, verb, *, approved, edits_at_attempt):
        """Why a policy forbids this; empty if none does."""
        policies, read = self._people.policies, self.read_by(look)
        if read is None:
            return "its last pass did not learn which policies apply"
        self._seen["removal under a policy"] += bool(look.policies)
        if any(isinstance(news, Policy) for news in look.news):
            return "since the read it was told of a change of policy"
        if cause := self._breach(read, view, vm, verb, approved):
            return f"{cause}, by the policies at the read"
        settled = edits_at_attempt == policies.edits and policies.now_in_force(view.cluster)
        if settled and (cause := self._breach(settled, view, vm, verb, approved)):
            return f"{cause}, by the policies when the attempt was recorded"
        stored, record = self._evidence.stored, self._people.records(view.cluster).get(vm.serial)
        quarantine = stored.longest_quarantine.get((vm.serial, record and record.status.quarantined_at), 0)
        begun = InForce(False, stored.longest_grace.get(vm.serial, 0), quarantine, ())
        cause = self._breach(begun, view, vm, verb, approved)
        return cause and f"{cause}, by an earlier policy under which it has waited"

    def _breach(self, rules, view, vm, verb, approved):
        evidence, now = self._evidence, self._world.now
        if self.pauses(rules, now):
            return "the cluster is paused"
        stopped_for = now - evidence.stored.quarantined_at.get(vm.serial, now) + evidence.clock_error
        if verb == "deletes" and stopped_for < rules.quarantine:
            return f"its quarantine lasts {rules.quarantine} s"
        if not approved and rules.approval:
            return "it needs an approval"
        orphan_for = now - view.orphan_since.get(vm.serial, now) + (evidence.clock_error if view.once else 0)
        return f"its grace period lasts {rules.grace} s" if not approved and orphan_for < rules.grace else ""
