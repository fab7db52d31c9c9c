"""A process's way to the API servers.

Each call passes `simulation.reach` before and after it takes effect. That is where the world changes, other
threads run, and the call fails or the process dies.
"""

import math

from mcm.errors import Failure
from mcm.kube.api import Conflict, Forbidden, Listing, NotFound, Unreachable
from mcm.records import CLUSTER_LABEL, PREFIX
from tests.simulation.facts import CLUSTER_API, GARDENER


class _Server:
    def __init__(self, replica, role):
        self._replica, self._role, self._simulation = replica, role, replica.simulation
        self._world, self._oracle = replica.simulation.world, replica.simulation.oracle

    def ping(self):
        self._reach("ping")

    def _read(self, point, read, kind="", **what):
        """Make a read. With a `kind`, it is one that a verdict may rest on."""
        view = self._simulation.pass_under_way()
        look = view.current if view and kind else None
        if look:
            view.last = look
        try:
            self._reach(point)
            answer = read()
            answered = look and self._oracle.of[view.cluster].consistent_read(view, kind, **what)
            self._reach(f"{point} done")
        except Failure as failure:
            if look and kind == "Node":
                look.nodes = None
            elif look and kind != "GuardedCluster" and not getattr(failure, "excused", False):
                look.failed = True
            raise
        if look:
            answered()
        return answer

    def _reach(self, point):
        if self._simulation.reach(point) or self._role in self._world.down:
            self._simulation.thread.failed = True
            raise Unreachable("API server", "no answer")


class TargetServer(_Server):
    def __init__(self, replica, cluster):
        super().__init__(replica, "target")
        self._cluster = cluster

    def list(self, resource, into, namespace="", *, labels=""):
        def read():
            state = self._world.targets.get(self._cluster)
            if state == "missing":
                raise NotFound("the Secret with the kubeconfig", "does not exist")
            return (
                Listing((), "1") if state == "wrong" else self._world.cluster.list(resource, into, namespace)
            )

        return self._read(f"list {resource.kind}", read, resource.kind)


