"""What a collector carries from one pass to the next, so that a fault hides nothing that it has seen."""

from mcm.orphans.assessment import Memory, Scope
from mcm.orphans.records import Key
from mcm.orphans.survey import Survey
from mcm.orphans.verdicts import KEEP


class Recall:
    def __init__(self) -> None:
        self.memory = Memory()
        self._last_scope: dict[Key, str] = {}

    def gone(self, seen: Survey) -> set[Key]:
        """The recorded VMs that are in no listing, although the scope that had them was listed."""
        scopes = {scope.binding.scope for scope in seen.inventory.scopes}
        fingerprints = {each for scope in seen.inventory.scopes for each in scope.fingerprints}
        return {
            key
            for key, record in seen.records.items()
            if key not in seen.findings
            and (self._last_scope.get(key) in scopes or not fingerprints.isdisjoint(record.status.covered_by))
        }

    def remember(self, seen: Survey) -> None:
        """What a failed read or listing does not show stays as it was last known."""
        findings, complete = seen.findings, seen.inventory.complete
        listed = {scope.binding.scope for scope in seen.inventory.scopes}
        suspects = {key for key, finding in findings.items() if finding.verdict.kind != KEEP}
        approvals: set[tuple[Key, str | None]] = {
            (key, record.spec.approved_at) for key, record in seen.records.items() if record.spec.approved_at
        }
        void = {each for each in approvals if each[0] in findings and each[0] not in suspects}
        void |= self.memory.void_approvals & approvals if complete else self.memory.void_approvals
        if not complete:
            unseen = self.memory.suspects - findings.keys()
            suspects |= {key for key in unseen if self._last_scope.get(key) not in listed}
        self.memory = Memory(suspects=suspects, void_approvals=void, listings=self._listings(seen))
        self._last_scope = {
            key: findings[key].scope.binding.scope if key in findings else self._last_scope[key]
            for key in suspects | seen.records.keys()
            if key in findings or key in self._last_scope
        }

    def _listings(self, seen: Survey) -> tuple[Scope, ...]:
        inventory = seen.inventory
        if not inventory.scopes:
            return () if inventory.complete else self.memory.listings
        # When a cluster's only scope fails nothing is judged, so its listing is not worth the memory.
        if inventory.complete and len(inventory.scopes) == 1:
            return ()
        return (*inventory.scopes, *inventory.missing(self.memory.listings))
