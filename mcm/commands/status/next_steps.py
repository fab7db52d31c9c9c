"""The commands that `mcm status` and `mcm explain` suggest."""

import shlex
from collections.abc import Iterator, Sequence
from typing import Self

from mcm.api.orphan_policy import FLEET_PAUSE
from mcm.api.orphan_vm import STOPPED_BY_MCM, State
from mcm.api.pause import PolicyPause
from mcm.commands.status.summary import ClusterState, OpenVM
from mcm.controllers.orphans.judging.verdicts import Reason
from mcm.kube.api import Wire


class NextStep(Wire, frozen=True):
    purpose: str
    command: str

    @classmethod
    def of(cls, purpose: str, words: Sequence[str], namespace: str, flags: Sequence[str]) -> Self:
        """An mcm command for one namespace, or without one for all."""
        return cls(
            purpose, shlex.join(["mcm", *words, *(("-n", namespace) if namespace else ("-A",)), *flags])
        )

    def __str__(self) -> str:
        return f"To {self.purpose}: {self.command}"


def steps_for_cluster(cluster: ClusterState, flags: Sequence[str]) -> Iterator[NextStep]:
    pause = cluster.pause
    if isinstance(pause, PolicyPause) and pause.policy == FLEET_PAUSE:
        yield NextStep.of("end the fleet's pause", ("resume",), "", flags)
    elif isinstance(pause, PolicyPause):
        kubectl_flags = (each.replace("--control-", "--", 1) for each in flags)
        command = shlex.join(["kubectl", "edit", "orphanpolicy", pause.policy, *kubectl_flags])
        yield NextStep("end the policy's pause", command)
    elif pause:
        yield NextStep.of("end the pause", ("resume", cluster.cluster), cluster.namespace, flags)
    if cluster.breaker or cluster.blocked or cluster.error:
        yield NextStep.of("see what the cloud and the Machines show", ("scan",), cluster.namespace, flags)


def steps_for_vm(vm: OpenVM, cluster: ClusterState, flags: Sequence[str]) -> Iterator[NextStep]:
    def step(purpose: str, command: str) -> NextStep:
        return NextStep.of(purpose, (command, vm.provider_id), cluster.namespace, flags)

    if vm.keep or vm.state in (State.UNREACHABLE, State.RECLAIMED):
        return
    if vm.state == State.QUARANTINED and vm.stop in STOPPED_BY_MCM:
        yield step("start a quarantined VM again", "restore")
        return
    held_for_a_person = vm.reason in (Reason.LOOKALIKE, Reason.RESTARTED, Reason.MASS_DELETION)
    if (vm.state == State.AWAITING_APPROVAL or held_for_a_person) and not (vm.approval or cluster.breaker):
        yield step("delete a VM", "approve")
    yield step("keep a VM", "keep")
