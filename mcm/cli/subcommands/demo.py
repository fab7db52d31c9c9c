"""mcm demo"""

import logging
import os
import textwrap

from mcm.cli.command import Verbosity
from mcm.cli.output import say, table
from mcm.cli.reports.scan import in_order
from mcm.cloud.plugins import Plugins
from mcm.controllers.orphans.policy import DEFAULT_GRACE, Deletion, Rules
from mcm.errors import Failure
from mcm.operator.config import Config
from mcm.runtime.logs import configure_logs
from mcm.sources.connection import ConnectionOptions
from mcm.text import count, format_duration

_TEXT_WIDTH = 90


def demo(verbosity: Verbosity = 0) -> None:
    """Watch the real controller and AWS driver work offline, on an emulator with a fake cluster and clock.

    \b
    Example:
      mcm demo
    """
    from mcm.testing import FakeClock, FakeCluster
    from mcm.testing.loop import ManualOperator
    from mcm.testing.moto_scene import set_scene, start_moto

    configure_logs(logging.DEBUG if verbosity else logging.CRITICAL)
    clock, rules = FakeClock(), Rules(deletion=Deletion.AUTO, quarantine=0)
    cluster = FakeCluster(clock)
    with start_moto() as cloud:
        os.environ.update(cloud.environment)
        set_scene(cluster, cloud)
        operator = ManualOperator(
            cluster, clock, Plugins.discover(), Config(rules=rules), ConnectionOptions()
        )

        def run_pass(title: str) -> None:
            before = cloud.running()
            outcome = operator.run_pass(cluster.namespace)
            for problem in (
                *outcome.problems,
                *operator.orphan_vms(cluster.namespace).collector.workers.problems(),
            ):
                raise Failure(problem.object, problem.message)
            after, findings = cloud.running(), in_order(outcome.assessment.findings.values())
            say(f"[{format_duration(clock.monotonic())}] {title}")
            rows = [
                (
                    f.vm.provider_id,
                    f.vm.machine_name,
                    f.verdict.kind,
                    f.verdict.reason,
                    "running" if f.vm.provider_id in after else "TERMINATED",
                )
                for f in findings
            ]
            table(("VM", "MACHINE", "VERDICT", "REASON", "IN THE CLOUD"), rows, indent="  ")
            result = f"Deleted {count(len(before - after), 'VM')}. {outcome.assessment.breaker}"
            for line in textwrap.wrap(result, _TEXT_WIDTH):
                say(f"  {line}")
            say()

        run_pass("Five VMs: a healthy one, its duplicate, a crash-looping one, a leak, and a live Node.")
        clock.advance(DEFAULT_GRACE)
        run_pass("The grace period is over, and nothing has claimed the two orphans.")
        for machine in ("web-1", "web-2"):
            cluster.remove_machine(machine)
        for node in ("web-1", "db-1"):
            cluster.remove_node(node)
        operator.run_pass(cluster.namespace)
        clock.advance(2 * DEFAULT_GRACE)
        run_pass("A botched restore has lost every Machine and Node, two grace periods ago.")
    say("Next: `mcm sandbox` gives you a real API server with this scene to try the commands on.")
    say("This was `mcm run --deletion=auto --quarantine=0s`. By default, a person approves each deletion.")
