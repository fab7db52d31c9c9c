"""The shape of the source that makes the gate impossible to go around."""

import ast
import inspect
from pathlib import Path

import pytest

import mcm
from mcm.driver import Driver, LockingDriver, StoppingDriver, SweepingInventory
from mcm.safety.executor import AccountExecutor, Executor

ROOT = Path(mcm.__file__).parent
CHANGES = {
    name
    for protocol in (Driver, LockingDriver, StoppingDriver, SweepingInventory)
    for name in dir(protocol)
    if name.startswith(("delete_", "stop_", "start_", "lock_", "unlock_", "set_"))
}


def files_that_use(names):
    """The modules that call one of these names, or take it from an object. The fakes are left out."""

    def name_used(node):
        if isinstance(node, ast.Call):
            called = node.func.value if isinstance(node.func, ast.Subscript) else node.func
            return getattr(called, "id", None)
        return getattr(node, "attr", None)

    return {
        str(file.relative_to(ROOT))
        for file in ROOT.rglob("*.py")
        if ROOT / "testing" not in file.parents
        and any(name_used(node) in names for node in ast.walk(ast.parse(file.read_text())))
    }


def test_only_the_executor_calls_the_changing_methods_of_a_driver():
    assert {"delete_vm", "unlock_vm", "delete_resource", "set_sweep_tag"} < CHANGES
    # The adapter presents a Driver as an inventory, whose methods only the executor calls.
    assert files_that_use(CHANGES) - {"cloud/driver_inventory.py"} == {"safety/executor.py"}


def test_only_the_gate_makes_a_permit():
    assert files_that_use({"Permit"}) == {"safety/gate.py"}


@pytest.mark.parametrize(
    ("executor", "methods"), [(Executor, "delete stop unlock"), (AccountExecutor, "delete stop mark")]
)
def test_a_permit_has_no_default(executor, methods):
    for name in methods.split():
        assert (
            inspect.signature(getattr(executor, name)).parameters["permit"].default is inspect.Parameter.empty
        )
