"""mcm's lock on an instance: termination protection, and a tag that marks it as mcm's.

Listings show the tag but not the protection. The tag's value therefore says how far the lock got: PENDING is
written before the protection is set, and LOCKED after.
"""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING

from mcm.driver import (
    LOCK_MARK,
    DriverError,
    Lock,
    PermissionDeniedError,
    RefusedError,
    ThrottledError,
    confirm_deletion,
)
from mcm_aws.errors import NotFoundError

if TYPE_CHECKING:
    from mcm_aws.ec2 import EC2
    from mcm_aws.instances import Instance

PENDING = "pending"
LOCKED = "locked"


def listed_lock(tags: Mapping[str, str], *, spot: bool) -> Lock:
    """The lock as far as a listing shows it. A person's lock reads as NONE."""
    if spot:
        return Lock.UNSUPPORTED
    if LOCK_MARK not in tags:
        return Lock.NONE
    return Lock.OURS if tags[LOCK_MARK] == LOCKED else Lock.INCOMPLETE


def refuse_foreign_lock(ec2: EC2, instance: Instance) -> None:
    if not instance.spot and LOCK_MARK not in instance.tags and ec2.has_termination_protection(instance.id):
        raise RefusedError(
            f"{instance.id} has termination protection that mcm did not set; "
            "turn that off, or tag the instance mcm-safety-keep"
        )


def lock(ec2: EC2, instance: Instance) -> Lock:
    if instance.spot:
        return Lock.UNSUPPORTED
    mark = instance.tags.get(LOCK_MARK)
    if ec2.has_termination_protection(instance.id):
        if mark is None:
            return Lock.FOREIGN
    else:
        if mark != PENDING:
            ec2.set_tag(instance.id, LOCK_MARK, mark := PENDING)
        _protect(ec2, instance)
    if mark != LOCKED:
        ec2.set_tag(instance.id, LOCK_MARK, LOCKED)
    return Lock.OURS


def _protect(ec2: EC2, instance: Instance) -> None:
    try:
        ec2.set_termination_protection(instance.id, True)
    except (PermissionDeniedError, RefusedError, ThrottledError):
        # This call set no lock. If the mark stayed, a lock that a person sets later would look ours.
        # A mark that said LOCKED does stay: EC2's reads can lag, so our earlier lock may be there after all.
        if instance.tags.get(LOCK_MARK) != LOCKED:
            with suppress(DriverError):
                ec2.remove_tag(instance.id, LOCK_MARK)
        raise


def unlock(ec2: EC2, instance: Instance) -> None:
    """Lift the lock of an instance that has the mark, and then remove the mark."""
    if not instance.spot:
        ec2.set_termination_protection(instance.id, False)
    ec2.remove_tag(instance.id, LOCK_MARK)


def unlock_and_terminate(ec2: EC2, instance: Instance) -> None:
    """Terminate an instance that has passed its last look. EC2 refuses if a person has locked it."""
    confirm_deletion()
    if LOCK_MARK in instance.tags:
        with suppress(NotFoundError):
            unlock(ec2, instance)
        try:
            confirm_deletion()  # Lifting the lock took time, in which a keep or a Machine may have appeared.
        except RefusedError:
            with suppress(DriverError):
                if current := ec2.read_instance(instance.id):
                    lock(ec2, current)
            raise
    ec2.terminate(instance.id)
