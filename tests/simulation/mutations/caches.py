"""Mutants of caches and copies."""

from tests.simulation.mutation import Mutant

# fmt: off
MUTANTS = (
    Mutant("cache-check", "progress", "a_stalled_watch", "CacheShortcut.read",
           "self._clock.monotonic() >= self._trusted_until or ", ""),
    Mutant("cache-suspect", "grace", "a_new_suspect", "CacheShortcut._changes_nothing",
           "record is not None and self._waits", "record is None or self._waits"),
    Mutant("cache-approval", "progress", "not_hide_an_approval", "CacheShortcut._waits_for_a_person",
           " and record.spec.approved_at is None", ""),
    Mutant("catch-up", "unowned", "has_not_caught_up", "CatchingUpReader._apply_changes",
           "        if reached < goal:", "        if False:"),
    Mutant("catch-up-count", "unowned", "a_copy_of_one_namespace", "CatchingUpReader._try_catching_up",
           "len(items) == size.count", "True"),
)
# fmt: on
