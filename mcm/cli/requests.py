"""What the commands share with which a person asks something of the controller."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Annotated

import typer

from mcm.cli.output import complain, say
from mcm.commands.requests.requester import Requester, check_reason, read_user
from mcm.commands.status.overview import Overview, Presence
from mcm.errors import Failure
from mcm.kube.api import Unreachable
from mcm.kube.calls import Unauthorized
from mcm.sources.connection import NONE, Connection, ConnectionOptions, LiveConnection


def _reason(text: str) -> str:
    try:
        return check_reason(text)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None


Reason = Annotated[
    str,
    typer.Option(
        "--reason",
        metavar="TEXT",
        callback=_reason,
        show_default=False,
        help="Why. It is recorded with your user name.",
    ),
]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Say what would happen, and change nothing.")]
VMs = Annotated[
    list[str], typer.Argument(metavar="VM...", help="Provider IDs, or names of Machines or OrphanVMs.")
]


def connect(options: ConnectionOptions) -> Connection:
    """Connect to the control cluster alone."""
    return LiveConnection(replace(options, target=NONE))


def repeat_flags(options: ConnectionOptions) -> list[str]:
    """The flags that a suggested command needs in order to reach the same cluster."""
    given = {
        "--kubeconfig": options.kubeconfig,
        "--context": options.context,
        "--control-kubeconfig": options.control,
    }
    return [f"{flag}={value}" for flag, value in given.items() if value]


def name_place(connection: Connection) -> None:
    """Say where a change goes, since the current context may not be the one that a person has in mind."""
    if connection.place:
        say(f"Using {connection.place}.")


def identify(connection: Connection, reason: str, dry_run: bool) -> Requester:
    """A server that does not name its caller must not prevent a keep or a pause."""
    name_place(connection)
    try:
        user = read_user(connection.control)
    except (Unauthorized, Unreachable) as failure:
        raise Failure("the API server", failure.problem.message) from None
    except Failure:
        user = ""
    if not user:
        complain(
            "warning",
            "the API server does not report your user name (SelfSubjectReview), so none is recorded",
        )
    return Requester(connection=connection, user=user, reason=reason, dry_run=dry_run)


def report(requester: Requester, subject: str, result: str) -> None:
    say(f"{subject}: {'(dry run) would be ' if requester.dry_run else ''}{result}")


def warn_without_controller(overview: Overview, clusters: Iterable[str], consequence: str) -> None:
    for cluster in sorted(set(clusters)):
        controller = overview.controller(cluster)
        if controller.presence == Presence.ABSENT:
            complain(
                "warning",
                f"no controller is running for cluster {cluster}: {controller.message}. {consequence}",
            )
        elif controller.presence == Presence.UNKNOWN and overview.problem:
            complain(
                "warning",
                f"cannot tell whether a controller is running for cluster {cluster}: {overview.problem}",
            )
