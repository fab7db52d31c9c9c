"""A process's way to the API servers.

Each call passes `simulation.reach` before and after it takes effect. That is where the world changes, other
threads run, and the call fails or the process dies.
"""

import contextlib
import math

from mcm.api.orphan_vm import CLUSTER_LABEL
from mcm.errors import Failure
from mcm.kube.api import Conflict, Expired, Forbidden, Listing, NotFound, Size, Unreachable
from mcm.sources.policies import Labelled
from tests.simulation.facts import CLUSTER_API, GARDENER

EVERYBODY = "everybody"
"""Passes, workers and the releaser share the list of policies."""


class _Server:
    def __init__(self, replica, role):
        self._replica, self._role, self._simulation = replica, role, replica.simulation
        self._world, self._oracle = replica.simulation.world, replica.simulation.oracle

    def ping(self):
        self._reach("ping")

    def cached_columns(self, resource, namespace="", *, labels=""):
        return self._read(
            "columns", lambda: self._world.cluster.cached_columns(resource, namespace, labels=labels)
        )

    def _read(self, point, read, kind="", **which):
        """Make a read. With a `kind`, it is a consistent one that a decision may rest on."""
        view = self._simulation.reader()
        look = view.current if view and kind else None
        if look:
            view.last = look
            look.failed &= (
                kind != "OrphanVM"
            )  # a pass that gives up on the cache starts over with the records
        try:
            self._reach(point)
            answer = read()
            answered = look and self._oracle.of[view.cluster].consistent_read(view, kind, **which)
            self._reach(f"{point} done")
        except Failure as failure:
            if look and kind == "Node":
                look.nodes = None
            elif (
                look
                and kind not in ("GuardedCluster", "OrphanPolicy", "labels")
                and not getattr(failure, "excused", False)
            ):
                look.failed = True
            raise
        if look:
            answered()
        return answer

    def _catch_up(self, resource, namespace, since):
        """A watch that a read makes, to bring its copy up to the version that `size` has named."""
        with self._shared_read():
            self._reach("catch up")
        if self._world.silent:
            since = self._world.cluster.size(resource).version
        return self._world.cluster.watch(resource, namespace, since, 0)

    @contextlib.contextmanager
    def _shared_read(self, shared=True):
        thread = self._simulation.thread
        thread.exclusive = shared
        try:
            yield
        finally:
            thread.exclusive = False

    def _reach(self, point):
        if self._simulation.reach(point) or self._role in self._world.down:
            self._simulation.thread.failed = True
            raise Unreachable("API server", "no answer")


class TargetServer(_Server):
    def __init__(self, replica, cluster):
        super().__init__(replica, "target")
        self._cluster = cluster

    def list(self, resource, into, namespace="", **options):
        return self._read_nodes(lambda: self._world.cluster.list(resource, into), Listing((), "1"))

    def size(self, resource, namespace=""):
        return self._read_nodes(lambda: self._world.cluster.size(resource), Size(0, "1"))

    def watch(self, resource, namespace, since, seconds):
        changes = self._catch_up(resource, namespace, since)
        if self._cluster in self._world.targets:
            raise Expired("nodes", "this is another server")
        return changes

    def _read_nodes(self, read, from_wrong_target):
        def answer():
            state = self._world.targets.get(self._cluster)
            if state == "missing":
                raise NotFound("the Secret with the kubeconfig", "does not exist")
            return from_wrong_target if state == "wrong" else read()

        return self._read("list Node", answer, "Node")


