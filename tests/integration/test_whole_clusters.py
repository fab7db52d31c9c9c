"""Whole clusters on moto are audited and swept by the command, as a process."""

import json
from collections import Counter

import pytest

from mcm.testing.moto_scene import start_moto
from tests.integration.process import run_mcm
from tests.support.clouds.ec2 import REGION
from tests.support.clouds.ec2_moto_clusters import MotoAccount

NEIGHBOUR, GUEST, ALONE, CLUSTER_API = "shoot--dev--live", "shoot--dev--guest", "shoot--dev--alone", "capa"


@pytest.fixture
def moto():
    with start_moto() as server:
        yield server


def test_dead_clusters_leave_nothing_and_a_neighbour_in_a_shared_vpc_loses_nothing(moto):
    account = MotoAccount(moto.url)
    shared_vpc = account.add_vpc("10.250.0.0/16", {"Name": "shared"})
    account.add_shoot(NEIGHBOUR, 0, shared_vpc)
    before = account.describe()
    account.add_shoot(GUEST, 1, shared_vpc)
    account.add_shoot(ALONE, 2)
    account.add_cluster_api_cluster(CLUSTER_API)
    everything = account.describe().keys()

    def mcm(*arguments):
        fixed = "--provider=aws", f"--region={REGION}", "--kubeconfig=none", "-o=json"
        result = run_mcm(*arguments, *fixed, env=dict(moto.environment))
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    def audit():
        return {each["name"]: +Counter(each["counts"]) for each in mcm("audit")["clusters"]}

    found = audit()
    assert found.keys() == {NEIGHBOUR, GUEST, ALONE, CLUSTER_API}
    assert found[CLUSTER_API] == {
        "vm": 3,
        "disk": 4,
        "nic": 3,
        "ip": 1,
        "load-balancer": 2,
        "snapshot": 1,
        "target-group": 1,
        "nat-gateway": 1,
        "vpc-endpoint": 1,
        "security-group": 5,
        "subnet": 2,
        "route-table": 2,
        "internet-gateway": 1,
        "network": 1,
    }

    def sweep(cluster, *flags):
        mcm(
            "sweep",
            f"--cluster={cluster}",
            f"--confirm={cluster}",
            "--leftovers",
            "--include=all",
            "--timeout=60s",
            *flags,
        )

    sweep(CLUSTER_API)
    assert account.describe().keys() == everything
    sweep(CLUSTER_API, "--delete", "--wait=0s")
    for shoot in (GUEST, ALONE):
        sweep(shoot, "--now")

    assert account.describe() == before
    assert audit() == {NEIGHBOUR: found[NEIGHBOUR]}
