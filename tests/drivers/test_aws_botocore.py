"""What the driver assumes of botocore beyond its documented interfaces. A failure names what to adapt."""

import copy

import botocore.session
import pytest
from botocore import xform_name
from botocore.awsrequest import AWSRequest
from botocore.handlers import BUILTIN_HANDLERS
from botocore.hooks import HierarchicalEmitter
from botocore.httpsession import URLLib3Session

from mcm_aws import sdk
from mcm_aws.identities import Keys
from tests.support.clouds.ec2 import REGION
from tests.support.clouds.server import Reply


@pytest.fixture
def client(ec2):
    session = sdk.Session(REGION)
    yield session.client("ec2", Keys(ec2.key.id, ec2.key.secret))
    session.close()


def describe(shape):
    if shape is None:
        return None
    members = {name: describe(member) for name, member in getattr(shape, "members", {}).items()}
    return shape.type_name, shape.serialization, members, describe(getattr(shape, "member", None))


def test_the_trimmed_model_describes_our_operations_as_the_full_one_does(client):
    trimmed, full = client.meta.service_model, botocore.session.Session().get_service_model("ec2")
    assert set(trimmed.operation_names) == set(sdk.EC2_OPERATIONS), "botocore's files moved; see _FileLoader"
    for name in sdk.EC2_OPERATIONS:
        assert hasattr(client, xform_name(name)), "botocore names its methods differently; see connection.py"
        for side in ("input_shape", "output_shape"):
            ours, theirs = (describe(getattr(each.operation_model(name), side)) for each in (trimmed, full))
            assert ours == theirs, f"the {side} of {name} differs; see _trim_ec2_model"


def test_a_copy_of_the_event_handlers_is_complete_and_independent():
    original, calls = HierarchicalEmitter(), []
    original.register("event", lambda **_: calls.append("shared"))
    copied = copy.copy(original)
    copied.register("event", lambda **_: calls.append("own"))

    copied.emit("event")
    original.emit("event")

    assert calls == ["shared", "own", "shared"], "sessions cannot share handlers any more; see sdk.py"


def test_the_builtin_handlers_are_listed_by_event():
    assert all(isinstance(event, str) and callable(handler) for event, handler, *_ in BUILTIN_HANDLERS), (
        "BUILTIN_HANDLERS has changed; see _build_handlers"
    )


@pytest.mark.parametrize(
    "service", ["ec2", "elastic-load-balancing-v2", "pricing", "signin", "sso", "sso-oidc", "sts"]
)
def test_the_services_in_use_have_all_their_builtin_handlers(service):
    stock = HierarchicalEmitter()
    botocore.session.Session(event_hooks=stock)
    parts = (
        (*event.split("."), "*", "Any") for event, *_ in BUILTIN_HANDLERS if not event.startswith("docs.")
    )

    for event in {f"{kind}.{service}.{operation}" for kind, _, operation, *_ in parts}:
        ours, theirs = (each._handlers.prefix_search(event) for each in (sdk._HANDLERS, stock))
        # moto adds a handler to botocore's list when another test imports it.
        ours, theirs = (
            [each for each in handlers if not type(each).__module__.startswith("moto.")]
            for handlers in (ours, theirs)
        )
        assert [each for each in ours if each is not sdk._replace_proxy_error] == theirs, event


def test_a_before_parse_handler_can_replace_the_body_and_add_to_the_result(client):
    def handler(response_dict, customized_response_dict, **_):
        customized_response_dict["Body"] = response_dict["body"]
        response_dict["body"] = b"<Response/>"

    client.meta.events.register("before-parse", handler)
    reply = client.describe_instances()

    assert b"reservationSet" in reply.get("Body", b""), "before-parse has changed; see connection.py"
    assert "Reservations" not in reply, "before-parse has changed; see connection.py"


def test_botocores_http_session_leaves_a_streamed_reply_unread(ec2):
    ec2.fail(Reply(200, "unread"))
    request = AWSRequest("POST", ec2.url).prepare()
    request.stream_output = True
    pool = URLLib3Session(verify=True, proxies={}, timeout=(5, 30))

    assert pool.send(request).raw.read1(10) == b"unread", "stream_output has changed; see transport.py"
    pool.close()
