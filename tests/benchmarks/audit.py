"""`mcm audit` beside Cloud Custodian, each as a process on one EC2 emulator. docs/audit.md has the method."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from mcm.commands.audit.prices import default_cache_folder
from tests.benchmarks.figures import Figure, scaled
from tests.integration.process import COMMAND
from tests.support.clouds.ec2 import EC2, REGIONS, gardener_tags

CUSTODIAN_VERSION = "0.9.53"
POLICIES = ("ec2", "ebs", "eni", "elastic-ip", "elb", "app-elb")
VMS_PER_REGION = 300
VMS_PER_CLUSTER = 50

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
        return f"{self.seconds:.1f} s, {self.cpu:.1f} s of CPU, {self.mib:.0f} MiB"


def audit(run):
    per_region = scaled(VMS_PER_REGION, run.scale, least=2)
    vms, program = per_region * len(REGIONS), install_custodian()
    with EC2(latency=0.1) as ec2:
        fill(ec2, range(per_region))
        theirs = run_custodian(ec2, program, vms)
        ours = median([run_audit(ec2, vms, "--prices=none") for _ in range(3)])
        priced = median([run_audit(ec2, vms) for _ in range(3)])
        fill(ec2, range(per_region, 10 * per_region))
        large = run_audit(ec2, 10 * vms, "--prices=none")
    work = f"{vms:,} VMs with their disks and NICs in {len(REGIONS)} regions"
    speed, growth = theirs.seconds / ours.seconds, large.seconds / ours.seconds
    yield Figure(f"Cloud Custodian {CUSTODIAN_VERSION}, {work}", "", str(theirs))
    yield Figure(
        "`mcm audit --prices=none`, the same", "10 times as fast", f"{ours}; {speed:.1f} times", speed >= 10
    )
    yield Figure(
        "the same with prices and an empty cache",
        "",
        f"{priced}; {theirs.seconds / priced.seconds:.1f} times",
    )
    met = growth <= 10 and large.mib < 400
    yield Figure(f"{10 * vms:,} VMs", "linear, under 400 MiB", f"{large}; {growth:.1f} times as long", met)


def fill(ec2, numbers):
    for region in REGIONS:
        for number in numbers:
            cluster = f"shoot--bench--{region}-{number // VMS_PER_CLUSTER}"
            ec2.add_instance(f"{cluster}-worker-{number}", gardener_tags(cluster), region=region)


def install_custodian():
    """Custodian pins its own boto3, so it gets an environment of its own, which later runs reuse."""
    folder = default_cache_folder() / f"c7n-{CUSTODIAN_VERSION}"
    if not (folder / "bin/custodian").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin/pip", "install", "--quiet", f"c7n=={CUSTODIAN_VERSION}"], check=True)
    return folder / "bin/custodian"


def run_custodian(ec2, program, vms):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        policies = [{"name": each, "resource": f"aws.{each}"} for each in POLICIES]
        (folder / "policies.yaml").write_text(json.dumps({"policies": policies}))
        flags = ["--region=all", "--cache-period=0", f"--output-dir={folder}"]
        cost = measure(ec2, folder, [program, "run", *flags, folder / "policies.yaml"])
        found = Counter()
        for path in folder.glob("*/*/resources.json"):
            found[path.parent.name] += len(json.loads(path.read_text()))
    assert +found == dict.fromkeys(POLICIES[:3], vms), f"Custodian found {found}"
    return cost


def run_audit(ec2, vms, *flags):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        command = [*COMMAND, "audit", "--provider=aws", "-o=json", f"--price-cache={folder}", *flags]
        cost = measure(ec2, folder, command)
        report = json.loads((folder / "output").read_bytes())
    found = Counter(each["kind"] for each in report["resources"])
    assert found == dict.fromkeys(("vm", "disk", "nic"), vms), f"mcm found {found}"
    assert flags or not report["total"]["unpriced"], f"mcm found no price for {report['missingPrices']}"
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
