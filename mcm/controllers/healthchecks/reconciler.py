"""Reconciles one Service's health checks and firewall rules.

The order is: set the finalizer, create the resources, publish the link, and only then release the old ones.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from mcm.cloud.health_checks import describe
from mcm.controllers.healthchecks.blueprint import Blueprint, R, blueprint, repaired
from mcm.controllers.healthchecks.cloud import Cloud, StillInUse
from mcm.controllers.healthchecks.memory import Memory
from mcm.controllers.healthchecks.service import OWNER, Claim, Service, ServiceObject, parse, store
from mcm.errors import Failure
from mcm.kube.api import Client, Conflict
from mcm.kube.resources import SERVICES


class Busy(Exception):
    """Another worker holds the lock on shared resources."""


class Reconciler:
    def __init__(
        self, target: Client, cloud: Cloud, memory: Memory, lock: threading.Lock, lock_timeout: float
    ) -> None:
        """`lock_timeout` is in seconds. With -1 it waits for the lock for ever."""
        self._target, self._cloud, self._lock, self._lock_timeout = target, cloud, lock, lock_timeout
        self._memory = memory

    def reconcile(self, service: Service, on_new_link: Callable[[Service], object]) -> None:
        """Raises Conflict if the Service changed meanwhile."""
        if service.is_foreign(self._cloud.owner):
            raise Failure(
                service.object,
                f"has health checks that were made for another cluster, or not in {self._cloud.scope};"
                f" to abandon them and have it served from there, remove the annotation {OWNER}",
            )
        wants, link = service.wants, ""
        if wants:
            service = self._claim(service, wants)
            link = self._ensure(service, wants)
        old_link, service = service.link, self._store(service, service.claims, link)
        if service.link not in ("", old_link):
            on_new_link(service)
        for claim in service.claims:
            if claim != wants:
                service = self._release(service, claim)

    def may_be_deleted(self, service: Service) -> bool:
        """Whether a deletion that is still under way may yet remove its check or its rule."""
        wants = service.wants
        return bool(
            wants and self._memory.may_be_deleted(blueprint(self._cloud.owner, service, wants).check.name)
        )

    def _ensure(self, service: Service, claim: Claim) -> str:
        # One read of a shared check serves all the Services that already have it.
        if service.link and service.link == self._memory.link(claim):
            return service.link
        plan = blueprint(self._cloud.owner, service, claim)
        with self._exclusive(claim):
            self._confirm(service)
            rule, check = self._cloud.read_rule(plan.rule), self._cloud.read_check(plan.check)
            for found in (rule, check):
                if found and not plan.owns(found):
                    raise Failure(
                        describe(found),
                        f"was not made by mcm for this cluster and is left alone; delete it, or add"
                        f" {plan.mark} to its description",
                    )
            # The rule first: a check without it would find every node down.
            self._converge(plan.rule, rule)
            self._converge(plan.check, check)
            check = check or self._cloud.read_check(plan.check)
            link = check.link if check else ""
            if claim.shared:
                self._memory.remember_link(claim, link)
            return link

    def _converge(self, wanted: R, found: R | None) -> None:
        if found is None:
            self._cloud.change("create", wanted)
        elif (better := repaired(wanted, found)) != found:
            self._cloud.change("update", better)

    def _release(self, service: Service, claim: Claim) -> Service:
        # The claim is removed under the lock too, or the last two users could each leave the check in place.
        with self._exclusive(claim):
            # Forget it before listing, so that a Service which the list misses reads the cloud itself.
            self._memory.forget(claim)
            others = self._other_users(service) if claim.shared else []
            service = self._confirm(service)
            if not any(other.uses(claim) for other in others):
                rule_is_claimed = any(each.uses(claim.sibling) for each in (service, *others))
                self._remove(blueprint(self._cloud.owner, service, claim), rule_is_claimed)
            return self._store(service, tuple(each for each in service.claims if each != claim), service.link)

    def _remove(self, plan: Blueprint, rule_is_claimed: bool) -> None:
        # The check first: the cloud refuses to delete one that is in use, and has no such guard for a rule.
        if check := self._cloud.read_check(plan.check):
            if not plan.owns(check):
                return
            self._delete(check)
        if rule_is_claimed or self._cloud.read_check(replace(plan.check, regional=not plan.check.regional)):
            return
        if (rule := self._cloud.read_rule(plan.rule)) and plan.owns(rule):
            self._delete(rule)

    def _delete(self, resource: R) -> None:
        try:
            self._cloud.change("delete", resource)
        except Failure as failure:
            if not isinstance(failure, StillInUse):
                self._memory.note_failed_deletion(resource.name)
            raise

    def _other_users(self, service: Service) -> Sequence[Service]:
        """List the other Services. If some want a shared check that none has claimed, one claims it now."""
        listed = map(parse, self._target.list(SERVICES, ServiceObject).items)
        others = [
            each for each in listed if each.key != service.key and not each.is_foreign(self._cloud.owner)
        ]
        for claim in (Claim.SHARED_INTERNAL, Claim.SHARED_EXTERNAL):
            users = [each for each in others if each.uses(claim)]
            if users and not any(claim in each.claims for each in users):
                self._claim(users[0], claim)
        return others

    def _claim(self, service: Service, claim: Claim) -> Service:
        if claim in service.claims:
            return service
        claimed = self._store(service, (*service.claims, claim), service.link)
        # Until now no finalizer protected the check, so the Service's link may be out of date.
        self._memory.forget(claim)
        return claimed

    def _store(self, service: Service, claims: tuple[Claim, ...], link: str) -> Service:
        return store(self._target, service, claims=claims, owner=self._cloud.owner, link=link)

    def _confirm(self, service: Service) -> Service:
        """Read the Service again after the wait for the lock. Raises Conflict if it has changed."""
        namespace, name = service.key
        fresh = parse(self._target.get(SERVICES, ServiceObject, name, namespace))
        if fresh != service:
            raise Conflict(service.object, "keeps changing; if it lasts, find out what writes it")
        return fresh

    @contextmanager
    def _exclusive(self, claim: Claim) -> Iterator[None]:
        if not claim.shared:
            yield
            return
        if not self._lock.acquire(timeout=self._lock_timeout):
            raise Busy
        try:
            yield
        finally:
            self._lock.release()
