"""Turns a class into a Binding, and keeps its driver for as long as class and credentials stay the same."""

from collections.abc import Callable, Sequence

from mcm.driver import ConfigurationError, Driver
from mcm.errors import Problem
from mcm.immutable import digest
from mcm.model import Binding
from mcm.redaction import Redactor
from mcm.runtime.deadlines import Deadline, Overdue


class Binder:
    """A kept driver keeps its connections and tokens. Used by one pass at a time."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._deadlines: dict[str, Deadline] = {}
        self._previous: dict[str, Driver] = {}
        self._current: dict[str, Driver] = {}

    def next_pass(self) -> None:
        self._previous, self._current = self._current, {}

    def bind(
        self,
        object: str,
        provider: str,
        configuration: object,
        build: Callable[[], Driver],
        secrets: Sequence[bytes],
        references: Sequence[object] = (),
    ) -> Binding | Problem:
        """`secrets` and `references` are all else that the driver is made from; `build` may add to them."""

        def checked() -> tuple[Driver, str]:
            driver = build()
            if not isinstance(driver, Driver) or not isinstance(driver.scope, str):
                raise ConfigurationError(
                    "its plugin returned something that is no Driver; report this to its authors"
                )
            return driver, driver.scope

        try:
            driver, scope = self._deadlines.setdefault(provider, Deadline(self._timeout, most_hung=8)).call(
                checked
            )
        except Overdue as error:
            return Problem(object, f"building its driver hangs ({error}); report this to its authors")
        except (Exception, SystemExit) as error:
            return Problem(object, Redactor(secrets).describe(error))
        key = digest((provider, scope, configuration, secrets, references))
        self._current[key] = self._current.get(key, self._previous.get(key, driver))
        return Binding(
            object=object,
            provider=provider.lower(),
            scope=scope,
            fingerprint=digest((provider, configuration))[:12],
            driver=self._current[key],
            redactor=Redactor(secrets),
        )
