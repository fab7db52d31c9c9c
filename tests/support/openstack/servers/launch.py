"""Real Keystone, Placement, Glance, Neutron, Cinder and Nova on loopback: `python launch.py STATE PAGE_SIZE`.

It runs in the venv of requirements.txt, prints one line of JSON when it is ready, and ends with its standard
input. Only the hypervisor, the volume backend and the message bus are fakes. The databases are SQLite.
"""

import json
import os
import secrets
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

from fence import fence
from seed import seed
from settings import HOST, SERVICES, configure


def main(state, page_size):
    started = time.monotonic()
    state.mkdir(parents=True, exist_ok=True, mode=0o700)
    if any(state.iterdir()):
        sys.exit(f"{state} is not empty; give a new folder (the fake hypervisor forgets its servers)")
    sockets = {name: socket.create_server((HOST, 0)) for name in SERVICES}
    ports = {name: s.getsockname()[1] for name, s in sockets.items()}
    password = secrets.token_hex(12)
    fds = {name: s.fileno() for name, s in sockets.items()}
    (state / "plan.json").write_text(json.dumps({"ports": ports, "fds": fds, "password": password}))
    configure(state, ports, password, page_size)
    env = {
        "HOME": str(state),
        "PATH": os.defpath,
        "OPENBLAS_NUM_THREADS": "1",
        "OS_NEUTRON_CONFIG_FILES": "neutron.conf",
        "OS_KEYSTONE_CONFIG_FILES": "keystone.conf",
        **{f"OS_{name.upper()}_CONFIG_DIR": str(state) for name in SERVICES},
    }
    children = {}
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))

    def check():
        for name, process in children.items():
            if process.poll() is not None:
                sys.exit(f"{name} ended; see {state}/{name}.log")

    def wait(*names):
        while not all((state / f"{name}.up").exists() for name in names):
            check()
            if time.monotonic() - started > 600:
                sys.exit(f"{names} did not start in 10 minutes; see the logs in {state}")
            time.sleep(0.1)

    try:
        for name in SERVICES:
            with open(state / f"{name}.log", "w") as log:
                children[name] = subprocess.Popen(
                    [sys.executable, Path(__file__).resolve().with_name("services.py"), name, state],
                    stdin=subprocess.PIPE,
                    stdout=log,
                    stderr=log,
                    pass_fds=[fds[name]],
                    env=env,
                    cwd=state,
                )
            sockets[name].close()
        fence(state, ports)
        print(json.dumps(seed(state, ports, password, wait)), flush=True)
        sys.stdin.read()
    except KeyboardInterrupt:
        pass
    finally:
        for process in children.values():
            process.kill()
            process.wait()


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), int(sys.argv[2]))
