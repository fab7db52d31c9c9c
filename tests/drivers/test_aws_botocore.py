"""What the driver assumes of botocore beyond its documented interfaces. A failure names what to adapt."""

import botocore.session
import pytest
from botocore import xform_name
from botocore.awsrequest import AWSRequest
from botocore.httpsession import URLLib3Session

from mcm_aws.identities import Keys
from mcm_aws.sdk import Settings
from tests.support.clouds.server import Reply


class NotSent(Exception):
    pass


@pytest.fixture(scope="module")
def loader():
    return botocore.session.Session().get_component("data_loader")


def stock_request(loader, service, action, arguments, region):
    """What a stock client would send. It is stopped before it opens a connection."""

    def intercept(request, **_):
        raise NotSent(request)

    session = botocore.session.Session()
    session.register_component("data_loader", loader)
    session.register("before-send", intercept)
    client = session.create_client(service, region, aws_access_key_id="id", aws_secret_access_key="secret")
    with pytest.raises(NotSent) as raised:
        getattr(client, xform_name(action))(**arguments)
    return raised.value.args[0]


def describe(request):
    signed_for = request.headers["Authorization"].split(b",")[0].split(b"/")[2:]
    return request.method, request.url, request.body or "", request.headers.get("X-Amz-Target"), signed_for


@pytest.mark.parametrize(
    ("service", "action", "arguments"),
    [
        ("ec2", "DescribeInstances", {"Filters": [{"Name": "tag:a b", "Values": ["*"]}], "MaxResults": 5}),
        ("elb", "DescribeTags", {"LoadBalancerNames": ["a"]}),
        ("elbv2", "DescribeLoadBalancers", {"Marker": "a"}),
        ("sts", "GetCallerIdentity", {}),
        ("pricing", "GetProducts", {"ServiceCode": "AmazonEC2"}),
        ("eks", "ListClusters", {"include": ["all"]}),
        ("organizations", "ListAccounts", {}),
    ],
)
@pytest.mark.parametrize(
    ("region", "environment"),
    [
        ("eu-west-1", {}),
        ("cn-north-1", {}),
        ("us-gov-west-1", {"AWS_USE_FIPS_ENDPOINT": "true"}),
        ("us-east-2", {"AWS_USE_DUALSTACK_ENDPOINT": "true"}),
        ("us-east-1", {"AWS_ENDPOINT_URL_ELASTIC_LOAD_BALANCING_V2": "http://127.0.0.1:9/elb"}),
    ],
)
def test_a_request_is_the_one_that_a_stock_client_makes(
    loader, monkeypatch, service, action, arguments, region, environment
):
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    for name, value in environment.items():
        monkeypatch.setenv(name, value)

    ours = Settings("").build_request(service, action, arguments, region, Keys("id", "secret"))

    theirs = stock_request(loader, service, action, arguments, region)
    ours.headers = {name: value.encode() for name, value in ours.headers.items()}
    assert describe(ours) == describe(theirs), "botocore builds requests differently; see sdk.py"


def test_botocores_http_session_leaves_a_streamed_reply_unread(ec2):
    ec2.fail(Reply(200, "unread"))
    request = AWSRequest("POST", ec2.url).prepare()
    request.stream_output = True
    pool = URLLib3Session(verify=True, proxies={}, timeout=(5, 30))

    assert pool.send(request).raw.read1(10) == b"unread", "stream_output has changed; see transport.py"
    pool.close()
