"""`mcm audit` beside Cloud Custodian, each as a process on one EC2 emulator. docs/audit.md has the method."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from mcm.commands.audit.prices import default_cache_folder
from tests.benchmarks.figures import Figure, scaled
from tests.integration.process import COMMAND
from tests.support.clouds.ec2 import EC2, REGIONS, gardener_tags
from tests.support.clouds.ec2_network import Snapshot

CUSTODIAN_VERSION = "0.9.53"
POLICIES = {
    "ec2": "vm",
    "ebs": "disk",
    "eni": "nic",
    "elastic-ip": "ip",
    "elb": "load-balancer",
    "app-elb": "load-balancer",
    "ebs-snapshot": "snapshot",
    "app-elb-target-group": "target-group",
    "nat-gateway": "nat-gateway",
    "vpc-endpoint": "vpc-endpoint",
    "security-group": "security-group",
    "subnet": "subnet",
    "route-table": "route-table",
    "internet-gateway": "internet-gateway",
    "vpc": "network",
    "eks": None,
}
"""Custodian's name for each kind. mcm asks EKS too, but reports no resource for its answer."""
CLUSTERS_PER_REGION = 6
VMS_PER_CLUSTER = 50
ACCOUNTS = 40
VMS_PER_SMALL_CLUSTER = 10
ROLE = "mcm-audit"

# A child's peak memory starts at its parent's, so a small process starts the one that is measured.
_LAUNCHER = """
import resource, subprocess, sys, time
began = time.monotonic()
with open(sys.argv[1], "wb") as output:
    subprocess.run(sys.argv[2:], stdout=output, check=True)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(time.monotonic() - began, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)
"""


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu: float
    mib: float

    def __str__(self):
        return f"{self.seconds:.1f} s, {self.cpu:.1f} s CPU, {self.mib:.0f} MiB"


def audit(run):
    clusters = scaled(CLUSTERS_PER_REGION, run.scale, least=1)
    program = install_custodian()
    with EC2(latency=0.1) as ec2:
        expected = fill(ec2, range(clusters), VMS_PER_CLUSTER)
        theirs = run_custodian(ec2, program, expected)
        ours = median([run_audit(ec2, expected, "--prices=none") for _ in range(3)])
        priced = median([run_audit(ec2, expected) for _ in range(3)])
        tenfold = expected + fill(ec2, range(clusters, 10 * clusters), VMS_PER_CLUSTER)
        large = run_audit(ec2, tenfold, "--prices=none")
    work = f"{expected.total():,} resources"
    speed, growth = theirs.seconds / ours.seconds, large.seconds / ours.seconds
    yield Figure(f"Cloud Custodian {CUSTODIAN_VERSION}, {work}", "", str(theirs))
    yield Figure("`mcm audit --prices=none`", "12 times as fast", f"{ours}; {speed:.1f} times", speed >= 12)
    yield Figure(
        "with prices, uncached",
        "",
        f"{priced}; {theirs.seconds / priced.seconds:.1f} times",
    )
    met = growth <= 10 and large.cpu <= 10 * ours.cpu and large.mib < 400
    yield Figure(f"{tenfold.total():,} resources", "linear, 400 MiB", f"{large}; {growth:.1f} times", met)


def accounts(run):
    numbers = [f"{100_000_000_000 + each}" for each in range(scaled(ACCOUNTS, run.scale, least=2))]
    expected = Counter()
    with EC2(latency=0.1) as ec2:
        for number in numbers:
            ec2.add_member(number, ROLE)
            expected += fill(ec2, range(1), VMS_PER_SMALL_CLUSTER, account=number)
        cost = run_audit(ec2, expected, "--all-accounts", f"--role-name={ROLE}")
    work = f"{len(numbers)} accounts, {expected.total():,} resources"
    yield Figure(work, "60 s, 400 MiB", str(cost), cost.seconds < 60 and cost.mib < 400)


def fill(ec2, clusters, vms, **account):
    """Add these clusters to every region, each with every kind. Return how many of each kind they have."""
    for region, number in product(REGIONS, clusters):
        name, place = f"shoot--bench--{region}-{number}", {"region": region, **account}
        tags = gardener_tags(name)
        vpc = ec2.add_network(tags, **place).vpc.id
        for worker in range(vms):
            ec2.add_instance(f"{name}-worker-{worker}", tags, vpc=vpc, **place)
        ec2.add(Snapshot, tags, **place)
        ec2.add_load_balancer(f"ingress-{number}", tags, vpc=vpc, **place)
    each = dict.fromkeys(filter(None, POLICIES.values()), 1)
    each |= dict.fromkeys(("vm", "disk", "nic"), vms) | dict.fromkeys(("subnet", "route-table"), 2)
    return Counter({kind: number * len(REGIONS) * len(clusters) for kind, number in each.items()})


def install_custodian():
    """Custodian pins its own boto3, so it gets an environment of its own, which later runs reuse."""
    folder = default_cache_folder() / f"c7n-{CUSTODIAN_VERSION}"
    if not (folder / "bin/custodian").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin/pip", "install", "--quiet", f"c7n=={CUSTODIAN_VERSION}"], check=True)
    return folder / "bin/custodian"


def run_custodian(ec2, program, expected):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        policies = [{"name": each, "resource": f"aws.{each}"} for each in POLICIES]
        (folder / "policies.yaml").write_text(json.dumps({"policies": policies}))
        flags = ["--region=all", "--cache-period=0", f"--output-dir={folder}"]
        cost = measure(ec2, folder, [program, "run", *flags, folder / "policies.yaml"])
        found = Counter()
        for path in folder.glob("*/*/resources.json"):
            found[POLICIES[path.parent.name]] += len(json.loads(path.read_text()))
    assert found >= expected, f"Custodian found {found}"  # it also lists what has no mark
    return cost


def run_audit(ec2, expected, *flags):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        command = [*COMMAND, "audit", "--provider=aws", "-o=json", f"--price-cache={folder}", *flags]
        cost = measure(ec2, folder, command)
        report = json.loads((folder / "output").read_bytes())
    found = Counter(each["kind"] for each in report["resources"])
    assert found == expected, f"mcm found {found}"
    assert "--prices=none" in flags or not report["total"]["unpriced"], (
        f"mcm found no price for {report['missingPrices']}"
    )
    return cost


def measure(ec2, folder, command):
    launcher = [sys.executable, "-S", "-c", _LAUNCHER, folder / "output", *command]
    env = os.environ | ec2.ambient_env | {"AWS_DEFAULT_REGION": "us-east-1"}
    env.pop("PYTHONDONTWRITEBYTECODE", None)  # pip has compiled Custodian, but not a checkout of mcm
    result = subprocess.run(launcher, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-4000:]
    return Cost(*map(float, result.stdout.split()))


def median(costs):
    return Cost(*(statistics.median(getattr(each, name) for each in costs) for name in vars(costs[0])))
