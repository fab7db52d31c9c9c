"""`mcm pause -A` and `mcm resume -A`."""

from mcm.api.guarded_cluster import read_guarded_cluster
from mcm.commands.requests import pauses
from mcm.commands.requests.requester import Requester
from mcm.commands.status.overview import Overview
from mcm.kube.api import Forbidden
from mcm.kube.resources import GUARDED_CLUSTERS, MACHINE_CLASSES, ORPHAN_POLICIES
from mcm.sources.connection import Connection, ConnectionOptions
from tests.support.policies import label_namespace, put_policy
from tests.support.world import World


def person(world, reason="because", namespace="", dry_run=False):
    connection = Connection(
        ConnectionOptions(namespace=namespace, all_namespaces=not namespace),
        control=world.cluster,
        target_of=lambda _: None,
        clock=world.clock,
        plugins=world.plugins,
    )
    return Requester(connection=connection, user="ann", reason=reason, dry_run=dry_run)


def leaky():
    world = World(grace=0)
    world.run(), world.vm("leak")
    return world


def reasons(result):
    return {cluster: [each.reason for each in left] for cluster, left in result.still_paused.items()}


def test_the_pause_of_the_fleet_covers_a_cluster_that_comes_later():
    world = World(grace=0)
    world.cluster.delete(MACHINE_CLASSES, "pool", "default")
    assert not pauses.pause(person(world)).problems
    world.add_class("pool", world.driver), world.vm("leak"), world.restart(grace=0)

    world.run()
    assert world.deleted == []
    pauses.resume(person(world)), world.run()
    assert world.deleted == ["leak"]


def test_a_pause_of_the_fleet_that_vanishes_as_in_a_restore_leaves_its_suspects_to_a_person():
    world = leaky()
    pauses.pause(person(world)), world.run()
    world.cluster.delete(ORPHAN_POLICIES, "mcm-pause"), world.run()
    world.vm("later"), world.run()

    assert (world.deleted, world.waiting) == (["later"], ["leak"])


def test_the_pause_of_the_fleet_neither_replaces_nor_lifts_a_clusters_own():
    world = leaky()
    pauses.pause(person(world, "restoring etcd", "default"))
    world.run(), world.approve("leak"), pauses.pause(person(world, "an upgrade"))

    result = pauses.resume(person(world))
    world.run()
    assert (reasons(result), result.approved, world.deleted) == ({"default": ["restoring etcd"]}, [], [])

    result = pauses.resume(person(world), every_pause=True)
    world.run()
    assert (reasons(result), len(result.approved), world.deleted) == ({}, 1, ["leak"])


def test_resume_lifts_no_pause_of_a_policy_but_says_which_remain():
    world = leaky()
    label_namespace(world.cluster, "default", env="dev")
    put_policy(world.cluster, "dev", {"env": "dev"}, pause={"reason": "a freeze"})
    put_policy(world.cluster, "prod", {"env": "prod"}, pause={"reason": "not here"})
    pauses.pause(person(world, "an upgrade"))

    assert reasons(pauses.resume(person(world, namespace="default"))) == {
        "default": ["a freeze", "an upgrade"]
    }
    assert reasons(pauses.resume(person(world, dry_run=True))) == {"default": ["a freeze"]}
    assert len(Overview(person(world).connection).pauses("default")) == 2
    assert reasons(pauses.resume(person(world))) == {"default": ["a freeze"]}
    assert Overview(person(world).connection).pause("default").policy == "dev"


def test_a_short_pause_of_the_fleet_does_not_end_a_long_one():
    world = leaky()
    pauses.pause(person(world), seconds=600)
    (change,) = pauses.pause(person(world), seconds=60).changes

    world.run(after=599)
    assert (change.changed, world.deleted) == (False, [])
    world.run(after=1)
    assert world.deleted == ["leak"]


def test_whoever_may_not_write_the_policy_still_pauses_each_cluster_and_is_told():
    world = leaky()
    world.cluster.fail("create", "OrphanPolicy", Forbidden("orphanpolicies", "access is denied"))

    (problem,) = pauses.pause(person(world)).problems
    world.run()
    assert ("Only the clusters that exist now" in problem.message, world.deleted) == (True, [])
    pauses.resume(person(world), every_pause=True), world.run()
    assert world.deleted == ["leak"]


def test_a_cluster_whose_controller_knows_no_policies_gets_a_pause_of_its_own():
    world = leaky()
    pauses.pause(person(world))
    assert read_guarded_cluster(world.cluster, "default").spec.pause is None

    world.cluster.patch(GUARDED_CLUSTERS, "default", {"status": {"modeSource": None}}, "default", status=True)
    pauses.pause(person(world))
    assert read_guarded_cluster(world.cluster, "default").spec.pause.reason == "because"


def test_a_right_that_is_missing_for_a_whole_fleet_is_reported_once():
    world = leaky()
    for name in (f"shoot-{number}" for number in range(20)):
        world.cluster.create(GUARDED_CLUSTERS, {"metadata": {"name": name}, "spec": {"cluster": name}}, name)
    world.cluster.fail("create", "OrphanPolicy", Forbidden("orphanpolicies", "access is denied"))
    world.cluster.fail("patch", "GuardedCluster", Forbidden("guardedclusters", "grant `patch`"), times=None)

    _, shared = pauses.pause(person(world)).problems

    assert str(shared) == "guardedclusters and 20 more: grant `patch`"
