"""What a new user meets: the package, the demo and the sandbox."""

import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import psutil

from mcm import __version__
from tests.integration.process import COMMAND, run_mcm

ROOT = Path(__file__).parents[2]


def without_ids(text):
    return re.sub("i-[0-9a-f]{17}", "i-", text)


def test_the_demo_runs_from_a_wheel_and_shows_what_the_readme_says(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    for name in ("mcm", "drivers"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.cfg", "setup.py", "pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, source]
    subprocess.run(build, check=True, capture_output=True)
    (wheel,) = tmp_path.glob("*.whl")
    zipfile.ZipFile(wheel).extractall(site)
    shipped = {path.relative_to(site).as_posix() for path in site.rglob("*")}
    for package in ("mcm", "drivers/mcm_aws", "drivers/mcm_azure", "drivers/mcm_gcp"):
        files = (each for each in (ROOT / package).rglob("*") if each.suffix in (".py", ".yaml", ".typed"))
        assert {each.relative_to((ROOT / package).parent).as_posix() for each in files} <= shipped
        assert f"{Path(package).name}/py.typed" in shipped

    # -S leaves out the editable install, so nothing can come from the checkout.
    path = os.pathsep.join([str(site), *(each for each in sys.path if each.endswith("site-packages"))])
    demo = subprocess.run(
        [sys.executable, "-S", "-m", "mcm", "demo"],
        cwd=site,
        env=os.environ | {"PYTHONPATH": path},
        capture_output=True,
        text=True,
    )

    assert (demo.returncode, demo.stderr) == (0, "")
    story = without_ids(demo.stdout).partition("\nNext:")[0]
    assert (story.count("TERMINATED"), story.count("MassDeletion")) == (2, 3)
    assert story in without_ids((ROOT / "README.md").read_text())


def test_help_imports_no_sdk_and_no_kubernetes():
    result = run_mcm("--help", env={"PYTHONPROFILEIMPORTTIME": "1"})

    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in result.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"kubernetes", "boto3", "botocore", "azure", "google", "moto"}
    assert "mcm demo" in result.stdout
    assert run_mcm("--version").stdout == f"mcm {__version__}\n"


def test_without_its_extra_a_cloud_is_unusable_and_its_class_names_the_extra(tmp_path):
    (packages,) = (Path(each) for each in sys.path if each.endswith("site-packages"))
    for each in packages.iterdir():
        if not each.name.startswith("boto"):
            (tmp_path / each.name).symlink_to(each)
    machine_class = (
        "{apiVersion: machine.sapcloud.io/v1alpha1, kind: MachineClass, metadata: {name: a}, provider: AWS}"
    )

    def mcm(*arguments):
        path = os.pathsep.join(map(str, (ROOT, ROOT / "drivers", tmp_path)))
        command = [sys.executable, "-S", "-m", "mcm", *arguments]
        return subprocess.run(
            command,
            env=os.environ | {"PYTHONPATH": path},
            input=machine_class,
            capture_output=True,
            text=True,
        )

    status = {line.split()[0]: line for line in mcm("drivers").stdout.splitlines()}
    assert status["aws"].endswith("the extra mcm-safety[aws]")
    assert status["gcp"].endswith(" usable")
    assert (
        "MachineClass default/a: boto3 is not installed; install mcm with the extra mcm-safety[aws]"
        in mcm("scan", "-f", "-").stderr
    )


def test_the_sandboxs_commands_work_and_it_cleans_up(tmp_path):
    environment = os.environ | {"TMPDIR": str(tmp_path), "HOME": str(tmp_path / "home")}
    environment.setdefault("XDG_CACHE_HOME", str(Path.home() / ".cache"))
    with subprocess.Popen(
        [*COMMAND, "sandbox"], env=environment, stdout=subprocess.PIPE, text=True
    ) as sandbox:
        try:
            script = ""
            while not (line := sandbox.stdout.readline()).startswith("Ctrl-C"):
                assert line, "the sandbox ended"
                script += line if line.startswith("  ") else ""
            servers = psutil.Process(sandbox.pid).children()
            tried = subprocess.run(["sh", "-ec", script], env=environment, capture_output=True, text=True)
        finally:
            sandbox.terminate()

    assert (tried.returncode, sandbox.returncode, len(servers)) == (0, 0, 2), tried.stderr
    assert "It has been AwaitingApproval" in tried.stdout
    assert re.search(r"web-old +Deleted", tried.stdout)
    assert re.search(r"web-1 +Kept", tried.stdout)
    assert not any(each.is_running() for each in servers)
    assert not list(tmp_path.glob("mcm-*"))


def test_programs_that_cannot_be_had_are_an_error_that_says_what_to_do(tmp_path):
    command = [sys.executable, "-m", "mcm.testing.binaries"]

    result = subprocess.run(
        command, env=os.environ | {"KUBEBUILDER_ASSETS": str(tmp_path)}, capture_output=True, text=True
    )

    assert result.returncode == 1
    assert "has no etcd; put it there, or unset the variable" in result.stderr
