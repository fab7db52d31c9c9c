import pytest

from tests.support.clouds.ec2 import EC2


@pytest.fixture
def ec2(monkeypatch):
    """An empty AWS emulator, to which the AWS driver's calls go."""
    with EC2() as ec2:
        monkeypatch.setenv("AWS_ENDPOINT_URL", ec2.url)
        monkeypatch.setattr("mcm_aws.stopping.sleep", lambda seconds: None)
        yield ec2


@pytest.fixture
def aws_waits(monkeypatch):
    """The AWS driver's backoff delays, which are recorded and not slept."""
    waits = []
    monkeypatch.setattr("mcm_aws.errors.sleep", waits.append)
    return waits
