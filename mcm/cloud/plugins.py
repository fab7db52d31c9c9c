"""Finds the installed drivers. The built-in ones come the same way as anyone else's."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from importlib import metadata
from typing import Any, Self

import pluggy

from mcm.driver import ConfigurationError, DriverError, hooks
from mcm.errors import Problem
from mcm.redaction import Redactor

GROUP = "mcm.drivers"


@dataclass(frozen=True, slots=True)
class Installed:
    entry_point: metadata.EntryPoint
    error: str

    @property
    def package(self) -> str:
        dist = self.entry_point.dist
        return f"{dist.name} {dist.version}" if dist else ""

    def unusable(self) -> str:
        """Also finds an extra that the entry point names and that is not installed."""
        from packaging.requirements import Requirement

        dist = self.entry_point.dist
        if self.error or not dist:
            return self.error
        for extra in self.entry_point.extras:
            for needed in map(Requirement, dist.requires or ()):
                wanted = needed.marker and needed.marker.evaluate({"extra": extra})
                if wanted and not any(True for _ in metadata.distributions(name=needed.name)):
                    return f"{needed.name} is not installed; install mcm with the extra {dist.name}[{extra}]"
        return ""


class Plugins:
    def __init__(self, plugins: Mapping[str, object] | None = None, entry_points: Iterable[Any] = ()) -> None:
        self._manager = pluggy.PluginManager("mcm")
        self._manager.add_hookspecs(hooks)
        for name, plugin in (plugins or {}).items():
            self._manager.register(plugin, name)
        self.installed = tuple(Installed(each, self._load(each)) for each in entry_points)

    @classmethod
    def discover(cls) -> Self:
        return cls(entry_points=sorted(metadata.entry_points(group=GROUP), key=lambda e: (e.name, e.value)))

    def _load(self, entry_point: metadata.EntryPoint) -> str:
        # One by one, because pluggy's own loader gives up at the first plugin that fails.
        name = entry_point.name
        if self._manager.has_plugin(name):
            name = f"{name} ({entry_point.value})"
        try:
            self._manager.register(entry_point.load(), name)
        except (Exception, SystemExit) as error:
            self._manager.unregister(name=name)
            cause = Redactor().describe(ConfigurationError(f"{type(error).__name__}: {error}"))
            return f"cannot be loaded ({cause}); reinstall or remove its package"
        return ""

    @property
    def problems(self) -> list[Problem]:
        return [
            Problem(f"driver {each.entry_point.name}", each.error) for each in self.installed if each.error
        ]

    def ask(self, hook: str, **arguments: object) -> Any:
        """What the one plugin that takes these arguments builds; None if none does."""
        answers: dict[str, Any] = {}
        crashes: dict[str, Exception] = {}
        # One by one, so that an answer has a name and one plugin's bug does not reach another's classes.
        for each in getattr(self._manager.hook, hook).get_hookimpls():
            try:
                answer = each.function(*(arguments[name] for name in each.argnames))
            except DriverError as refusal:
                answer = refusal
            except Exception as error:
                crashes[each.plugin_name] = error
                continue
            if answer is not None:
                answers[each.plugin_name] = answer
        if len(answers) > 1:
            raise ConfigurationError(
                f"the drivers {' and '.join(sorted(answers))} both claim it; uninstall one"
            )
        for answer in answers.values():
            if isinstance(answer, Exception):
                raise answer
            return answer
        for name, crash in crashes.items():
            raise ConfigurationError(
                f"the driver {name} raised {type(crash).__name__}: {crash}; report this to its authors"
            )
        return None