class ControlServer(_Server):
    def __init__(self, replica):
        super().__init__(replica, "control")
        self.caught_up = {}
        """For each watch, its kind and how many writes of that kind it has been told of."""
        self.renewed_at = self._renewal_began = -math.inf
        self._served, self._granted = set(), set()

    # Reads

    def find(self, group, kind):
        api, installed = _api_of(group), self._world.cluster.find(group, kind)
        if api not in self._world.unserved:
            self._served.add(api)
            return installed
        if installed and (view := self._simulation.reader()):
            if api in self._served or api == view.cluster.api:
                view.current.failed = True
            else:  # to this process it looks like an API that is not installed
                view.current.covered.add(api)
        return None

    def list(self, resource, into, namespace="", *, labels="", not_older_than=""):
        thread, kind = self._simulation.thread, resource.kind
        if kind == "GuardedCluster":
            self._replica.leave_cluster()
        # A list that follows `size` replaces it, because the copy could not be caught up.
        if thread.sized and thread.sized[:2] == (resource, namespace):
            thread.view.current.claims = thread.sized[2]
        thread.sized = None
        options = {"labels": labels, "not_older_than": not_older_than}
        return self._list(
            resource,
            namespace,
            labels,
            lambda: self._world.cluster.list(resource, into, namespace, **options),
        )

    def size(self, resource, namespace=""):
        if view := self._simulation.reader():
            self._simulation.thread.sized = (resource, namespace, view.current.claims)
        return self._list(resource, namespace, "", lambda: self._world.cluster.size(resource, namespace))

    def _list(self, resource, namespace, labels, answer):
        thread, kind, api = self._simulation.thread, resource.kind, _api_of(resource.group)

        def read():
            if not namespace:
                self._require_permission(thread, kind, api)
            return answer()

        if not thread.view:
            return self._read("watch" if thread.role == "watch" else "find clusters", read)
        if kind == "MachineClass":
            return self._read("list MachineClass", read)
        if kind == "OrphanPolicy":
            with self._shared_read(EVERYBODY):
                return self._read(f"{thread.role} lists policies", read, kind)
        with self._shared_read(thread.role == "worker" or (not namespace and kind != "OrphanVM")):
            if kind == "OrphanVM" and not labels.startswith(CLUSTER_LABEL):
                return self._read(
                    f"{thread.role} lists keeps", read, "keeps" if thread.role == "releaser" else ""
                )
            what = "Clusters" if kind == "Cluster" else kind
            return self._read(f"list {kind}", read, what, api=api, namespace=namespace)

    def _require_permission(self, thread, kind, api):
        """A process that has never been allowed to read other namespaces is excused from knowing them."""
        view, error, setup = thread.view, self._world.refused.get(kind), self._simulation.setup
        grant = view and (kind, api, kind == "OrphanVM" or view.cluster.api)
        excused = view and error is Forbidden and grant not in self._granted and not setup.require_all
        if view and kind == "OrphanVM":
            view.keeps_hidden = excused
        if not error:
            self._granted.add(grant)
            return
        refusal = error(kind, "may not be listed in all namespaces")
        refusal.excused = excused and (api != view.cluster.api or setup.fleet == "one")
        if refusal.excused and kind != "OrphanVM" and view.current:
            view.current.covered.add(api)
        raise refusal

    def get(self, resource, into, name, namespace=""):
        simulation, kind = self._simulation, resource.kind
        if kind == "Lease":
            self._replica.leave_cluster()
            self._renewal_began = self._renewal_began if simulation.thread.view else self._world.now

        def read():
            with contextlib.suppress(NotFound):  # that is an answer too
                return self._world.cluster.get(resource, into, name, namespace)

        view, role = simulation.reader(), simulation.thread.role
        if kind == "GuardedCluster":
            with self._shared_read(role == "worker"):
                stored = self._read(f"{role} gets pause", read, kind)
        elif into is Labelled:
            stored = self._read(f"{role} gets labels", read, "labels")
        else:
            reading = view and view.last is view.current  # otherwise it is still building its drivers
            stored = self._read(f"get {kind}", read, kind if reading else "")
            if stored is None and reading:
                view.current.failed = True
        if stored is None:
            raise NotFound(resource.describe(name, namespace), "does not exist")
        return stored

    # Watches

    def watch(self, resource, namespace, since, seconds):
        if self._simulation.thread.role != "watch":
            return self._catch_up(resource, namespace, since)
        return self._deliver(resource, namespace, since)

    def _deliver(self, resource, namespace, since):
        world = self._world
        self.caught_up.pop(resource.qualified, None)
        self._reach("watch")
        for change in world.cluster.watch(resource, namespace, since, 0):
            yield change
            if change.type != "BOOKMARK" and (news := world.news.get(change.resource_version)):
                for view in self._replica.views:
                    view.tell(news)
        self.caught_up[resource.qualified] = (resource.kind, world.changes[resource.kind])

    def is_behind(self, watch):
        kind, told = self.caught_up.get(watch, ("", -1))
        return told != self._world.changes[kind]

    # Writes

    def create(self, resource, body, namespace=""):
        name = body["metadata"]["name"]
        return self._write(resource, name, body, lambda to: to.create(resource, body, namespace))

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
        renewal, record = (
            kind == "Lease" and not view,
            kind == "OrphanVM" and thread.role in ("pass", "worker"),
        )
        if thread.role == "pass":
            self._oracle.of[view.cluster].conclude(view)
        try:
            self._reach(point)
            stored = None if kind == "Event" else write(self._world.cluster)  # nothing reads Events
            with simulation.own_code():
                if renewal:
                    holder = stored["spec"].get("holderIdentity")
                    self._oracle.lease_written(self._replica.identity, holder, thread.stalled_for)
                elif record and stored:
                    self._oracle.record_written(view, stored, attempt=_attempt(thread, stored, body))
            self._reach(f"{point} done")
        except (Conflict, NotFound):
            if record and view.current:
                records = simulation.people.records(view.cluster).items()
                view.current.unwritten |= {serial for serial, each in records if each.metadata.name == name}
            raise
        except Failure:
            if record or (kind == "GuardedCluster" and thread.role == "pass"):
                view.disturb()
            raise
        if renewal:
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
    return "stop" if patch["status"].get("quarantinedAt") else ""