class ControlServer(_Server):
    def __init__(self, replica):
        super().__init__(replica, "control")
        self.caught_up = {}
        """For each watch, its kind and how many writes of that kind it has been told of."""
        self.renewed_at = self._renewal_began = -math.inf
        self._served, self._granted = set(), set()

    def find(self, group, kind):
        api = _api_of(group)
        if api not in self._world.unserved:
            self._served.add(api)
            return self._world.cluster.find(group, kind)
        installed = self._world.cluster.find(group, kind)
        if installed and (view := self._simulation.pass_under_way()):
            if api in self._served or api == view.cluster.api:
                view.current.failed = True
            else:  # to this process it looks like an API that is not installed
                view.current.covered.add(api)
        return None

    def list(self, resource, into, namespace="", *, labels=""):
        thread, kind, api = self._simulation.thread, resource.kind, _api_of(resource.group)

        def read():
            if not namespace:
                self._require_permission(thread, kind, api)
            return self._world.cluster.list(resource, into, namespace, labels=labels)

        if not thread.view:
            return self._read("watch" if thread.role == "watch" else "find clusters", read)
        if kind == "MachineClass":
            return self._read("list MachineClass", read)
        thread.exclusive = thread.role == "worker" or (not namespace and kind != "OrphanVM")
        try:
            if kind == "OrphanVM" and not labels.startswith(CLUSTER_LABEL):
                return self._read(f"{thread.role} lists keeps", read)
            return self._read(
                f"list {kind}", read, "Clusters" if kind == "Cluster" else kind, api=api, namespace=namespace
            )
        finally:
            thread.exclusive = False

    def _require_permission(self, thread, kind, api):
        """A process that has never been allowed to read other namespaces is excused from knowing them."""
        view, error = thread.view, self._world.refused.get(kind)
        grant = view and (kind, api, kind == "OrphanVM" or view.cluster.api)
        excused = error is Forbidden and grant not in self._granted and not self._simulation.setup.require_all
        if view and kind == "OrphanVM":
            view.keeps_hidden = excused
        if not error:
            self._granted.add(grant)
            return
        refusal = error(kind, "may not be listed in all namespaces")
        if (
            view
            and excused
            and kind != "OrphanVM"
            and (api != view.cluster.api or self._simulation.setup.fleet == "one")
        ):
            refusal.excused = True
            view.current.covered.add(api)
        raise refusal

    def get(self, resource, into, name, namespace=""):
        kind, view = resource.kind, self._simulation.pass_under_way()
        if kind == "Lease":
            self._renewal_began = self._world.now
        if kind == "GuardedCluster":
            return self._get_pause(resource, into, name, namespace)
        reading = view and view.last is view.current  # otherwise it is still building its drivers
        return self._read(
            f"get {kind}",
            lambda: self._world.cluster.get(resource, into, name, namespace),
            kind if reading else "",
        )

    def _get_pause(self, resource, into, name, namespace):
        def read():
            try:
                return self._world.cluster.get(resource, into, name, namespace)
            except NotFound:  # an answer too: there is no pause
                return None

        thread = self._simulation.thread
        thread.exclusive = thread.role == "worker"
        try:
            stored = self._read(f"{thread.role} gets pause", read, resource.kind)
        finally:
            thread.exclusive = False
        if stored is None:
            raise NotFound(resource.describe(name, namespace), "does not exist")
        return stored

    def watch(self, resource, namespace, since, seconds):
        world = self._world
        self.caught_up.pop(resource.qualified, None)
        self._reach("watch")
        for change in world.cluster.watch(resource, namespace, since, 0):
            yield change
            if news := world.news.get(change.resource_version):
                for view in self._replica.views:
                    self._oracle.of[view.cluster].told(view, news)
        self.caught_up[resource.qualified] = (resource.kind, world.changes[resource.kind])

    def is_behind(self, watch):
        kind, told = self.caught_up.get(watch, ("", -1))
        return told != self._world.changes[kind]

    def create(self, resource, body, namespace=""):
        return self._write(
            resource, body["metadata"]["name"], body, lambda to: to.create(resource, body, namespace)
        )

    def patch(self, resource, name, patch, namespace="", **options):
        return self._write(
            resource, name, patch, lambda to: to.patch(resource, name, patch, namespace, **options)
        )

    def delete(self, resource, name, namespace="", **options):
        self._write(resource, name, {}, lambda to: to.delete(resource, name, namespace, **options))

    def _write(self, resource, name, body, write):
        simulation, kind = self._simulation, resource.kind
        thread, view = simulation.thread, simulation.thread.view
        point = f"{thread.role} writes {kind}" if view else f"write {kind}"
        if view and thread.role == "pass":
            self._oracle.of[view.cluster].conclude(view)
        try:
            self._reach(point)
            stored = None if kind == "Event" else write(self._world.cluster)  # nothing reads Events
            with simulation.own_code():
                if kind == "Lease":
                    holder = stored["spec"].get("holderIdentity")
                    self._oracle.lease_written(self._replica.identity, holder, thread.stalled_for)
                elif kind == "OrphanVM" and stored:
                    self._oracle.record_written(view, stored, attempt=_attempt(thread, stored, body))
            self._reach(f"{point} done")
        except (Conflict, NotFound):
            if view and view.current and kind == "OrphanVM":
                records = simulation.people.records(view.cluster).items()
                view.current.unwritten |= {serial for serial, each in records if each.metadata.name == name}
            raise
        except Failure:
            if view and kind == "OrphanVM":
                view.disturb()
            raise
        if kind == "Lease":
            self.renewed_at = self._renewal_began
        return stored


def _api_of(group):
    return next((api for api in (GARDENER, CLUSTER_API) if group.endswith(api)), group)


def _attempt(thread, stored, patch):
    """What a write announces that its worker is about to do."""
    if thread.role != "worker":
        return ""
    if stored["status"]["state"] == "Deleting":
        return "delete"
    return "stop" if patch["metadata"]["annotations"].get(f"{PREFIX}quarantined-at") else ""
