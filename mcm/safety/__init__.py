"""What every deletion, stop and unlock passes, whichever controller or command wants it.

A VM or another cloud resource is deleted, stopped or unlocked only if all of these hold:

1. A read of the API servers shows no veto, except those that the path overrides (`vetoes.py`, `paths.py`).
   `claims.py` says when a Machine or a Node belongs to a VM.
2. That read began at most 30 seconds ago, no watch or later read has contradicted it, and the process has no
   reason of its own to do nothing, such as a lapsed lease (`gate.py`).
3. That is still so just before the driver is called, and again when the driver has taken its last look
   (`executor.py`).

Each path adds conditions of its own, which its first module lists.
"""
