"""What every deletion, stop and unlock passes, whichever controller or command wants it.

A VM or another cloud resource is deleted, stopped or unlocked only if all of these hold:

1. The cloud's listing and a later read of the API servers show no veto, except those that the path overrides
   (`vetoes.py`, `paths.py`). `claims.py` says when a Machine or a Node belongs to a VM.
2. That read began at most 30 seconds ago, no watch or later read has contradicted it, and the process has no
   reason of its own to do nothing: a lapsed lease, another controller of the cluster, an outage of an API
   server, or a shutdown (`gate.py`).
3. That is still so just before the driver is called, and again when the driver has taken its last look
   (`executor.py`).
4. That last look shows no new keep tag and, before a deletion or a stop, no new protection, owner, name or
   start (`mcm/driver/last_look.py`, `mcm/driver/resource_checks.py`). A listing can be minutes old.

A veto applies only where a path reads its evidence. Only a sweep reads PersistentVolumes and Services, as
only it deletes what they name.

Each path adds conditions of its own, which are listed at the top of `controllers/orphans/collector.py`,
`controllers/locks/releaser.py`, `commands/sweep/rules.py` and `commands/unlock.py`.
"""
