"""Follows "Write a driver" from an empty folder: its files are installed, tested and used by the command."""

import json
import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "drivers/example"
GUIDE_FILES = re.findall(
    r"(?ms)^`([\w./]+)`:\n\n```\w+\n(.*?)^```$", (ROOT / "docs/write-a-driver.md").read_text()
)


def python(*arguments, cwd, status=0, **env):
    env["PYTHONPATH"] = os.pathsep.join(filter(None, [env.get("PYTHONPATH"), str(ROOT)]))
    done = subprocess.run(
        [sys.executable, *arguments], cwd=cwd, env=os.environ | env, capture_output=True, text=True
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("example")
    (folder / "tests").mkdir()
    shutil.copy(EXAMPLE / "tests/example_cloud.py", folder / "tests")
    shutil.copy(EXAMPLE / "mcm_example_inventory.py", folder)
    for name, text in GUIDE_FILES:
        (folder / name).write_text(text)
    return folder


@pytest.fixture(scope="module")
def site(folder, tmp_path_factory):
    site = str(tmp_path_factory.mktemp("site"))
    # By setuptools itself, since pip would fetch a build environment.
    setup = "import setuptools; setuptools.setup()"
    python("-c", setup, "install_lib", "-d", site, "install_egg_info", "-d", site, cwd=folder)
    (folder / "mcm_example.py").unlink()
    return site


def test_the_guide_shows_the_examples_files():
    assert [name for name, _ in GUIDE_FILES] == [
        "pyproject.toml",
        "mcm_example.py",
        "tests/test_example.py",
        "class.yaml",
    ]
    for name, text in GUIDE_FILES:
        assert text == (EXAMPLE / name).read_text(), f"docs/write-a-driver.md has another {name}"


def test_the_driver_is_under_100_lines():
    assert len((EXAMPLE / "mcm_example.py").read_text().splitlines()) < 100


def test_the_installed_driver_passes_the_contract(folder, site):
    output = python(
        "-m", "pytest", "-q", "-rs", cwd=folder, PYTHONPATH=site, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1"
    )
    assert re.search(r"^\d\d passed, \d+ skipped in", output, re.MULTILINE), output
    skips = set(re.findall(r"(?m)^SKIPPED .*?: (.*)", output))
    assert skips == {"the driver is not a StoppingDriver", "the driver is not a LockingDriver"}


@pytest.mark.parametrize(
    ("right", "wrong", "advice"),
    [
        ('f"example:{account} {tag}"', '"example"', "build `scope` from"),
        (
            'self._tag in server["tags"]',
            'any(tag.startswith(self._tag) for tag in server["tags"])',
            "compare the whole tag for equality",
        ),
        (' if self._tag in server["tags"] else None', "", "read the VM again, compare its tags"),
    ],
)
def test_a_broken_example_fails_the_contract(tmp_path, right, wrong, advice):
    shutil.copytree(EXAMPLE / "tests", tmp_path, dirs_exist_ok=True)
    (tmp_path / "mcm_example.py").write_text((EXAMPLE / "mcm_example.py").read_text().replace(right, wrong))
    output = python(
        "-m",
        "pytest",
        "--tb=line",
        "-k",
        "cluster",
        cwd=tmp_path,
        status=1,
        PYTEST_DISABLE_PLUGIN_AUTOLOAD="1",
    )
    assert advice in output


def test_the_example_of_0_1_0_passes_its_own_contract_test(tmp_path):
    """The folder holds that release's files, byte for byte. Never edit them."""
    shutil.copytree(Path(__file__).with_name("example_0_1_0"), tmp_path, dirs_exist_ok=True)
    output = python(
        "-m", "pytest", "-q", "-rs", "contract.py", cwd=tmp_path, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1"
    )
    assert re.search(r"^18 passed, \d+ skipped in", output, re.MULTILINE), output
    assert "add the fixture `retag_vm`" in output


def test_scan_uses_the_installed_driver(folder, site):
    with runpy.run_path(str(folder / "tests/example_cloud.py"))["Cloud"]() as cloud:
        cloud.add("worker-1", ["cluster/ours"])
        cloud.add("leaked", ["cluster/ours"])
        cloud.add("theirs", ["cluster/theirs"])
        scan = ["-m", "mcm", "scan", "--from-file", "class.yaml", "-o", "json"]
        report = json.loads(python(*scan, cwd=folder, PYTHONPATH=site, MCM_EXAMPLE_ENDPOINT=cloud.url))

    assert report["errors"] == []
    suspects = [
        (vm["providerID"], vm["verdict"], vm["reason"]) for vm in report["vms"] if vm["verdict"] != "keep"
    ]
    assert suspects == [("example:///2", "orphan", "NoMachine")]


def test_audit_uses_the_installed_inventory_and_sweep_refuses_it(folder, site):
    with runpy.run_path(str(folder / "tests/example_cloud.py"))["Cloud"]() as cloud:
        cloud.add("worker-1", ["cluster/gone"])
        env = {"PYTHONPATH": site, "MCM_EXAMPLE_ENDPOINT": cloud.url, "MCM_EXAMPLE_TOKEN": cloud.token}
        env["XDG_CACHE_HOME"], account = str(folder / "cache"), ("--provider=example", "--kubeconfig=none")

        report = json.loads(python("-m", "mcm", "audit", *account, "-o=json", cwd=folder, **env))
        python(
            "-m", "mcm", "sweep", *account, "--cluster=gone", "--confirm=gone", cwd=folder, status=1, **env
        )

    assert [(each["name"], each["monthlyCost"]) for each in report["clusters"]] == [("gone", 7.3)]
    assert len(cloud.servers) == 1
