"""A sweep from files: deletes the VMs that the saved classes of a cluster that is gone select.

There is no grace period and no breaker. Only keeps and the cloud's own marks spare a VM.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from mcm.api.orphan_vm import Keeps, OrphanVM
from mcm.cloud.calls import CloudCalls, Refusal
from mcm.cloud.listing import list_cloud
from mcm.commands.sweep.changes import Changes, Pace
from mcm.commands.sweep.plan import Action, Item, Progress, SweepPlan, SweepResult
from mcm.commands.sweep.witnesses import ClusterView, Witness, Witnesses
from mcm.controllers.orphans.judging.findings import Finding, judge_without_cluster
from mcm.controllers.orphans.judging.verdicts import KEPT_MESSAGE, Reason
from mcm.driver import PowerState, ResourceKind
from mcm.errors import Failure
from mcm.kube.api import NotFound
from mcm.kube.resources import ORPHAN_VMS
from mcm.kube.secrets import SecretKubeconfig, read_secret
from mcm.kube.server import ApiServer
from mcm.model import Binding, ScopeListing
from mcm.sources.base import DiscoveredCluster
from mcm.sources.connection import FileConnection, no_cluster_found


class FileSweep:
    """A `Sweep` from files. Raises Failure unless they hold exactly one cluster, which is not paused."""

    def __init__(
        self,
        files: FileConnection,
        witnesses: Witnesses,
        calls: CloudCalls,
        pace: Pace,
        step: Action = Action.DELETE,
        networks: Sequence[str] = (),
    ) -> None:
        self._files, self._witnesses, self._calls, self._clock = files, witnesses, calls, files.clock
        self._pace, self._step, self._networks = pace, step, networks
        self._found = _find_only_cluster(files)
        self._cluster = self._found.open(None)
        paused = self._cluster.snapshot(wide=False).paused
        if paused and step is not Action.START:
            raise Failure(
                "the input", f"{paused}, as after a move; if it is really gone, remove the pause there"
            )
        self._saved_records = files.control.list(ORPHAN_VMS, OrphanVM).items
        self._keeps = Keeps(self._saved_records, self._clock.now())
        self._name = self._found.name.rpartition("/")[2]
        self._scopes: Sequence[ScopeListing] = ()
        self._shown: dict[str, Finding] = {}
        if secret := self._found.kubeconfig_secret:
            with suppress(NotFound):
                read_secret(files.control, secret, self._found.namespace)
                kubeconfig = SecretKubeconfig(files.control, self._clock, secret, self._found.namespace)
                witnesses.add(Witness(name="its own kubeconfig", client=ApiServer(kubeconfig, self._clock)))

    def plan(self, progress: Progress = lambda _: None) -> SweepPlan:
        self._scopes = self._list(progress)
        self._name = self._find_only_name()
        self._ask_witnesses()
        findings = self._judge(self._scopes)
        self._require_one_network(findings)
        self._shown = {each.vm.provider_id: each for each in findings if self._choose(each)[0] is self._step}
        return self._describe(findings)

    def carry_out(self, progress: Progress = lambda _: None) -> SweepResult:
        self._ask_witnesses()  # the answer may have taken a while
        plan = self._describe(self._judge(self._scopes))
        changes = Changes(
            plan,
            self._clock,
            self._pace,
            progress,
            ask_witnesses=self._ask_witnesses,
            find_keep=self._find_keep,
        )
        targets = [self._shown[each.id] for each in plan.targets if each.id in self._shown]
        changes.make({each.vm.provider_id: partial(self._change, each) for each in targets})
        unfinished: list[Item] = []
        try:
            for _ in changes.attempts():
                unfinished = self._list_unfinished()
                if not any(each.id in changes.done or each.action is Action.WAIT for each in unfinished):
                    break
        except Failure as failure:
            return changes.result([], [failure.problem])
        return changes.result(unfinished)

    def _list(self, progress: Progress = lambda _: None) -> Sequence[ScopeListing]:
        """Raises Failure unless every class was listed."""
        listing = list_cloud(self._cluster.bindings, self._calls, progress)
        if not listing.complete:
            raise Failure(listing.problems[0].object, listing.problems[0].message)
        return listing.scopes

    def _list_unfinished(self) -> list[Item]:
        findings = self._judge(self._list())
        if self._step is Action.STOP:
            findings = [each for each in findings if each.vm.state is not PowerState.STOPPED]
        open_actions = (Action.DELETE, Action.WAIT) if self._step is Action.DELETE else (self._step,)
        return [each for each in self._describe(findings).items if each.action in open_actions]

    def _find_only_name(self) -> str:
        """The cluster's name in its classes' tags. Their namespace is a poor name: it may be `default`."""
        names = sorted({each.binding.location.cluster for each in self._scopes} - {""})
        if len(names) > 1:
            raise _several_clusters(names)
        return names[0] if names else self._name

    def _require_one_network(self, findings: Sequence[Finding]) -> None:
        networks = sorted({f.vm.network for f in findings if self._choose(f)[0] is self._step} - {""})
        if len(networks) > 1 and not self._networks:
            raise Failure(
                f"cluster {self._name}",
                f"has VMs in several networks ({', '.join(networks)}), so two clusters may share its name; "
                "choose with --network",
            )

    def _ask_witnesses(self) -> None:
        if self._step is not Action.START:  # a cluster that is alive is the reason to undo a sweep
            self._witnesses.require_gone(self._found.name, self._find_life)
            self._keeps = Keeps(self._kept_records, self._clock.now())

    def _find_life(self, statement: ClusterView) -> str:
        ours = {each.binding.scope for each in self._scopes}
        for source in (each for each in statement.witness.sources if each.installed()):
            for other in source.discover(frozenset()).clusters:
                if other.name == self._found.name or ours & _read_scopes(other):
                    return "its MachineClasses" if other.name == other.namespace else "its Cluster"
        claims = (
            statement.find_claim((vm for _, vm in each.vms), each.binding.vm_id) for each in self._scopes
        )
        return statement.find_cluster(self._name) or next(filter(None, claims), "")

    @property
    def _kept_records(self) -> list[OrphanVM]:
        """The records that have a keep. The others are left out, so that none can hide a VM's keep."""
        now = self._clock.now()
        return [each for each in (*self._saved_records, *self._witnesses.keeps) if each.is_kept(now)]

    def _find_keep(self, provider_id: str) -> str:
        finding = self._shown[provider_id]
        kept = self._step is not Action.START and self._keeps.covering(finding.key, finding.vm)
        return KEPT_MESSAGE if kept else ""

    def _judge(self, scopes: Sequence[ScopeListing]) -> list[Finding]:
        keeps = {} if self._step is Action.START else {each.key: each for each in self._kept_records}
        return list(judge_without_cluster(scopes, keeps, self._clock.now()).values())

    def _choose(self, finding: Finding) -> tuple[Action, str]:
        vm = finding.vm
        if self._networks and vm.network not in self._networks:
            return Action.SPARE, "it is in another network"
        if finding.verdict.reason == Reason.DELETING:
            return Action.WAIT, finding.verdict.message
        if not finding.orphan:
            return Action.SPARE, finding.verdict.message
        if vm.parts_only and self._step is not Action.DELETE:
            return Action.SPARE, "only its parts exist"
        if self._step is Action.START and vm.state not in (PowerState.STOPPED, PowerState.STOPPING):
            return Action.SPARE, "it is not stopped"
        return self._step, ""

    def _change(self, finding: Finding, refusal: Refusal) -> None:
        self._calls.admit(finding.binding)
        if cause := refusal():  # the rate limit may have taken a while
            raise Failure(f"VM {finding.vm.provider_id}", cause)
        if self._step is Action.START:
            self._calls.start(finding.binding, finding.vm)
        elif self._step is Action.STOP:
            self._calls.stop(finding.binding, finding.vm, refusal)
        else:
            self._calls.delete(finding.binding, finding.vm, refusal)

    def _describe(self, findings: Sequence[Finding]) -> SweepPlan:
        items = []
        for each in findings:
            vm, (action, reason) = each.vm, self._choose(each)
            items.append(
                Item(
                    id=vm.provider_id,
                    kind=ResourceKind.VM,
                    name=vm.machine_name,
                    created=vm.created,
                    size=vm.size,
                    action=action,
                    reason=reason,
                )
            )
        plan = SweepPlan(
            cluster=self._name,
            aliases=(self._found.name,),
            step=self._step,
            searched=tuple(_describe_place(each.binding) for each in self._scopes),
            items=tuple(items),
        )
        if self._step is Action.START:
            return plan
        witnesses, warnings = self._witnesses, self._witnesses.warnings
        if self._files.control.has("Machine"):
            warnings += ("the Machines in the input spare nothing: a sweep takes the cluster to be gone",)
        return replace(plan, checked=witnesses.checked, unchecked=witnesses.unchecked, warnings=warnings)


def _find_only_cluster(files: FileConnection) -> DiscoveredCluster:
    fleet = files.finder.find()
    clusters = [each for each in fleet.clusters if not each.gone]
    if len(clusters) > 1:
        raise _several_clusters([each.name for each in clusters])
    for problem in (*fleet.problems, *(() if clusters else fleet.skipped)):
        raise Failure(problem.object, problem.message)
    if not clusters:
        problem = no_cluster_found(files.finder)
        raise Failure(problem.object, problem.message)
    return clusters[0]


def _several_clusters(names: Sequence[str]) -> Failure:
    return Failure("the input", f"holds several clusters ({', '.join(names)}); sweep one at a time")


def _read_scopes(found: DiscoveredCluster) -> set[str]:
    try:
        return {each.scope for each in found.open(None).bindings() if isinstance(each, Binding)}
    except NotFound:  # another cluster, which is half made or half gone
        return set()


def _describe_place(binding: Binding) -> str:
    place = binding.location
    region = f", region {place.region}" if place.region else ""
    marks = f"the tags {', '.join(place.tags)}" if place.tags else f"the scope {binding.scope}"
    return f"{binding.provider} account {place.account}{region}, for {marks}"
