"""mcm sandbox"""

import shlex
import signal
import sys
import time
from pathlib import Path

from mcm.cli.output import say
from mcm.runtime.clock import SystemClock


def sandbox() -> None:
    """Start a real etcd, kube-apiserver and AWS emulator on loopback, with a scene to try mcm on.

    The first start fetches the programs from conda-forge, unless KUBEBUILDER_ASSETS has them.

    \b
    Example:
      mcm sandbox
    """
    from mcm.testing.binaries import find_program
    from mcm.testing.control_plane import ControlPlane
    from mcm.testing.moto_scene import set_scene, start_moto
    from mcm.testing.scenery import Scenery

    stop_signals = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

    def exit_on_signal(number: int, frame: object) -> None:
        for each in stop_signals:  # a second signal must not interrupt the clean-up
            signal.signal(each, signal.SIG_IGN)
        sys.exit(0)

    for number in stop_signals:
        signal.signal(number, exit_on_signal)
    say("Starting etcd, kube-apiserver and moto ...")
    with start_moto() as cloud, ControlPlane() as plane:
        vms = set_scene(Scenery(plane.client, SystemClock()), cloud)
        tools = plane.kubeconfig.with_name("bin")
        tools.mkdir()
        (tools / "kubectl").symlink_to(find_program("kubectl"))
        (tools / "mcm").write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m mcm "$@"\n')
        (tools / "mcm").chmod(0o755)
        script: Path = plane.kubeconfig.with_name("env")
        variables = {"KUBECONFIG": str(plane.kubeconfig), **cloud.environment}
        lines = [f"export {name}={shlex.quote(value)}" for name, value in variables.items()]
        script.write_text("\n".join([*lines, f'export PATH={shlex.quote(str(tools))}:"$PATH"', ""]))
        print(
            f"""
The sandbox is ready. In another terminal:

  . {shlex.quote(str(script))}
  mcm audit --provider=aws
  mcm scan --all
  mcm run --once --deletion=approved
  kubectl get orphanvms
  mcm keep {vms["duplicate"]} --for 1h
  mcm approve {vms["leaked"]}
  mcm run --once --deletion=approved
  kubectl get orphanvms,events

Or run only the first line, and follow docs/tutorial.md.
Ctrl-C here stops it and removes everything.""",
            flush=True,
        )
        while True:
            time.sleep(0.2)  # a handler runs only when this thread wakes, whichever one got the signal
