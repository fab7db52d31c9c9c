"""Turns a sweep's kubeconfigs and contexts into its witnesses."""

import os
from collections.abc import Sequence
from contextlib import suppress

from mcm.commands.sweep.witnesses import Probe, Witness, Witnesses
from mcm.kube.kubeconfig import IN_CLUSTER, Kubeconfig, NoKubeconfig
from mcm.kube.server import ApiServer
from mcm.runtime.clock import Clock
from mcm.sources.connection import NONE, ConnectionOptions
from mcm.sources.contexts import find_contexts


def connect_witnesses(
    cluster: str,
    paths: Sequence[str],
    names: Sequence[str],
    *,
    all_contexts: bool,
    target: str,
    ambient: bool,
    clock: Clock,
    probe: Probe,
) -> Witnesses:
    """A context that is named like the cluster leads to its own API server, chosen or not. Raises Failure."""
    contexts = find_contexts(paths, names, everything=all_contexts)
    if not paths and not contexts and os.environ.get("KUBERNETES_SERVICE_HOST"):
        contexts = find_contexts([IN_CLUSTER])
    defaults = [] if paths or names or all_contexts else list(contexts)
    if control := os.environ.get("MCM_CONTROL_KUBECONFIG"):  # where the other commands find the Machines
        contexts += find_contexts([control])
    options = ConnectionOptions(target=NONE, ambient=ambient)
    servers, own = [], {}
    for each in contexts:
        if each.is_named_like(cluster):
            own[each.label] = ApiServer(Kubeconfig(each.path, each.name), clock)
        elif each.chosen:
            live = each.connect(options)
            sources, is_default = live.finder.sources, each in defaults
            servers.append(
                Witness(name=each.label, client=live.control, sources=sources, is_default=is_default)
            )
    if target not in ("", NONE):
        with suppress(NoKubeconfig):
            own[f"the target kubeconfig {target}"] = ApiServer(Kubeconfig(target), clock)
    witnesses = Witnesses(servers, clock, probe, waived=NONE in paths)
    witnesses.own_servers.update(own)
    return witnesses
