"""Installs OpenStack's servers into a venv of their own, once for each set of pins."""

import fcntl
import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

SERVERS = Path(__file__).with_name("servers")


def install():
    """Return the venv's Python."""
    pins = SERVERS / "requirements.txt"
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "mcm")
    folder = cache / f"openstack-{hashlib.sha256(pins.read_bytes() + sys.version.encode()).hexdigest()[:10]}"
    python, done = folder / "bin/python", folder / ".complete"
    cache.mkdir(parents=True, exist_ok=True)
    with open(cache / "openstack.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not done.exists():
            print(f"Installing OpenStack (about 700 MB) into {folder}", file=sys.stderr)
            venv.create(folder, clear=True, symlinks=True, with_pip=True)
            subprocess.run([python, "-m", "pip", "install", "--quiet", "--no-deps", "-r", pins], check=True)
            done.touch()
    return python


if __name__ == "__main__":
    print(install())
