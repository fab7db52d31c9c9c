"""The list of commands, in the order of `mcm --help`. A command's module is imported only when it is used."""

from typing import NamedTuple


class Entry(NamedTuple):
    name: str
    """The command, and the function that implements it."""
    section: str
    summary: str
    module: str = ""
    """Its module in `mcm.cli.subcommands`, if that has another name."""
    tables: bool = True
    """Whether it can print a table, and so takes `-o wide`."""


_LOOK, _RUN, _DECIDE = "Look, changing nothing", "Run the controller", "Decide and clean up"
_TRY, _OTHER = "Try it offline", "Other commands"

COMMANDS = (
    Entry("status", _LOOK, "Show each cluster's state, the VMs that wait, and what was deleted."),
    Entry("explain", _LOOK, "Say why one VM is or is not deleted, and what has happened to it."),
    Entry("scan", _LOOK, "Report which VMs are orphaned or held, and why."),
    Entry("audit", _LOOK, "Show what each cluster has in a cloud account, and what it costs."),
    Entry("run", _RUN, "Record orphans, and delete those that are due.", tables=False),
    Entry("crds", _RUN, "Print the CustomResourceDefinitions that it needs.", tables=False),
    Entry("approve", _DECIDE, "Approve the deletion of VMs that wait for a person."),
    Entry("keep", _DECIDE, "Protect VMs from deletion, for a while or for good."),
    Entry("restore", _DECIDE, "Start quarantined VMs again, and keep them.", module="keep"),
    Entry("pause", _DECIDE, "Stop all deletions, including approved ones.", tables=False),
    Entry("resume", _DECIDE, "End a pause.", module="pause", tables=False),
    Entry("unlock", _DECIDE, "Lift the deletion locks that mcm has set."),
    Entry("sweep", _DECIDE, "Delete what a cluster that is gone has left behind."),
    Entry("demo", _TRY, "Watch the controller work on an emulated cloud."),
    Entry("sandbox", _TRY, "Start a real API server and an emulated cloud to try commands on.", tables=False),
    Entry("drivers", _OTHER, "List the installed drivers."),
    Entry("completion", _OTHER, "Print the completion script for bash, zsh or fish.", tables=False),
    Entry("version", _OTHER, "Print the version.", tables=False),
)
