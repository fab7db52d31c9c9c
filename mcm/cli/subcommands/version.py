"""mcm version"""

import json
import platform
from enum import StrEnum
from typing import Annotated

import typer

from mcm import __version__


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"


def version(
    output: Annotated[
        Format, typer.Option("--output", "-o", help="JSON adds Python's version and the platform.")
    ] = Format.TEXT,
) -> None:
    """Print the version.

    \b
    Examples:
      mcm version
      mcm version -o json
    """
    if output == Format.JSON:
        system = f"{platform.system().lower()}/{platform.machine()}"
        details = {"version": __version__, "python": platform.python_version(), "platform": system}
        print(json.dumps(details, indent=2))
    else:
        print(f"mcm {__version__}")
