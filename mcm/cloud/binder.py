"""Builds the driver of a class, and reuses it while the class and its credentials stay the same."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from mcm.cloud.calls import CallFailed
from mcm.driver import ConfigurationError, Driver, LocatedDriver, Location
from mcm.errors import Problem
from mcm.immutable import digest
from mcm.model import Binding, CloudAccess
from mcm.redaction import Redactor
from mcm.runtime.deadlines import Deadline, Overdue
from mcm.runtime.runner import Runner
from mcm.text import printable


class Binder:
    """Reusing a driver reuses its connections and tokens. One pass at a time may use a Binder."""

    def __init__(self, timeout: float, runner: Runner | None = None) -> None:
        self._timeout, self._runner = timeout, runner
        self._deadlines: dict[str, Deadline] = {}
        self._hanging: dict[str, str] = {}
        """The providers whose plugin hung in this pass. Their other classes do not wait for it again."""
        self._previous: dict[str, Driver] = {}
        self._current: dict[str, Driver] = {}

    def next_pass(self) -> None:
        """Drop the drivers that the last pass did not use."""
        self._previous, self._current = self._current, {}
        self._hanging.clear()

    def bind(
        self,
        object: str,
        provider: str,
        configuration: object,
        build: Callable[[], Driver],
        secrets: Sequence[bytes],
        references: Sequence[object] = (),
    ) -> Binding | Problem:
        """Build the driver of the class named `object`, or return why that failed.

        An earlier driver is reused if `configuration`, `secrets` and `references` are unchanged. `build` may
        append to the last two as it reads more.
        """

        def build_and_check() -> tuple[Driver, str, Location]:
            driver = build()
            if not isinstance(driver, Driver) or not isinstance(driver.scope, str):
                raise ConfigurationError(
                    "its plugin returned something that is no Driver; report this to its authors"
                )
            return driver, driver.scope, locate(driver, driver.scope)

        if provider in self._hanging:
            return Problem(object, self._hanging[provider])
        deadline = self._deadlines.setdefault(provider, Deadline(self._timeout, 8, self._runner))
        try:
            driver, scope, location = deadline.call(build_and_check)
        except Overdue as error:
            self._hanging[provider] = f"building its driver hangs ({error}); report this to its authors"
            return Problem(object, self._hanging[provider])
        except (Exception, SystemExit) as error:
            return Problem(object, Redactor(secrets).describe(error))
        key = digest((provider, scope, configuration, secrets, references))
        driver = self._current.setdefault(key, self._previous.get(key, driver))
        access = CloudAccess(
            object=object,
            provider=provider.lower(),
            scope=scope,
            location=location,
            redactor=Redactor(secrets),
        )
        return Binding(
            object=object,
            provider=access.provider,
            scope=scope,
            location=location,
            redactor=access.redactor,
            fingerprint=digest((provider, configuration))[:12],
            vm_id=_IdReader(driver.vm_id, access),
            driver=driver,
        )


def locate(driver: object, scope: str) -> Location:
    """Return a driver's location. One that states none gets the documented fallback, taken from its scope."""
    if isinstance(driver, LocatedDriver) and isinstance(driver.location, Location):
        return driver.location
    cluster = re.search(r" cluster=(\S+)", scope)
    return Location(account=scope.partition(" ")[0], cluster=cluster[1] if cluster else "")


@dataclass(frozen=True, slots=True)
class _IdReader:
    """A driver's `vm_id`. Where that is a static method, all its drivers' readers are equal."""

    read: Callable[[str], str | None]
    access: CloudAccess = field(compare=False)

    def __call__(self, provider_id: str) -> str | None:
        try:
            vm_id = self.read(provider_id)
            return printable(vm_id) if vm_id else None  # it is stored in records
        except Exception as error:
            raise CallFailed(self.access, error) from None
