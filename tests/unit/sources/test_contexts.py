"""Which contexts an audit or a sweep reads."""

import json

import pytest

from mcm.errors import Failure
from mcm.sources.contexts import KubeContext, find_contexts


@pytest.fixture
def files(tmp_path):
    def write(*names):
        contexts = [{"name": name, "context": {"cluster": name}} for name in names]
        (tmp_path / names[0]).write_text(json.dumps({"current-context": names[0], "contexts": contexts}))
        return str(tmp_path / names[0])

    return [write("seed-a", "seed-b"), write("garden", "seed-c")]


@pytest.mark.parametrize(
    ("names", "everything", "chosen"),
    [
        ([], False, ["seed-a", "garden"]),
        (["seed-b", "seed-c"], False, ["seed-b", "seed-c"]),
        ([], True, ["seed-a", "seed-b", "garden", "seed-c"]),
    ],
)
def test_the_current_the_named_or_all_contexts_are_chosen(files, names, everything, chosen):
    found = find_contexts(files, names, everything=everything)

    assert [each.name for each in found if each.chosen] == chosen
    assert len({each.label for each in found}) == 4


def test_a_context_that_no_file_has_is_an_error(files):
    for paths in (files, ["none"]):
        with pytest.raises(Failure, match="context seed-x: is in no kubeconfig"):
            find_contexts(paths, ["seed-x"])


@pytest.mark.parametrize(
    ("cluster", "context"),
    [
        ("web", "web"),
        ("web", "web-admin@web"),
        ("web", "arn:aws:eks:eu-west-1:111111111111:cluster/web"),
        ("web", "me@web.eu-west-1.eksctl.io"),
        ("web", "gke_project_europe-west1_web"),
        ("shoot--dev--web", "shoot--dev--web"),
        ("shoot--dev--web", "garden-dev--web-external"),
    ],
)
def test_a_context_is_recognised_by_its_clusters_name_and_by_no_other(cluster, context):
    for name, entry in ((context, "other"), ("other", context)):
        found = KubeContext(label="", path="", name=name, cluster=entry, chosen=False)

        assert found.is_named_like(cluster)
        assert not found.is_named_like(cluster[:-1]) and not found.is_named_like(cluster[-2:])
