"""mcm pause and mcm resume"""

from collections import defaultdict
from typing import Annotated

import typer

from mcm.api.orphan_policy import FLEET_PAUSE
from mcm.api.pause import PolicyPause
from mcm.cli import flags, requests
from mcm.cli.output import complain, say
from mcm.commands.requests import pauses
from mcm.commands.requests.lookup import describe_place
from mcm.commands.requests.pauses import ALL_CLUSTERS, PauseResult
from mcm.sources.connection import ConnectionOptions
from mcm.text import count

_Clusters = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[CLUSTER]...",
        help="Default: all in the namespace, or with -A the whole fleet.",
        show_default=False,
    ),
]


@flags.connecting("machine_api")
def pause(
    clusters: _Clusters = None,
    reason: requests.Reason = "",
    seconds: Annotated[
        float | None, flags.duration_option("--for", help="Default: until `mcm resume`.")
    ] = None,
    dry_run: requests.DryRun = False,
    *,
    options: ConnectionOptions,
) -> None:
    """Stop all deletions, including approved and queued ones.

    The pause is stored in the cluster, so it outlasts restarts and upgrades. The controller goes on
    recording suspects, and still starts a quarantined VM that is claimed or restored. With -A and no
    name, the pause is the OrphanPolicy mcm-pause, which also covers clusters that come later.

    \b
    Examples:
      mcm pause -n shoot--dev--web --reason "restoring etcd"
      mcm pause -A --for 2h --reason "moving the control planes"
    """
    if not reason:
        raise typer.BadParameter("pass --reason to say why, for whoever finds the cluster paused")
    connection = requests.connect(options)
    requester = requests.identify(connection, reason, dry_run)
    result = pauses.pause(requester, clusters or (), seconds)
    # A bare `mcm resume` would reach all clusters of the context's namespace, and only those.
    place = ["-A"] if options.all_namespaces else ["-n", options.namespace] if options.namespace else []
    for each in result.changes:
        one_by_one = options.all_namespaces and not clusters and each.cluster != ALL_CLUSTERS
        undo = f"`{' '.join(['mcm resume', *(clusters or ()), *place, *['--all'] * one_by_one])}`"
        if each.changed and each.pause:
            requests.report(requester, each.cluster, f"paused until {each.pause.until or undo}")
        else:
            say(f"{each.cluster}: unchanged, because {each.pause}, which lasts longer")
    for record in result.under_way:
        complain(
            "warning", f"VM {record.spec.provider_id}: its deletion had begun, and may go on; check the cloud"
        )
    _exit(result)


@flags.connecting()
def resume(
    clusters: _Clusters = None,
    every_pause: Annotated[
        bool, typer.Option("--all", help="With -A, also end the pause that each cluster has of its own.")
    ] = False,
    reason: requests.Reason = "",
    dry_run: requests.DryRun = False,
    *,
    options: ConnectionOptions,
) -> None:
    """End a pause.

    Every grace period starts again. Approvals that are still in force take effect at once. With -A and no
    name, it ends only the pause of `mcm pause -A`. It says which clusters stay paused, and why.

    \b
    Examples:
      mcm resume -n shoot--dev--web
      mcm resume -A --dry-run
    """
    if every_pause and (clusters or not options.all_namespaces):
        raise typer.BadParameter("--all needs -A, and takes no names")
    connection = requests.connect(options)
    requester = requests.identify(connection, reason, dry_run)
    result = pauses.resume(requester, clusters or (), every_pause=every_pause)
    ended = [(each.cluster, each.pause) for each in result.changes if each.pause]
    for cluster, earlier in ended:
        requests.report(
            requester, cluster, f"resumed; {earlier.by or 'somebody'} had paused it ({earlier.reason})"
        )
    for record in result.approved:
        complain(
            "warning",
            f"VM {record.spec.provider_id}: its approval takes effect when the pause ends; "
            f"to spare it, run `mcm keep {record.spec.provider_id} -n {record.metadata.namespace}`",
        )
    _say_what_stays_paused(result, options.all_namespaces and not clusters)
    if not (ended or result.problems or result.still_paused):
        hint = "" if options.all_namespaces else " Try -A, or another namespace with -n."
        say(
            f"{' and '.join(clusters)}: not paused"
            if clusters
            else f"No cluster in {describe_place(connection)} is paused.{hint}"
        )
    _exit(result)


def _say_what_stays_paused(result: PauseResult, whole_fleet: bool) -> None:
    by_policy, own = defaultdict(list), False
    for cluster, left in result.still_paused.items():
        for each in left:
            if isinstance(each, PolicyPause):
                by_policy[each].append(cluster)
            else:
                own = True
                say(f"{cluster}: still paused, because {each}")
    if own and whole_fleet:
        say("`mcm resume CLUSTER -A` ends a cluster's own pause, and `mcm resume -A --all` ends them all.")
    for each, clusters in by_policy.items():
        which = clusters[0] if len(clusters) == 1 else count(len(clusters), "cluster")
        way = "run `mcm resume -A`" if each.policy == FLEET_PAUSE else "remove spec.pause from that policy"
        say(f"{which}: still paused, because {each}; to end that, {way}")


def _exit(result: PauseResult) -> None:
    for warning in result.warnings:
        complain("warning", warning)
    for problem in result.problems:
        complain("error", problem)
    if result.problems:
        raise typer.Exit(1)
