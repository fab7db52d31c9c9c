"""Publishes the outcome of each pass in a GuardedCluster."""

import contextlib
from functools import partial

import msgspec

from mcm.api.guarded_cluster import (
    NOT_THE_COLLECTORS,
    Condition,
    ConditionType,
    GuardedCluster,
    GuardedStatus,
    PauseReading,
    guarded_name,
)
from mcm.controllers.base import Context
from mcm.controllers.orphans.recording.outcome import Outcome
from mcm.errors import Failure, Problem
from mcm.kube.api import Client, Conflict, NotFound
from mcm.kube.resources import GUARDED_CLUSTERS
from mcm.text import format_time, parse_time, printable

_MAX_MESSAGE = 1000
_MAX_STOPPED = 10


class StatusPublisher:
    def __init__(self, context: Context, lease: str) -> None:
        self._context = context
        self._settings = GuardedStatus(lease=lease, has_target=context.target is not None)
        self._last: GuardedStatus | None = None
        gauge = context.metrics.gauge
        self._paused = gauge("paused", "1 while a person's pause is in force.")
        self._paused_since = gauge(
            "pause_start_timestamp_seconds", "When the pause began; 0 if there is none."
        )

    def read_from_watch(self) -> PauseReading | None:
        """The GuardedCluster and the policies as the watches saw them, for a pass that only reports.

        None in the first pass, which must check the CRDs. Also None if the watch lacks the last pass's
        status. It lags then, and would cause a write in every pass.
        """
        context, name = self._context, guarded_name(self._context.cluster)
        watched = context.control_watches.cached(GUARDED_CLUSTERS, GuardedCluster, context.namespace)
        if watched is None:
            return None
        stored = next((each for each in watched.items if each.metadata.name == name), None)
        if stored is None or stored.status.of_collector() != self._last:
            return None
        if (policies := context.policies.watched()) is None:
            return None
        return PauseReading(now=context.clock.now(), stored=stored, policies=policies)

    def publish(self, outcome: Outcome, reading: PauseReading, *, once: bool) -> list[Problem]:
        """Write the status if it differs from the stored one. Returns what failed."""
        if reading.problem and not reading.stored:  # with one, only the policies could not be read
            return []
        old = reading.status
        new = _describe(outcome, reading, msgspec.structs.replace(self._settings, once=once))
        self._last = new
        self._measure(reading, new)
        if self._context.dry_run:
            return []
        listing = outcome.assessment.listing
        own_pause = reading.stored and reading.stored.pause_in_force(reading.now)
        try:
            if listing.complete and not listing.scopes and not own_pause:  # it has no class any more
                if reading.stored:
                    remove_guarded_cluster(self._context.control, reading.stored)
            elif new != old.of_collector():
                self._write(new)
        except Failure as failure:
            return [failure.problem]
        return []

    def _write(self, status: GuardedStatus) -> None:
        client, cluster, namespace = self._context.control, self._context.cluster, self._context.namespace
        name = guarded_name(cluster)
        fields = {
            key: value for key, value in msgspec.to_builtins(status).items() if key not in NOT_THE_COLLECTORS
        }
        patch = partial(client.patch, GUARDED_CLUSTERS, name, {"status": fields}, namespace, status=True)
        try:
            patch()  # taking custody of a new cluster has created the object
        except NotFound:
            with contextlib.suppress(Conflict):  # a person has just paused it
                body = {"metadata": {"name": name}, "spec": {"cluster": cluster}}
                client.create(GUARDED_CLUSTERS, body, namespace)
            with contextlib.suppress(NotFound):  # the next pass creates it again
                patch()

    def _measure(self, reading: PauseReading, status: GuardedStatus) -> None:
        since = None
        if reading.pause is not None and (noticed := status.condition(ConditionType.PAUSED)):
            since = parse_time(reading.pause.at) or parse_time(noticed.last_transition_time)
        self._paused.set(reading.pause is not None)
        self._paused_since.set(since.timestamp() if since else 0)


def remove_guarded_cluster(client: Client, stored: GuardedCluster) -> None:
    """The version makes it fail if a person has paused the cluster since the object was read."""
    meta = stored.metadata
    with contextlib.suppress(Conflict, NotFound):
        client.delete(GUARDED_CLUSTERS, meta.name, meta.namespace, version=meta.resource_version)


def _describe(outcome: Outcome, reading: PauseReading, settings: GuardedStatus) -> GuardedStatus:
    """The status after a pass. What the pass could not judge stays as it was."""
    assessment, policy = outcome.assessment, outcome.policy
    old = reading.status

    def condition(type: ConditionType, status: bool | None, reason: str, message: object = "") -> Condition:
        before, text = old.condition(type), "Unknown" if status is None else str(status)
        unchanged = before and before.status == text
        return Condition(
            type=type.value,
            status=text,
            reason=reason,
            message=printable(str(message)[:_MAX_MESSAGE]),
            last_transition_time=before.last_transition_time
            if before and unchanged
            else format_time(assessment.now),
            observed_generation=reading.stored.metadata.generation if reading.stored else 1,
        )

    if outcome.problems:
        ready = condition(ConditionType.READY, False, "PassFailed", outcome.problems[0])
    else:
        ready = condition(ConditionType.READY, True, "PassSucceeded")

    if reading.pause is None and reading.problem:
        paused = condition(ConditionType.PAUSED, None, "PoliciesUnreadable", reading.problem)
    elif reading.pause is None:
        paused = condition(ConditionType.PAUSED, False, "NotPaused")
    else:
        paused = condition(ConditionType.PAUSED, True, "Paused", reading.pause)

    tripped = assessment.tripped
    if assessment.breaker is None:
        breaker = condition(ConditionType.BREAKER_TRIPPED, None, "NotJudged")
    else:
        reason = "MassDeletion" if tripped else "BelowLimits"
        breaker = condition(
            ConditionType.BREAKER_TRIPPED, bool(tripped), reason, tripped or assessment.breaker
        )

    obstacles = (
        ("Paused", str(reading.pause or "")),
        ("Blocked", policy.blocked),
        ("NotJudged", "" if assessment.breaker else "no VMs could be listed and judged"),
        ("BreakerTripped", tripped if tripped is assessment.breaker else ""),
        (
            "ApprovalRequired",
            policy.approval_only and f"only approved VMs are deleted: {policy.approval_only}",
        ),
    )
    reason, obstacle = next((each for each in obstacles if each[1]), ("Allowed", ""))
    deletion = condition(ConditionType.AUTO_DELETION, not obstacle, reason, obstacle)

    values = policy.values(approved=bool(policy.approval_only))
    stopped = tuple(sorted(printable(each.vm.provider_id) for each in assessment.left_stopped)[:_MAX_STOPPED])
    judged = assessment.breaker is not None or assessment.listing.complete
    return msgspec.structs.replace(
        settings,
        **msgspec.structs.asdict(values),
        default_quarantine=bool(values.quarantine) and policy.rules.quarantine is None,
        stopped_vms=stopped if judged else old.stopped_vms,
        vms=len(assessment.findings) if judged else old.vms,
        suspects=sum(each.suspect for each in assessment.findings.values()) if judged else old.suspects,
        unrecorded=outcome.unrecorded if judged else old.unrecorded,
        unrecorded_waits=outcome.unrecorded_waits,
        wrong_target=assessment.wrong_target,
        conditions=(ready, paused, breaker, deletion),
    )
