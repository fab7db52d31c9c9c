"""Hypothesis chooses the steps, and shrinks a failure to a few."""

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.internal.conjecture import providers
from hypothesis.internal.constants_ast import Constants
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

from tests.simulation.simulation import Simulation
from tests.simulation.steps import ACTIONS, POINTS, Step, take
from tests.simulation.walks import SETUPS, make_setup

setups = st.builds(make_setup, **{name: st.sampled_from(options) for name, options in SETUPS.items()})
actions, choices = st.sampled_from(list(ACTIONS)), st.integers(0, 239)
ambushes = st.builds(Step, actions | st.sampled_from(("fail", "kill")), choices, st.sampled_from(POINTS))


class Cluster(RuleBasedStateMachine):
    """The oracle checks each call to the cloud as it is made, so no invariant runs after a rule."""

    def __init__(self, deletions):
        super().__init__()
        self.simulation, self._deletions = None, deletions

    @initialize(setup=setups)
    def begin(self, setup):
        self.simulation = Simulation(setup)

    @rule(action=actions, choice=choices)
    def something_happens(self, action, choice):
        self._take(Step(action, choice))

    @rule(action=st.sampled_from(("leak VM", "delete machine", "launch late or twice")), choice=choices)
    def a_vm_is_left_behind(self, action, choice):
        self._take(Step(action, choice))

    @rule(meanwhile=st.lists(ambushes, max_size=3))
    def the_next_pass_runs(self, meanwhile):
        self._take(*meanwhile, Step("tick"))

    @rule(action=actions, choice=choices)
    def something_happens_while_deletions_wait(self, action, choice):
        self._take(Step("pass"), Step(action, choice), Step("work"))

    def _take(self, *steps):
        simulation, self.simulation = self.simulation, None  # one that has failed is not settled
        for step in steps:
            take(simulation, step)
        self.simulation = simulation

    def teardown(self):
        if self.simulation:
            self._deletions += self.simulation.oracle.deletions
            with self.simulation.checked():
                self.simulation.settle()


def test_the_guarantees_hold_whatever_happens(monkeypatch):
    # Hypothesis also draws the constants of all imported modules, which differ from one run to the next.
    monkeypatch.setattr(providers, "_get_local_constants", Constants)
    deletions = []

    run_state_machine_as_test(
        lambda: Cluster(deletions),
        settings=settings(
            max_examples=90,
            stateful_step_count=40,
            derandomize=True,
            database=None,
            deadline=None,
            report_multiple_bugs=False,
            suppress_health_check=list(HealthCheck),
        ),
    )

    assert len(deletions) >= 30
