"""mcm's lock on an instance: termination protection, and a tag that marks it as mcm's.

Listings show the tag but not the protection. The tag's value therefore says how far the lock got: PENDING is
written before the protection is set, and LOCKED after. The instance's ID follows, because a copy of an
instance inherits its tags. Release 0.2.0 wrote the two words without an ID.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

from mcm.driver import (
    LOCK_MARK,
    VM,
    DriverError,
    Lock,
    PermissionDeniedError,
    RefusedError,
    ThrottledError,
    check_unlock,
    confirm_deletion,
)
from mcm_aws.connection import Connection
from mcm_aws.listing import read_parts
from mcm_aws.marks import has_keep_tag, read_marks, set_tag
from mcm_aws.parsing.instances import Instance

PENDING = "pending"
LOCKED = "locked"


def listed_lock(instance_id: str, tags: Mapping[str, str]) -> Lock:
    """The lock as far as a listing shows it. A person's lock reads as NONE."""
    stage = tags.get(LOCK_MARK, "").removesuffix(f"-{instance_id}")
    return {LOCKED: Lock.OURS, PENDING: Lock.INCOMPLETE}.get(stage, Lock.NONE)


def check_lock(aws: Connection, instance: Instance) -> bool:
    """Whether mcm's lock is set. Raises RefusedError for a protection that may be somebody else's."""
    if instance.spot or not _is_protected(aws, instance):
        return False
    if not _has_own_mark(aws, instance):
        doubt = (
            "cannot show that it set" if instance.tags.get(LOCK_MARK) in (PENDING, LOCKED) else "did not set"
        )
        raise RefusedError(
            f"{instance.id} has termination protection that mcm {doubt}; "
            "turn that off, or tag the instance mcm-safety-keep"
        )
    return True


def lock(aws: Connection, instance: Instance) -> Lock:
    if instance.spot:
        return Lock.UNSUPPORTED
    was_locked = instance.tags.get(LOCK_MARK) == f"{LOCKED}-{instance.id}"
    if not _is_protected(aws, instance):
        _mark(aws, instance, PENDING)
        try:
            _protect(aws, instance, True)
        except (PermissionDeniedError, RefusedError, ThrottledError):
            # This call set no lock. If the mark stayed, a lock that a person sets later would look ours.
            # A mark that said LOCKED does stay: EC2's reads can lag, so that lock may be there after all.
            if not was_locked:
                with suppress(DriverError):
                    set_tag(aws, instance.id, LOCK_MARK, "")
            raise
    elif not _has_own_mark(aws, instance):
        return Lock.FOREIGN
    elif was_locked:
        return Lock.OURS
    _mark(aws, instance, LOCKED)
    return Lock.OURS


def unlock(aws: Connection, instance: Instance, listed: VM) -> None:
    """Lift mcm's lock, and then remove the mark."""
    if listed_lock(instance.id, instance.tags) is not Lock.NONE:
        check_unlock(listed, tagged_to_keep=has_keep_tag(instance.tags))
        # For a mark in doubt, `check_lock` raises unless there is nothing to lift.
        is_ours = _has_own_mark(aws, instance) or check_lock(aws, instance)
        confirm_deletion()
        if is_ours and not instance.spot:
            _protect(aws, instance, False)
        set_tag(aws, instance.id, LOCK_MARK, "")


@contextmanager
def lifted(aws: Connection, instance: Instance) -> Iterator[None]:
    """Lift mcm's lock for a termination, and set it again if that fails.

    Meanwhile the mark says PENDING, so that after a crash the next listing shows a lock to complete.
    """
    _mark(aws, instance, PENDING)
    try:
        _protect(aws, instance, False)
        yield
    except DriverError:
        with suppress(DriverError):
            _protect(aws, instance, True)
            _mark(aws, instance, LOCKED)
        raise


def _has_own_mark(aws: Connection, instance: Instance) -> bool:
    """Whether the mark was made for this very instance.

    One without an ID counts only if it came after the launch. Both providers give an instance's tags to its
    volumes and NICs at launch, and 0.2.0 marked only the instance. So its parts have its name and cluster
    but not the mark, whereas a copy's parts have all of these or none.
    """
    if instance.tags.get(LOCK_MARK) not in (PENDING, LOCKED):
        return listed_lock(instance.id, instance.tags) is not Lock.NONE
    if "aws:backup:source-resource" in instance.tags:  # A restore gives each part the tags of its original.
        return False
    own = read_marks(instance.tags)
    parts = [read_marks(part["Tags"]) for part in read_parts(aws, instance).values()]
    was_tagged_at_launch = any(
        own["name"] and (part["name"], part["clusters"]) == (own["name"], own["clusters"]) for part in parts
    )
    return was_tagged_at_launch and not any(LOCK_MARK in part["tags"] for part in parts)


def _mark(aws: Connection, instance: Instance, stage: str) -> None:
    set_tag(aws, instance.id, LOCK_MARK, f"{stage}-{instance.id}")


def _is_protected(aws: Connection, instance: Instance) -> bool:
    return aws.read(
        "ec2:DescribeInstanceAttribute",
        instance.id,
        lambda reply: bool(reply["DisableApiTermination"]["Value"]),
        InstanceId=instance.id,
        Attribute="disableApiTermination",
    )


def _protect(aws: Connection, instance: Instance, protected: bool) -> None:
    setting = {"Value": protected}
    aws.change(
        "ec2:ModifyInstanceAttribute", instance.id, InstanceId=instance.id, DisableApiTermination=setting
    )
