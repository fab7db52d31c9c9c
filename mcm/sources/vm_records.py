"""Finds the OrphanVM records of given VMs in all clusters, without listing the whole fleet's."""

from collections.abc import Collection

from mcm.api.orphan_vm import VM_LABEL, OrphanVM, vm_label
from mcm.kube.api import Reader
from mcm.kube.resources import ORPHAN_VMS
from mcm.model import Key

_LABELS_PER_LIST = 350
"""So many fit into the 8 kB that proxies allow for a request line."""


def read_records_of(
    everywhere: Reader, keys: Collection[Key], *, unlabelled: bool = True, not_older_than: str = ""
) -> list[OrphanVM]:
    """Read every cluster's records of these VMs. Two clusters with the same tags each have their own.

    A record that was written by hand, or is not converted yet, may be `unlabelled`. That takes one more list.
    """
    wanted = sorted({vm_label(key) for key in keys})
    batches = (wanted[start : start + _LABELS_PER_LIST] for start in range(0, len(wanted), _LABELS_PER_LIST))
    selectors = [f"{VM_LABEL} in ({','.join(batch)})" for batch in batches]
    if unlabelled:
        selectors.insert(0, f"!{VM_LABEL}")
    lists = (
        everywhere.list(ORPHAN_VMS, OrphanVM, labels=each, not_older_than=not_older_than)
        for each in selectors
    )
    found = (record for each in lists for record in each.items)
    names = {key.without_uid for key in keys}
    return [each for each in found if each.key.without_uid in names]
