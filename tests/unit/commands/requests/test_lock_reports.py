"""What `mcm keep` and `mcm scan` learn about locks."""

import threading

from mcm.cloud.calls import CloudCalls, Timeouts
from mcm.cloud.listing import list_cloud
from mcm.cloud.locks import BackgroundLockListing
from mcm.commands.requests.keep_cover import Cover, KeepCover
from mcm.driver import Lock, PermissionDeniedError
from mcm.kube.lease import LeaseSettings
from mcm.operator.config import ORPHAN_VMS
from mcm.runtime.metrics import MetricSet
from mcm.runtime.ratelimit import RateLimits
from mcm.testing import FakeCloudDriver
from tests.support.locks_scene import Scene


def test_a_keeps_cover_follows_the_lock_and_the_controller():
    scene, lease = Scene("locked", "spot"), LeaseSettings(namespace="default")
    scene.driver.set_lock("fake:///spot", Lock.UNSUPPORTED)
    scene.start(lease=lease).vm("new")
    records = [scene.record(name, keep=True) for name in ("locked", "spot", "new")]

    def covers():
        reader = KeepCover(scene.manual.connection)
        return [reader.of(each, scene.status, "default/mcm-safety") for each in records]

    assert covers() == [Cover.LOCKED, Cover.UNLOCKABLE, Cover.NOT_YET]
    scene.driver.fail_list_locks(PermissionDeniedError("grant it"))
    assert covers() == [Cover.UNKNOWN] * 3
    scene.start(lease=lease, controllers=(ORPHAN_VMS,))
    assert covers() == [Cover.NO_CONTROLLER] * 3


def test_a_report_does_not_wait_for_a_lock_listing_that_hangs():
    release = threading.Event()

    class Hanging(FakeCloudDriver):
        def list_locks(self, vms):
            release.wait()
            return super().list_locks(vms)

    scene = Scene("a", driver=Hanging()).start(settle=False)
    calls = CloudCalls(scene.clock, RateLimits(scene.clock, 20), MetricSet(), Timeouts())
    cluster = scene.manual.connection.finder.find().clusters[0].open(None)
    listing = BackgroundLockListing(calls, list_cloud(cluster.bindings, calls).scopes)

    locks, (problem,) = listing.result(0)
    assert (locks, "not listed within" in problem.message) == ({}, True)
    release.set()
    assert list(listing.result(60)[0].values()) == [Lock.NONE]
