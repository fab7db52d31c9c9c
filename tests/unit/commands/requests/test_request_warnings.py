"""What mcm tells a person whose request, or whose hand edit, does not do what they may think."""

from mcm.commands.requests import approvals, keeps, pauses
from tests.support.person import Person, leaky


def test_kubectls_table_shows_no_earlier_name_beside_an_unsigned_request():
    world = leaky("signed", "again", "undone", "kept", "rescued", approval_only=True)
    ann = Person(world)
    pauses.pause(ann.requester)
    for name in ("signed", "again", "undone", "rescued"):
        ann.approve(name)
    ann.ask(approvals.undo_approval, "undone"), ann.ask(keeps.keep, "kept")
    world.run(after=5)
    world.approve("again"), world.approve("undone"), world.edit("rescued", spec={"keep": True})

    world.run(), world.run()

    shown = {each.spec.vm_id: each.status.last_signed for each in world.records if each.status.last_signed}
    assert {name: text.partition(" at ")[0] for name, text in shown.items()} == {
        "signed": "approve by ann",
        "kept": "keep by ann",
    }
    assert ann.history().count(("approve", "ann")) == 4


def test_a_keep_that_comes_too_late_says_that_the_vm_was_deleted():
    world = leaky()
    world.healthy("web"), world.vm("duplicate", machine="web")
    world.run_past_grace(), world.run(after=1)
    ann = Person(world)
    assert world.deleted == ["duplicate"]

    assert "was deleted at" in ann.refusal(keeps.keep, "duplicate")
    assert "check the name" in ann.refusal(keeps.keep, "typo")
    kept = ann.ask(keeps.keep, "web")
    assert kept.provider_id == "fake:///web"
    assert "fake:///duplicate was deleted at" in str(*kept.warnings)


def test_a_keep_warns_if_it_ends_sooner_than_the_one_it_replaces():
    world = leaky("leak")
    ann, bob = Person(world, reason="evidence"), Person(world, user="bob")

    for seconds in (60, 120, None):
        assert ann.ask(keeps.keep, "leak", seconds).warnings == []
    assert "kept for good by ann (evidence)" in str(*bob.ask(keeps.keep, "leak", 120).warnings)
    assert "kept until" in str(*bob.ask(keeps.keep, "leak", 60).warnings)


def test_resume_names_the_approvals_that_take_effect():
    world = leaky("approved", "waiting", approval_only=True)
    ann, trial = Person(world), Person(world, dry_run=True)
    ann.approve("approved")
    assert pauses.resume(ann.requester).approved == []
    pauses.pause(ann.requester)

    for person, deleted in ((trial, []), (ann, ["approved"])):
        assert [each.spec.vm_id for each in pauses.resume(person.requester).approved] == ["approved"]
        world.run(after=1)
        assert world.deleted == deleted
