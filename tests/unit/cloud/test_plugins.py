from importlib.metadata import EntryPoint

import pytest

from mcm.cloud.plugins import GROUP, Plugins
from mcm.driver import ConfigurationError, MachineClass, hookimpl
from mcm.testing import FakeDriver
from mcm.testing.loop import FixedDrivers


def ask(plugins, name):
    machine_class = MachineClass(name=name, namespace="", provider="Fake", provider_spec={})
    return plugins.ask("mcm_driver", machine_class=machine_class, secret={}, ambient=False)


class Crashing:
    @hookimpl
    def mcm_driver(self, machine_class):
        raise KeyError("region")


@pytest.mark.parametrize(
    "source",
    [
        "import no_such_sdk",
        "raise SystemExit(1)",
        "def (",
        "from mcm.driver import hookimpl\n@hookimpl\ndef mcm_driver(wrong): ...",
    ],
)
def test_a_plugin_that_cannot_be_loaded_is_named_and_harms_no_other(source, tmp_path, monkeypatch):
    module = f"broken_{abs(hash(source))}"
    (tmp_path / f"{module}.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    driver = FakeDriver()

    plugins = Plugins({"good": FixedDrivers({"pool": driver})}, [EntryPoint("broken", module, GROUP)])

    assert [each.object for each in plugins.problems] == ["driver broken"]
    assert ask(plugins, "pool") is driver


def test_two_plugins_that_claim_one_class_are_both_named():
    driver = FakeDriver()
    plugins = Plugins(
        {"one": FixedDrivers({"both": driver, "own": driver}), "two": FixedDrivers({"both": driver})}
    )

    with pytest.raises(ConfigurationError, match="one and two both claim it"):
        ask(plugins, "both")
    assert ask(plugins, "own") is driver


def test_a_hook_that_crashes_spoils_only_classes_that_nobody_else_takes():
    driver = FakeDriver()
    plugins = Plugins({"good": FixedDrivers({"pool": driver}), "bad": Crashing()})

    assert ask(plugins, "pool") is driver
    with pytest.raises(ConfigurationError, match="driver bad raised KeyError"):
        ask(plugins, "other")
