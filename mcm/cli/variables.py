"""Which MCM_ variables exist. Any other is an error, because a misspelt MCM_DRY_RUN would delete."""

import difflib
import os
import re
from collections.abc import Iterable, Iterator, Set
from itertools import chain

import typer

_ONE_OFF_FLAGS = (
    *("--all", "--confirm", "--delete", "--for", "--include"),
    *("--leftovers", "--now", "--undo", "--wait", "--yes"),
)
"""A person decides these each time. Left in a shell, one would make a later request riskier."""
_SERVICE_LINK = re.compile(
    r"""MCM_(\w+_)?(
        SERVICE_(HOST|PORT\w*)=.*
        | PORT=(tcp|udp|sctp)://.*
        | PORT_\d+_(TCP|UDP|SCTP)(_PROTO|_PORT|_ADDR)?=.*
    )""",
    re.VERBOSE,
)
"""What Kubernetes sets in a pod for each Service whose name begins with mcm."""
_TESTING = "MCM_TEST_"
"""The prefix of the variables of `mcm.testing`, which the sandbox reads too."""


def variable_for(flag: str) -> str | None:
    """The variable that a long flag reads, if any."""
    name = _spell(flag)
    return None if flag in _ONE_OFF_FLAGS or _is_service_link(name) else name


def check_variables(commands: Iterable[Set[str]]) -> None:
    """Refuse an MCM_ variable that nothing reads. A value is never shown, as it may be a driver's secret.

    `commands` yields the variables of each command. That imports it, so no more are taken than needed.
    """
    given = {name for name in os.environ if name.upper().startswith("MCM_")}
    for flag in _ONE_OFF_FLAGS:
        if _spell(flag) in given:
            raise _refuse(
                _spell(flag), f"{flag} is a decision for one run; unset the variable, and pass the flag"
            )
    if {"none", os.devnull}.intersection(os.environ.get("MCM_KUBECONFIG", "").split()):
        raise _refuse("MCM_KUBECONFIG", "to do without a cluster is a decision for one run; pass the flag")
    unknown = {name for name in given if not (name.startswith(_TESTING) or _is_service_link(name))}
    known: set[str] = set()
    sources = chain(_driver_variables(unknown), commands)
    while unknown - known and (names := next(sources, None)) is not None:
        known |= names
    if name := min(unknown - known, default=""):
        (nearest,) = difflib.get_close_matches(name.upper(), known, n=1, cutoff=0)
        raise _refuse(name, f"mcm has no such variable; the nearest is {nearest}. Correct it, or unset it")


def _driver_variables(given: Set[str]) -> Iterator[Set[str]]:
    """Yield each driver's `VARIABLES`. A driver that lists none has all that begin with MCM_<ITS NAME>_."""
    from mcm.cloud.plugins import Plugins

    for driver in Plugins.discover().installed:
        listed = None if driver.error else getattr(driver.entry_point.load(), "VARIABLES", None)
        prefix = _spell(driver.entry_point.name) + "_"
        yield {name for name in given if name.startswith(prefix)} if listed is None else set(listed)


def _spell(name: str) -> str:
    return "MCM_" + re.sub(r"\W", "_", name.removeprefix("--")).upper()


def _is_service_link(name: str) -> bool:
    return _SERVICE_LINK.fullmatch(f"{name}={os.environ.get(name, '')}") is not None


def _refuse(name: str, message: str) -> typer.BadParameter:
    return typer.BadParameter(f"{message}.", param_hint=f"the variable {name}")
