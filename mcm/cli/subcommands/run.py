"""mcm run"""

import gc
import logging
import os
import signal
import threading
from dataclasses import replace
from typing import Annotated

import structlog
import typer

from mcm import __version__
from mcm.cli import flags
from mcm.cli.flags import default, duration_option
from mcm.cloud.calls import Timeouts
from mcm.controllers.locks.rules import LockMode
from mcm.controllers.orphans.collector import Settings
from mcm.controllers.orphans.judging.breaker import Limits
from mcm.controllers.orphans.policy import Deletion, Rules
from mcm.errors import Failure
from mcm.operator.config import HEALTH_CHECKS, NODE_READINESS, ORPHAN_VMS, Config
from mcm.operator.controllers import CONTROLLERS
from mcm.operator.operator import Operator
from mcm.runtime.endpoints import serve_endpoints
from mcm.runtime.logs import configure_logs
from mcm.runtime.tasks import log_failure
from mcm.sources.connection import NONE, ConnectionOptions, LiveConnection

# The sections of `--help`.
_ORPHANS, _OUTAGES = "Orphaned VMs", "API server outages"
_OTHERS, _LEASE, _ENDPOINTS = "The other controllers", "Leader election", "Health and metrics"


@flags.connecting("machine_api", "selector", "target", "target_secret", "ambient", "require_all")
def run(
    options: ConnectionOptions,
    once: Annotated[
        bool, typer.Option("--once", help="One pass; grace counts from the stored first sighting.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Change nothing, and take no lease.")] = False,
    deletion: Annotated[
        Deletion | None,
        typer.Option(
            rich_help_panel=_ORPHANS, help="Whether a due orphan needs approval. Default: approved."
        ),
    ] = None,
    controllers: Annotated[
        str,
        typer.Option(
            metavar="LIST",
            autocompletion=flags.complete_list(list(CONTROLLERS)),
            help=f"Which to run, separated by commas: {', '.join(CONTROLLERS)}.",
        ),
    ] = ORPHAN_VMS,
    period: Annotated[
        float,
        duration_option("--machine-safety-orphan-vms-period", section=_ORPHANS, help="Time between passes."),
    ] = default("5m"),
    grace: Annotated[
        float | None,
        duration_option(
            "--orphan-grace-period",
            section=_ORPHANS,
            zero=True,
            help="How long a VM must stay an orphan. Default: 10m.",
        ),
    ] = None,
    cache_check_period: Annotated[
        float,
        duration_option(
            "--cache-check-period",
            section=_ORPHANS,
            zero=True,
            help="How long passes with nothing to do may trust the watches. 0s reads the server each time.",
        ),
    ] = default("30m"),
    quarantine: Annotated[
        float | None,
        duration_option(
            "--quarantine",
            section=_ORPHANS,
            zero=True,
            help="How long a VM stays stopped before its deletion. Default: 24h; 0s if approved.",
        ),
    ] = None,
    count: flags.BreakerCount = 3,
    percent: flags.BreakerPercent = 20,
    limit: flags.BreakerLimit = 50,
    deletions: flags.Deletions = 32,
    list_timeout: flags.ListTimeout = default("2m"),
    delete_timeout: flags.DeleteTimeout = default("10m"),
    cloud_qps: flags.CloudQps = 20,
    probe_period: Annotated[
        float,
        duration_option(
            "--machine-safety-apiserver-statuscheck-period", section=_OUTAGES, help="Time between probes."
        ),
    ] = default("1m"),
    probe_timeout: Annotated[
        float,
        duration_option(
            "--machine-safety-apiserver-statuscheck-timeout",
            section=_OUTAGES,
            zero=True,
            help="An outage this long restarts all grace periods.",
        ),
    ] = default("30s"),
    vm_locks: Annotated[
        LockMode,
        typer.Option(
            rich_help_panel=_OTHERS,
            help="What the controller vm-locks locks. kept: only the kept and quarantined VMs.",
        ),
    ] = LockMode.ALL,
    guard_period: Annotated[
        float,
        duration_option(
            "--machine-safety-overshooting-period",
            section=_OTHERS,
            help="Time between passes of overshooting and unmanaged-nodes.",
        ),
    ] = default("1m"),
    safety_up: Annotated[
        int,
        typer.Option(
            min=0, rich_help_panel=_OTHERS, help="Machines beyond the expected at which a set freezes."
        ),
    ] = 2,
    safety_down: Annotated[
        int, typer.Option(min=0, rich_help_panel=_OTHERS, help="Machines below that limit at which it thaws.")
    ] = 1,
    creation_timeout: Annotated[
        float,
        duration_option(
            "--machine-creation-timeout", section=_OTHERS, zero=True, help="Younger Nodes are never marked."
        ),
    ] = default("20m"),
    node_workers: Annotated[
        int,
        typer.Option(
            "--node-concurrent-reconciles",
            min=1,
            max=flags.MOST_WORKERS,
            rich_help_panel=_OTHERS,
            help="Nodes that node-readiness handles at once.",
        ),
    ] = 4,
    leader_elect: Annotated[
        bool,
        typer.Option(
            "--leader-elect", rich_help_panel=_LEASE, help="Act only as the Lease's holder. Default: true."
        ),
    ] = True,
    lease_name: Annotated[
        str, flags.lease_name_option(_LEASE, "Default: mcm-safety, plus a hash of --cluster-selector.")
    ] = "",
    lease_namespace: Annotated[str, flags.lease_namespace_option(_LEASE)] = "",
    lease_duration: Annotated[
        float,
        duration_option(
            "--leader-elect-lease-duration",
            section=_LEASE,
            help="How long a standby waits for a silent leader.",
        ),
    ] = default("15s"),
    renew_deadline: Annotated[
        float,
        duration_option(
            "--leader-elect-renew-deadline", section=_LEASE, help="How long a leader acts on one renewal."
        ),
    ] = default("10s"),
    retry_period: Annotated[
        float, duration_option("--leader-elect-retry-period", section=_LEASE, help="Time between renewals.")
    ] = default("2s"),
    address: Annotated[
        str,
        typer.Option(
            metavar="HOST",
            callback=flags.check_address,
            rich_help_panel=_ENDPOINTS,
            help="Where to serve /healthz, /readyz and /metrics.",
        ),
    ] = "127.0.0.1",
    port: Annotated[
        int,
        typer.Option(
            min=0, max=65535, metavar="NUMBER", rich_help_panel=_ENDPOINTS, help="0 takes a free one."
        ),
    ] = 10259,
    qps: flags.KubeQps = 200,
    burst: flags.KubeBurst = 400,
    verbosity: flags.Verbosity = 0,
) -> None:
    """Run the controller: record orphans and delete those that are due.

    \b
    Examples:
      mcm crds | kubectl apply -f -
      mcm run --once --dry-run
      mcm run -n shoot--dev--web --deletion=auto
      mcm run -A --target-kubeconfig-secret=mcm-target --orphan-grace-period=1h30m
    """
    chosen = flags.parse_list("--controllers", [controllers], list(CONTROLLERS))
    if not retry_period < renew_deadline < lease_duration:
        raise typer.BadParameter(
            "--leader-elect-retry-period, -renew-deadline and -lease-duration must rise in that order"
        )
    per_target = {NODE_READINESS, HEALTH_CHECKS}.intersection(chosen)
    if per_target and options.all_namespaces and options.target not in ("", NONE):
        raise typer.BadParameter(
            f"with -A, every namespace would run its own {min(per_target)} on the one --target-kubeconfig; "
            "run it for one namespace, or use --target-kubeconfig-secret"
        )
    options = replace(options, qps=qps, burst=burst, build_timeout=list_timeout)
    configure_logs(logging.DEBUG if verbosity else logging.INFO)
    stop = _stop_on_signals()
    try:
        connection = LiveConnection(options)
        structlog.get_logger().info("connecting", to=connection.place)
        lease = flags.choose_lease(connection, lease_name, lease_namespace)
        lease = replace(
            lease, duration=lease_duration, renew_deadline=renew_deadline, retry_period=retry_period
        )
        config = Config(
            controllers=chosen,
            dry_run=dry_run,
            lease=lease if leader_elect else None,
            rules=Rules(deletion=deletion, grace=grace, quarantine=quarantine),
            orphans=Settings(
                period=period,
                cache_check_period=cache_check_period,
                limits=Limits(count=count, percent=percent, limit=limit),
                timeouts=Timeouts(listing=list_timeout, deletion=delete_timeout),
                workers=deletions,
            ),
            vm_locks=vm_locks,
            cloud_qps=cloud_qps,
            probe_period=probe_period,
            probe_timeout=probe_timeout,
            guard_period=guard_period,
            safety_up=safety_up,
            safety_down=safety_down,
            creation_timeout=creation_timeout,
            node_workers=node_workers,
        )
        operator = Operator(config, connection)
        # A pass makes many objects but few cycles. At the default, searching for those is a fifth of its CPU.
        gc.freeze()
        gc.set_threshold(*((50_000,) if once else (10_000, 4, 4)))
        succeeded = operator.run_once(stop) if once else _serve(operator, address, port, stop)
    except Failure as failure:
        log_failure("cannot run", failure)
        succeeded = False
    # Threads that are left behind in a call must not write while the interpreter shuts down.
    configure_logs(logging.CRITICAL)
    gc.freeze()  # skips the garbage collections at exit
    raise typer.Exit(0 if succeeded else 1)


def _stop_on_signals() -> threading.Event:
    """Return an event that SIGTERM or SIGINT sets.

    A handler would not do. It runs only when the main thread wakes, and a signal can go to any thread.
    """
    stop, stop_signals = threading.Event(), (signal.SIGTERM, signal.SIGINT)
    received, wakeup = os.pipe()
    os.set_blocking(wakeup, False)

    def listen() -> None:
        while number := os.read(received, 1):
            if stop.is_set() and number[0] == signal.SIGINT:  # a second Ctrl-C does not wait
                os._exit(130)
            if number[0] in stop_signals:  # a plugin may handle others
                stop.set()

    threading.Thread(target=listen, name="signals", daemon=True).start()
    signal.set_wakeup_fd(wakeup)
    for number in stop_signals:
        signal.signal(number, lambda *_: None)
    return stop


def _serve(operator: Operator, address: str, port: int, stop: threading.Event) -> bool:
    with serve_endpoints(address, port, operator.metrics, operator.unhealthy, operator.unready) as bound:
        structlog.get_logger().info("serving", version=__version__, address=address, port=bound)
        try:
            operator.start()
            stop.wait()
            structlog.get_logger().info("stopping")
        finally:
            operator.stop()
    structlog.get_logger().info("stopped")
    return True
