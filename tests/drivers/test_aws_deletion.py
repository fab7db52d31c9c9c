"""Which of an instance's volumes and interfaces go with it."""

from datetime import timedelta

import pytest

from mcm.driver import KEEP_TAG, PermissionDeniedError, RefusedError, UnavailableError
from tests.support.clouds.ec2 import action
from tests.support.clouds.ec2_drivers import TAGS, gardener_driver
from tests.support.clouds.ec2_xml import ec2_error


@pytest.fixture
def driver(ec2):
    return gardener_driver(ec2.secret)


@pytest.fixture
def orphan(ec2):
    return ec2.add_instance("orphan", TAGS)


def attach(ec2, instance, tags, device, **fields):
    return ec2.add_volume(tags, instance=instance.id, device=device, delete_on_termination=True, **fields)


@pytest.mark.parametrize(
    ("tags", "days_later"),
    [
        ({KEEP_TAG: ""}, 0),
        ({"CSIVolumeName": "pvc-1"}, 0),
        ({"kubernetes.io/created-for/pv/name": "pvc-1"}, 0),
        ({"kubernetes.io/cluster/shoot": "shared"}, 0),
        ({}, -30),
        ({}, -1 / 24 / 60),
        ({}, 1),
    ],
)
def test_a_volume_that_is_kept_or_not_its_own_outlives_an_orphan(ec2, driver, orphan, tags, days_later):
    data = attach(ec2, orphan, TAGS | tags, "/dev/sdf", created=orphan.created + timedelta(days=days_later))
    scratch = attach(ec2, orphan, TAGS, "/dev/sdg")

    driver.delete_vm(*driver.list_vms())

    assert (ec2.terminated, ec2.get(data.id).instance) == ([orphan.id], "")
    assert [ec2.get(each) for each in (scratch.id, orphan.root_volume_id, orphan.nic_id)] == [None] * 3


def test_an_orphan_that_a_spot_request_would_replace_stays_until_that_is_cancelled(ec2, driver):
    orphan = ec2.add_instance("orphan", TAGS, spot="persistent")
    with pytest.raises(RefusedError, match="persistent Spot request sir-"):
        driver.delete_vm(*driver.list_vms())
    ec2.update(orphan.id, spot="cancelled")
    driver.delete_vm(*driver.list_vms())
    assert ec2.terminated == [orphan.id]


def test_a_kept_root_volume_and_a_kept_interface_outlive_an_orphan(ec2, driver, orphan):
    [vm] = driver.list_vms()
    for part in (orphan.root_volume_id, orphan.nic_id):
        ec2.update(part, tags={KEEP_TAG.upper(): "yes"})
    driver.delete_vm(vm)
    assert ec2.terminated == [orphan.id] and ec2.get(orphan.root_volume_id) and ec2.get(orphan.nic_id)


@pytest.mark.parametrize(
    ("call", "reply", "error"),
    [
        ("DescribeVolumes", ec2_error(403, "UnauthorizedOperation"), PermissionDeniedError),
        ("DescribeVolumes", ec2_error(400, "InvalidVolume.NotFound"), UnavailableError),
        ("ModifyInstanceAttribute", ec2_error(500, "InternalError"), UnavailableError),
    ],
)
def test_an_orphan_stays_while_a_volume_cannot_be_read_or_spared(ec2, driver, orphan, call, reply, error):
    data = attach(ec2, orphan, {KEEP_TAG: ""}, "/dev/sdf")
    ec2.fail(reply, when=action(call))
    with pytest.raises(error):
        driver.delete_vm(*driver.list_vms())
    assert ec2.terminated == []

    driver.delete_vm(*driver.list_vms())
    assert ec2.terminated == [orphan.id] and ec2.get(data.id)
