"""Finds etcd, kube-apiserver, kubectl and helm in KUBEBUILDER_ASSETS, or fetches them from conda-forge."""

import asyncio
import fcntl
import os
import sys
from pathlib import Path

from mcm.errors import Failure

_PACKAGES = ("etcd", "kubernetes-server=1.34", "kubernetes-client=1.34", "kubernetes-helm")
_PROGRAMS = ("etcd", "kube-apiserver", "kubectl", "helm")


def find_program(name: str) -> Path:
    if assets := os.environ.get("KUBEBUILDER_ASSETS"):
        if (path := Path(assets, name)).is_file():
            return path
        if name != "helm":  # envtest's folders come without it
            raise Failure(
                "KUBEBUILDER_ASSETS", f"{assets} has no {name}; put it there, or unset the variable"
            )
        if found := next((p for d in os.get_exec_path() if (p := Path(d, name)).is_file()), None):
            return found
    return _fetch_once() / name


def _fetch_once() -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "mcm")
    prefix = cache / "control-plane-1.34"
    done = prefix / ".complete"
    if not done.exists():
        cache.mkdir(parents=True, exist_ok=True)
        with open(cache / "lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not done.exists():
                print(f"Fetching {', '.join(_PROGRAMS)} from conda-forge into {prefix}", file=sys.stderr)
                _fetch(prefix, cache)
                done.touch()
    return prefix / "bin"


def _fetch(prefix: Path, cache: Path) -> None:
    async def fetch() -> None:
        import rattler

        gateway = rattler.Gateway(cache_dir=cache / "repodata")
        records = await rattler.solve(
            ["conda-forge"], _PACKAGES, gateway=gateway, virtual_packages=rattler.VirtualPackage.detect()
        )
        await rattler.install(records, prefix, cache_dir=cache / "packages", show_progress=False)

    try:
        asyncio.run(fetch())
    except Exception as error:
        raise Failure(
            "the local control plane",
            f"cannot be fetched from conda-forge ({' '.join(str(error).split())[:200]}); "
            "check the network and the extra mcm-safety[testing], "
            f"or set KUBEBUILDER_ASSETS to a folder with {', '.join(_PROGRAMS)}",
        ) from None


if __name__ == "__main__":
    try:
        for program in _PROGRAMS:
            print(find_program(program))
    except Failure as failure:
        sys.exit(f"error: {failure}")
