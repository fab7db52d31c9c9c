"""OrphanPolicies and labels, written as a person would with kubectl."""

from mcm.kube.resources import NAMESPACES, ORPHAN_POLICIES
from mcm.runtime.clock import SystemClock
from mcm.testing.scenery import Scenery

FIELDS = ("clusterSelector", "deletion", "gracePeriod", "quarantine", "pause")


def put_policy(client, name, labels=None, **spec):
    """Create the policy, or replace its spec. With `labels`, it selects the clusters that have them."""
    spec |= {"clusterSelector": {"matchLabels": labels}} if labels else {}
    Scenery(client, SystemClock(), "").put(ORPHAN_POLICIES, name, {"spec": dict.fromkeys(FIELDS) | spec})


def label_namespace(client, name, **labels):
    Scenery(client, SystemClock(), "").put(NAMESPACES, name, {"metadata": {"labels": labels}})
