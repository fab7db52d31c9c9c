"""A real API server beside a local cloud, for a person to try commands on."""

import shlex
import signal
import sys
import time
from collections.abc import Callable, Mapping

from mcm.runtime.clock import SystemClock
from mcm.testing.binaries import find_program
from mcm.testing.control_plane import ControlPlane
from mcm.testing.scenery import Scenery

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def exit_on_signals() -> None:
    """Make a signal end the process through its `with` blocks, so that the servers are stopped."""

    def exit_once(number: int, frame: object) -> None:
        for each in _STOP_SIGNALS:  # a second signal must not interrupt the clean-up
            signal.signal(each, signal.SIG_IGN)
        sys.exit(0)

    for number in _STOP_SIGNALS:
        signal.signal(number, exit_once)


def serve_sandbox(prepare: Callable[[Scenery], str], environment: Mapping[str, str]) -> None:
    """Run until a signal comes. `prepare` sets the scene, and returns the commands to suggest."""
    with ControlPlane() as plane:
        commands = prepare(Scenery(plane.client, SystemClock()))
        tools = plane.kubeconfig.with_name("bin")
        tools.mkdir()
        (tools / "kubectl").symlink_to(find_program("kubectl"))
        (tools / "mcm").write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m mcm "$@"\n')
        (tools / "mcm").chmod(0o755)
        script = plane.kubeconfig.with_name("env")
        variables = {"KUBECONFIG": str(plane.kubeconfig), **environment}
        lines = [f"export {name}={shlex.quote(value)}" for name, value in variables.items()]
        script.write_text("\n".join([*lines, f'export PATH={shlex.quote(str(tools))}:"$PATH"', ""]))
        print(f"\nThe sandbox is ready. In another terminal:\n\n  . {shlex.quote(str(script))}\n{commands}")
        print("Ctrl-C here stops it and removes everything.", flush=True)
        while True:
            time.sleep(0.2)  # a handler runs only when this thread wakes, whichever one got the signal
