"""mcm status"""

from typing import Annotated

import typer

from mcm.cli import flags, requests
from mcm.cli.output import complain, say
from mcm.cli.reports.status import Format, print_fleet, print_history, print_json
from mcm.commands.requests.lookup import describe_place
from mcm.commands.status.summary import read_history, read_status
from mcm.sources.connection import ConnectionOptions


@flags.connecting()
def status(
    options: ConnectionOptions,
    output: Annotated[
        Format, typer.Option("--output", "-o", help="wide shows every cluster, with records and messages.")
    ] = Format.TABLE,
    history: Annotated[
        bool,
        typer.Option("--history", help="List who asked for what, and what mcm stopped, started and deleted."),
    ] = False,
) -> None:
    """Show each cluster's state and policy, and the VMs that wait.

    Of a fleet, it shows what needs attention and counts the rest. It reads only what the controller has
    stored in the cluster, and needs no cloud credentials.

    \b
    Examples:
      mcm status -A
      mcm status -n shoot--dev--web --history
    """
    connection = requests.connect(options)
    place = describe_place(connection)
    if history:
        entries = read_history(connection)
        if output == Format.JSON:
            print_json({"history": entries})
        elif entries:
            print_history(entries)
        else:
            say(f"No record in {place} has a history. Records are removed 7 days after they close.")
        return
    fleet = read_status(connection)
    for warning in fleet.warnings:
        complain("warning", warning)
    if output == Format.JSON:
        print_json(fleet)
    elif fleet.clusters:
        print_fleet(fleet.clusters, requests.repeat_flags(options))
    else:
        say(f"{'No VM waits' if fleet.warnings else 'No controller has reported on a cluster'} in {place}.")
