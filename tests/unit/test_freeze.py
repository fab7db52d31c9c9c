import pytest

from tests.support.world import GRACE, World


class Guarded(World):
    def __init__(self):
        super().__init__(own_target=True)
        self.vm("leak")
        self.run()

    def probe(self, down=None, after=0):
        self.clock.advance(after)
        if down:
            {"control": self.cluster, "target": self.target}[down].fail("ping")
        super().probe()
        return self.series("frozen", cluster="default") == [1]


@pytest.mark.parametrize("server", ["control", "target"])
def test_nothing_is_deleted_from_the_first_failed_probe(server):
    world = Guarded()

    assert not world.probe(server, after=GRACE)
    assert server in world.run().policy.blocked
    assert world.deleted == []

    world.probe(), world.run_past_grace()
    assert world.deleted == ["leak"]


def test_freezes_at_the_timeout_and_a_thaw_restarts_every_grace_period():
    world = Guarded()

    frozen = [world.probe("control"), world.probe("target", after=29), world.probe("control", after=1)]
    assert [*frozen, world.probe(after=GRACE)] == [False, False, True, False]

    world.run(), world.run(after=GRACE - 1)
    assert world.deleted == []
    world.run(after=1)
    assert world.deleted == ["leak"]


def test_a_short_outage_leaves_no_timer_running():
    world = Guarded()

    frozen = [
        world.probe("control"),
        world.probe(after=20),
        world.probe("control", after=20),
        world.probe(after=20),
    ]

    assert frozen == [False] * 4
    world.run(after=GRACE - 60)
    assert world.deleted == ["leak"]
