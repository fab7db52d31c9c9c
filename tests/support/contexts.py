from mcm.controllers.base import Context
from mcm.kube.watches import Watches
from mcm.runtime.tasks import Tasks
from mcm.sources.policies import ClusterPolicies


def new_context(*, namespace, control, target, clock, **fields):
    """A controller's Context with watches of its own, which end with their last subscriber."""
    return Context(
        namespace=namespace,
        control=control,
        target=target,
        control_watches=Watches(control, Tasks(clock), namespace),
        target_watches=target and Watches(target, Tasks(clock), namespace),
        policies=ClusterPolicies(tuple, tuple),
        clock=clock,
        **fields,
    )
