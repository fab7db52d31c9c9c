"""mcm sandbox"""

from mcm.cli.output import say


def sandbox() -> None:
    """Start a real etcd, kube-apiserver and AWS emulator on loopback, with a scene to try mcm on.

    The first start fetches the programs from conda-forge, unless KUBEBUILDER_ASSETS has them.

    \b
    Example:
      mcm sandbox
    """
    from mcm.testing.moto_scene import set_scene, start_moto
    from mcm.testing.sandbox import exit_on_signals, serve_sandbox
    from mcm.testing.scenery import Scenery

    exit_on_signals()
    say("Starting etcd, kube-apiserver and moto ...")
    with start_moto() as cloud:

        def prepare(scenery: Scenery) -> str:
            vms = set_scene(scenery, cloud)
            return f"""\
  mcm audit --provider=aws
  mcm scan --all
  mcm run --once
  mcm status
  mcm explain {vms["leaked"]}
  mcm keep {vms["duplicate"]} --for 1h
  mcm approve {vms["leaked"]}
  mcm run --once
  kubectl get orphanvms,events

Or run only the first line, and follow docs/tutorial.md."""

        serve_sandbox(prepare, cloud.environment)
