"""Looks for any sign that the cluster of a sweep still lives."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

from mcm.cli.output import complain
from mcm.errors import Failure
from mcm.kube.api import Absent, Client, NotFound, NotInstalled
from mcm.kube.kubeconfig import NoKubeconfig
from mcm.kube.resources import ORPHAN_VMS
from mcm.kube.secrets import SecretKubeconfig
from mcm.kube.server import ApiServer
from mcm.model import Binding, Key, Machine, Node, Snapshot
from mcm.orphans.findings import Finding
from mcm.orphans.sweep import sign_of_life
from mcm.records import Record
from mcm.runtime.clock import Clock
from mcm.sources.base import DiscoveredCluster
from mcm.sources.connection import NONE, ConnectionOptions, FileConnection, LiveConnection
from mcm.sources.nodes import read_nodes

_OTHER_KUBECONFIG = "if this kubeconfig is not that cluster's, run with KUBECONFIG=/dev/null"


class Witnesses:
    """Asks the current kubeconfig's server, and the cluster's own if the input has its kubeconfig.

    Nothing at a server's address is how a cluster that is gone looks. One that is there but will not tell
    is a refusal.
    """

    def __init__(
        self, where: ConnectionOptions, files: FileConnection, found: DiscoveredCluster, clock: Clock
    ) -> None:
        self._where = replace(where, namespace="", all_namespaces=True, machine_api="auto", target=NONE)
        self._files, self._found, self._clock = files, found, clock
        self._warned = False

    def keeps(self) -> dict[Key, Record]:
        """Of any namespace: a saved class need not say which was its own."""
        records = list(self._files.control.list(ORPHAN_VMS, Record).items)
        with _or_refuse(_OTHER_KUBECONFIG), suppress(NotInstalled):
            if live := self._live():
                records += live.control.list(ORPHAN_VMS, Record).items
        return {record.key: record for record in records if record.is_kept(self._clock.now())}

    def require_gone(self, findings: Sequence[Finding]) -> None:
        with _or_refuse(_OTHER_KUBECONFIG):
            sign = (live := self._live()) and self._in_control(live, findings)
        witness = "the current kubeconfig"
        if not sign:
            with _or_refuse("if you know that it is gone, take its kubeconfig Secret out of the input"):
                sign, witness = self._in_target(findings), "its own kubeconfig"
        if sign:
            raise Failure(
                f"cluster {self._found.name}", f"is alive: {witness} shows {sign}; use `mcm run` instead"
            )

    def _live(self) -> LiveConnection | None:
        try:
            live = LiveConnection(self._where)
            live.control.ping()
        except (NoKubeconfig, Absent) as failure:
            if not self._warned:
                complain("warning", f"nothing shows whether the cluster is gone ({failure})")
            self._warned = True
            return None
        return live

    def _in_control(self, live: LiveConnection, findings: Sequence[Finding]) -> str:
        machines: list[Machine] = []
        ours = {each.binding.scope for each in findings}
        for source in (each for each in live.finder.sources if each.installed()):
            for other in source.discover(frozenset()).clusters:
                if other.name == self._found.name or ours & _scopes(other):
                    return "its MachineClasses" if other.name == other.namespace else "its Cluster"
            machines += source.machines()
        return sign_of_life(findings, Snapshot(machines=tuple(machines), nodes=_nodes(live.control)))

    def _in_target(self, findings: Sequence[Finding]) -> str:
        if not (secret := self._found.kubeconfig_secret):
            return ""
        target = ApiServer(
            SecretKubeconfig(self._files.control, self._clock, secret, self._found.namespace), self._clock
        )
        try:
            target.ping()
        except (NotFound, Absent):
            return ""
        return sign_of_life(findings, Snapshot(machines=(), nodes=_nodes(target)))


def _scopes(found: DiscoveredCluster) -> set[str]:
    try:
        return {each.scope for each in found.open(None).bindings() if isinstance(each, Binding)}
    except NotFound:  # another cluster, half made or half gone
        return set()


def _nodes(client: Client) -> tuple[Node, ...] | None:
    nodes, problem = read_nodes(client)
    if problem:
        raise Failure(problem.object, problem.message)
    return nodes


@contextmanager
def _or_refuse(way_out: str) -> Iterator[None]:
    try:
        yield
    except Failure as failure:
        cause = f"{failure.problem.message}. Until then the sweep cannot see that the cluster is gone"
        raise Failure(failure.problem.object, f"{cause}; {way_out}") from None
