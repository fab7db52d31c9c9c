"""What mcm relies on of a cluster client. It runs on the fake and on the real one, so that they agree.

A subclass gives the fixtures `client`, `scene` and `other_scene`.
"""

import json
from itertools import islice

import pytest

from mcm.kube import api
from mcm.kube.api import Named, Object, Resource, Wire
from mcm.kube.resources import GARDENER, MACHINES, NODES, SECRETS
from mcm.kube.secrets import read_secret


class ClusterContract:
    @pytest.fixture
    def read(self, client, scene):
        return lambda name: client.get(MACHINES, dict, name, scene.namespace)

    def test_lists_one_namespace_or_all_in_order_of_name(self, client, scene, other_scene):
        scene.add_machine("b"), scene.add_machine("a"), other_scene.add_machine("c")

        own = [each.metadata.name for each in client.list(MACHINES, Named, scene.namespace).items]
        everywhere = {
            (each.metadata.namespace, each.metadata.name) for each in client.list(MACHINES, Named).items
        }

        assert own == ["a", "b"]
        assert {(scene.namespace, "a"), (other_scene.namespace, "c")} <= everywhere

    def test_a_list_that_is_not_older_than_a_write_shows_all_writes_up_to_it(
        self, client, scene, other_scene
    ):
        scene.add_machine("ours")
        for number in range(20):
            other_scene.add_machine(f"m{number}", node=scene.namespace)
            written = client.patch(MACHINES, "ours", {"spec": {"providerID": str(number)}}, scene.namespace)
            version = written["metadata"]["resourceVersion"]

            listing = client.list(MACHINES, Named, labels=f"node={scene.namespace}", not_older_than=version)

            assert len(listing.items) == number + 1

    @pytest.mark.parametrize(
        ("labels", "names"),
        [
            ("node=x", "a"),
            ("node==y", "b"),
            ("node!=x", "bc"),
            ("node", "ab"),
            ("!node", "c"),
            ("node in (x, y),node notin (y)", "a"),
            ("node=", ""),
        ],
    )
    def test_selects_by_label(self, client, scene, labels, names):
        scene.add_machine("a", node="x"), scene.add_machine("b", node="y"), scene.add_machine("c")

        found = client.list(MACHINES, Named, scene.namespace, labels=labels).items

        assert "".join(each.metadata.name for each in found) == names

    def test_a_missing_object_is_not_a_missing_kind(self, client, scene):
        unknown = Resource("example.test", "v1", "things", "Thing")

        assert client.find(GARDENER, "Machine") == MACHINES
        assert client.find("example.test", "Thing") is client.find(GARDENER, "Thing") is None
        with pytest.raises(api.NotInstalled):
            client.list(unknown, Named, scene.namespace)
        with pytest.raises(api.NotInstalled):
            client.get(unknown, Named, "x", scene.namespace)
        for call in (
            lambda: client.get(MACHINES, Named, "x", scene.namespace),
            lambda: client.patch(MACHINES, "x", {}, scene.namespace),
            lambda: client.delete(MACHINES, "x", scene.namespace),
            lambda: client.delete(MACHINES, "", scene.namespace),
        ):
            with pytest.raises(api.NotFound):
                call()

    def test_a_name_is_created_once(self, client, scene):
        created = client.create(MACHINES, {"metadata": {"name": "a"}}, scene.namespace)

        assert created["metadata"]["uid"]
        with pytest.raises(api.Conflict):
            client.create(MACHINES, {"metadata": {"name": "a"}}, scene.namespace)

    def test_a_patch_merges_and_null_removes(self, client, scene, read):
        scene.add_machine("a", provider_id="x", node="n")

        patch = {"metadata": {"labels": {"node": None, "new": "1"}}}
        client.patch(MACHINES, "a", patch, scene.namespace)

        assert (read("a")["metadata"]["labels"], read("a")["spec"]) == ({"new": "1"}, {"providerID": "x"})

    def test_a_write_with_an_old_version_conflicts(self, client, scene, read):
        scene.add_machine("a")
        old = read("a")["metadata"]["resourceVersion"]
        new = client.patch(MACHINES, "a", {"spec": {"providerID": "x"}}, scene.namespace, version=old)

        with pytest.raises(api.Conflict):
            client.patch(MACHINES, "a", {"spec": {"providerID": "y"}}, scene.namespace, version=old)
        with pytest.raises(api.Conflict):
            client.delete(MACHINES, "a", scene.namespace, version=old)
        assert read("a") == new

    def test_a_patch_that_changes_nothing_keeps_the_version(self, client, scene, read):
        scene.add_machine("a", provider_id="x")
        before = read("a")

        assert client.patch(MACHINES, "a", {"spec": {"providerID": "x"}}, scene.namespace) == before

    def test_status_and_the_rest_are_written_apart(self, client, scene, read):
        both = {"spec": {"providerID": "x"}, "status": {"lastKnownState": "x"}}
        assert "status" not in client.create(MACHINES, {"metadata": {"name": "a"}, **both}, scene.namespace)

        both["spec"]["providerID"] = "y"
        first = client.patch(MACHINES, "a", both, scene.namespace, status=True)
        both["status"]["lastKnownState"] = "y"
        second = client.patch(MACHINES, "a", both, scene.namespace)

        assert (first["spec"]["providerID"], first["metadata"]["generation"]) == ("x", 1)
        assert (second["status"]["lastKnownState"], second["metadata"]["generation"]) == ("x", 2)

    def test_a_finalizer_holds_a_deletion(self, client, scene, read):
        client.create(
            MACHINES, {"metadata": {"name": "a", "finalizers": ["example.test/x"]}}, scene.namespace
        )

        client.delete(MACHINES, "a", scene.namespace)
        assert client.get(MACHINES, Object, "a", scene.namespace).metadata.deletion_timestamp

        client.patch(MACHINES, "a", {"metadata": {"finalizers": []}}, scene.namespace)
        with pytest.raises(api.NotFound):
            read("a")

    def test_a_watch_goes_on_from_a_list(self, client, scene, other_scene):
        scene.add_machine("before")
        version = client.list(MACHINES, Named, scene.namespace).resource_version
        other_scene.add_machine("elsewhere")
        scene.add_machine("a"), scene.remove_machine("a")

        watch = (
            each for each in client.watch(MACHINES, scene.namespace, version, 60) if each.type != "BOOKMARK"
        )
        changes = [(each.type, json.loads(each.body)["metadata"]["name"]) for each in islice(watch, 3)]

        assert changes == [("ADDED", "a"), ("MODIFIED", "a"), ("DELETED", "a")]

    def test_nodes_have_no_namespace_and_secrets_hold_bytes(self, client, scene):
        scene.add_node("n"), scene.add_secret("s", {"key": b"\xff\n", "empty": b""})

        assert client.get(NODES, Named, "n").metadata.namespace == ""
        assert client.get(SECRETS, Named, "s", scene.namespace).metadata.namespace == scene.namespace
        assert read_secret(client, "s", scene.namespace) == {"key": b"\xff\n", "empty": b""}

    def test_an_object_that_cannot_be_decoded_is_named(self, client, scene):
        class Picky(Wire, frozen=True):
            spec: int

        scene.add_machine("a", provider_id="x")

        with pytest.raises(api.Undecodable, match=f"Machine {scene.namespace}/a"):
            client.list(MACHINES, Picky, scene.namespace)

    def test_what_is_read_is_the_readers_own(self, client, scene, read):
        scene.add_machine("a", provider_id="x")

        read("a")["spec"]["providerID"] = "changed"

        assert read("a")["spec"]["providerID"] == "x"
