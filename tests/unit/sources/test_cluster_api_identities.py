import pytest

from mcm.kube.resources import NAMESPACES
from tests.support.cluster_api_bench import Bench
from tests.support.cluster_api_scene import INFRA, Workload

AWS, AZURE = "AWSClusterStaticIdentity", "AzureClusterIdentity"


def collect(kind, allowed):
    bench = Bench()
    bench.control.create(NAMESPACES, {"metadata": {"name": "team", "labels": {"tier": "gold"}}})
    reference = {"kind": kind, "name": "shared"} | ({"namespace": "identities"} if kind == AZURE else {})
    Workload(bench.control, "identities", "").put(
        INFRA, kind, "shared", {"spec": {"allowedNamespaces": allowed}}
    )
    bench.cluster(provider="Azure" if kind == AZURE else "AWS", infra={"identityRef": reference})
    bench.vms("leaked")
    return bench, " ".join(map(str, bench.run_pass().problems))


def in_tiers(*tiers):
    return {"matchExpressions": [{"key": "tier", "operator": "In", "values": list(tiers)}]}


@pytest.mark.parametrize("kind", [AWS, AZURE])
@pytest.mark.parametrize(
    ("allowed", "admitted_by"),
    [
        (None, ()),
        ({}, (AWS, AZURE)),
        ({"list": []}, ()),
        ({"list": ["other"]}, ()),
        ({"list": ["other", "team"]}, (AWS, AZURE)),
        ({"list": ["other"], "selector": {}}, ()),
        ({"selector": {}}, (AWS,)),
        ({"selector": {"matchLabels": {}}}, ()),
        ({"selector": {"matchLabels": {"tier": "gold"}}}, (AWS, AZURE)),
        ({"selector": {"matchLabels": {"tier": "tin"}}}, ()),
        ({"list": ["other"], "selector": in_tiers("gold", "tin")}, (AWS, AZURE)),
        ({"selector": in_tiers("tin")}, ()),
    ],
)
def test_allowed_namespaces_are_read_as_the_provider_reads_them(kind, allowed, admitted_by):
    bench, problems = collect(kind, allowed)

    if kind in admitted_by:
        assert (problems, bench.deleted) == ("", ["leaked"])
    else:
        assert "shared: allowedNamespaces does not admit team" in problems
        assert bench.cloud.listings == 0


@pytest.mark.parametrize("allowed", ["team", {"list": "team"}, {"selector": in_tiers()}])
def test_invalid_allowed_namespaces_admit_nobody(allowed):
    bench, problems = collect(AWS, allowed)

    assert f"{AWS} shared: allowedNamespaces is invalid" in problems
    assert bench.cloud.listings == 0


def test_an_identity_is_read_again_each_pass():
    bench, _ = collect(AWS, {})
    collector = bench.collector()
    collector.run_pass()
    bench.control.put(bench.control.find(INFRA, AWS), "shared", {"spec": {"allowedNamespaces": {"list": []}}})
    bench.vms("later")

    assert collector.run_pass().problems
    assert bench.deleted == ["leaked"]
