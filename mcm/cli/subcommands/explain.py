"""mcm explain"""

from typing import Annotated

import typer

from mcm.cli import flags, requests
from mcm.cli.output import say, table
from mcm.cli.reports.status import Format, print_history, print_json
from mcm.commands.explain.explanation import Explanation, explain_vm
from mcm.sources.connection import ConnectionOptions


@flags.connecting("machine_api")
def explain(
    vm: Annotated[
        str,
        typer.Argument(
            metavar="VM", help="A provider ID, an instance ID, or a Machine's or OrphanVM's name."
        ),
    ],
    options: ConnectionOptions,
    output: Annotated[
        Format, typer.Option("--output", "-o", help="wide adds the grounds of approved deletions.")
    ] = Format.TABLE,
) -> None:
    """Say why a VM is or is not deleted, and what has happened to it.

    It lists each condition for a deletion, the policy in force, the VM's history and the next command. It
    needs no cloud credentials, and calls a condition unknown if only the cloud could tell.

    \b
    Examples:
      mcm explain i-0123456789abcdef0 -A
      mcm explain worker-a -n shoot--dev--web -o json
    """
    connection = requests.connect(options)
    explanation = explain_vm(connection, vm, requests.repeat_flags(options))
    if output == Format.JSON:
        print_json(explanation)
    else:
        _print(explanation)


def _print(explanation: Explanation) -> None:
    record = explanation.record
    known = {"Machine": explanation.machine, "size": record and record.size, "cluster": explanation.cluster}
    details = ", ".join(f"{label} {value}" for label, value in known.items() if value)
    say(f"{explanation.provider_id or 'A VM without a recorded ID'} ({details})")
    for line in (explanation.summary, *explanation.notes):
        say(line)
    say(f"Policy in force: {explanation.policy or 'not known, as no report of a controller was read'}.")
    if explanation.conditions:
        say()
        answers = {True: "yes", False: "NO", None: "unknown"}
        rows = [(c.text, answers[c.holds], c.as_of or "", c.detail) for c in explanation.conditions]
        table(("IT IS DELETED ONLY IF", "HOLDS", "AS OF", "DETAIL"), rows)
    say()
    if explanation.history:
        print_history(explanation.history, one_vm=True)
    else:
        say("It has no recorded history.")
    say()
    for step in explanation.next:
        say(str(step))
