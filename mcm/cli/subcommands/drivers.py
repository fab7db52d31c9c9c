"""mcm drivers"""

from mcm.cli.output import table
from mcm.cloud.plugins import Plugins


def drivers() -> None:
    """List the installed drivers and whether each is usable.

    \b
    Example:
      mcm drivers
    """
    installed = Plugins.discover().installed
    rows = [(each.entry_point.name, each.package, each.unusable() or "usable") for each in installed]
    table(("DRIVER", "PACKAGE", "STATUS"), rows)
