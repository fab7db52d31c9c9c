"""What a row reports, and how it gets into docs/performance.md."""

import os
import platform
import re
import subprocess
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import psutil

from mcm.testing.binaries import find_program

_HEAD = "row | work | target | figure\n--- | --- | --- | ---\n"
_SECTION = re.compile(r"(?s)(?<=<!-- figures -->\n).*(?=<!-- end of figures -->)")
_SDKS = ("boto3", "google-cloud-compute", "azure-mgmt-compute")


@dataclass(frozen=True)
class Figure:
    work: str
    target: str
    figure: str
    met: bool | None = None
    """None where there is no target."""

    @property
    def cells(self):
        return self.work, self.target, self.figure + " **missed**" * (self.met is False)


def scaled(number, scale, least=10):
    return max(least, round(number * scale))


def markdown(results, order, earlier=""):
    """`results` are Figures by row. Any other row keeps its lines from the `earlier` text."""
    lines = []
    for row in order:
        if row in results:
            lines += [" | ".join((f"`{row}`", *each.cells)) + "\n" for each in results[row]]
        else:
            lines += [line for line in earlier.splitlines(True) if line.startswith(f"`{row}` |")]
    return f"{_HEAD}{''.join(lines)}\n{_hardware()}\n"


def update_page(page, results, order):
    text, found = _SECTION.subn(lambda old: markdown(results, order, old[0]), page.read_text())
    assert found, f"{page} has lost the comments that mark its figures"
    page.write_text(text)


def _hardware():
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    server, etcd = (
        re.search(r"[\d.]{5,}", subprocess.check_output([find_program(name), "--version"], text=True))[0]
        for name in ("kube-apiserver", "etcd")
    )
    return (
        f"Measured on {os.cpu_count()} cores of {model[1] if model else platform.machine()} with "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, Linux, Python {platform.python_version()}, "
        f"kube-apiserver {server},\netcd {etcd}, {', '.join(f'{name} {version(name)}' for name in _SDKS)}."
    )
