"""Under `--vm-locks=kept`, labels the records of kept VMs, so that the end of a keep can be told later."""

from contextlib import suppress

from mcm.controllers.base import Context
from mcm.controllers.locks.table import OURS_OR_MAYBE, LockTable
from mcm.controllers.locks.watched import KEEP_LABEL, WatchedCluster
from mcm.kube.api import Conflict, NotFound
from mcm.kube.resources import ORPHAN_VMS


def update_keep_labels(context: Context, watched: WatchedCluster, table: LockTable) -> None:
    """Label the kept records, and unlabel those whose VM has been unlocked. Raises Failure."""
    now = context.clock.now()
    for record in watched.records():
        kept, entry = record.is_kept(now), table.get(record.key)
        if entry is None or kept == record.locked_for_keep or (not kept and entry.lock in OURS_OR_MAYBE):
            continue
        patch, meta = {"metadata": {"labels": {KEEP_LABEL: "true" if kept else None}}}, record.metadata
        with suppress(Conflict, NotFound):  # the watch brings the change, and with it another try
            context.control.patch(ORPHAN_VMS, meta.name, patch, meta.namespace, version=meta.resource_version)
