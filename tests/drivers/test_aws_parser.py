"""The lean parser against botocore's, on the same replies."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from unittest import mock

import botocore.session
import pytest
from botocore.parsers import create_parser
from hypothesis import given, settings
from hypothesis import strategies as st

from mcm_aws.errors import UnreadableReplyError
from mcm_aws.parsing import replies, tree_reuse
from mcm_aws.parsing.instances import from_botocore, from_reservation
from tests.support.clouds.ec2 import Instance, gardener_tags
from tests.support.clouds.ec2_xml import STATE_CODES, ec2_reply, reservation

TEXT = st.text(
    st.characters(exclude_categories=["Cs", "Cc", "Cn"]) | st.sampled_from("<>&\"'\n\t "), max_size=12
)
TIMES = st.datetimes(datetime(2006, 1, 1), datetime(2100, 1, 1), timezones=st.just(UTC))  # noqa: DTZ001
INSTANCES = st.builds(
    Instance,
    id=st.integers(0, 16**17 - 1).map("i-{:017x}".format),
    tags=st.dictionaries(TEXT.filter(bool), TEXT | st.just('</tagSet><nextToken xmlns="a">'), max_size=4),
    private_ip=st.just("10.0.0.1"),
    state=st.sampled_from(list(STATE_CODES)),
    created=TIMES,
    started=st.none() | TIMES,
    spot=st.sampled_from(["", "one-time"]),
    windows=st.booleans(),
    operator=st.sampled_from(["", "eks.amazonaws.com"]),
)


@cache
def full_shape():
    return (
        botocore.session.Session().get_service_model("ec2").operation_model("DescribeInstances").output_shape
    )


def from_xml(body, reuse_trees=True):
    return replies.parse_page(
        body, "DescribeInstances", "reservationSet", from_reservation, reuse_trees=reuse_trees
    )


def stock(body):
    return from_botocore(
        create_parser("ec2").parse({"body": body, "headers": {}, "status_code": 200}, full_shape())
    )


def reply(instances, token="next"):
    tail = f"</reservationSet><nextToken>{token}</nextToken>".encode()
    return ec2_reply("DescribeInstances", b"<reservationSet>", *map(reservation, instances), tail).body


def fleet(count):
    tags = gardener_tags("shoot") | {"Name": "wörker"}
    return reply(Instance(id=f"i-{number:017x}", tags=tags, private_ip="10.0.0.1") for number in range(count))


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.lists(INSTANCES, max_size=7), st.sampled_from(["", "dG9rZW4+/="]))
def test_reads_what_botocore_reads(instances, token):
    body = reply(instances, token)
    parsed, next_token = from_xml(body)
    assert (parsed, next_token) == stock(body)
    assert [(each.id, each.tags) for each in parsed] == [(each.id, each.tags) for each in instances]
    assert next_token == token


@pytest.mark.parametrize(
    ("pattern", "replacement"),
    [
        (rb"(</\w+>)", rb"\1\n    "),
        (rb"<(item|\w+Set)>", rb"<\1>\n  "),
        (rb"</instancesSet></item><item><reservationId>.*?<instancesSet>", b""),
        (rb"<hypervisor>", b"<novelty><instanceId>i-1</instanceId><tagSet/></novelty><hypervisor>"),
        (rb"<key>Name</key>", b"<!-- note --><key><![CDATA[Na]]>&#109;e</key>"),
        (rb"<networkInterfaceSet>.*?</networkInterfaceSet>|<placement>.*?</placement>", b""),
        (rb"<operator>.*?</operator>|<value>1</value>", b""),
        (rb"\.000Z", b"+02:00"),
        (rb"<\?xml.*?\?>| xmlns=\".*?\"", b""),
        (rb"<(item|\w+Set|key|nextToken)(/?)>", rb'<\1 xmlns="http://ec2.amazonaws.com/doc/2016-11-15/"\2>'),
    ],
    ids=[
        "spaced",
        "indented",
        "one reservation",
        "new field",
        "cdata",
        "few fields",
        "no values",
        "zone",
        "bare",
        "nested namespaces",
    ],
)
def test_reads_other_forms_of_a_reply(pattern, replacement):
    body, changes = re.subn(pattern, replacement, fleet(25))
    assert changes
    assert from_xml(body) == stock(body)
    assert len(from_xml(body)[0]) == 25


@pytest.mark.parametrize(
    ("pattern", "replacement"),
    [
        (rb"nextToken", b"NextToken"),
        (rb"<nextToken>next", b"<nextToken><a/>next"),
        (rb"<nextToken>", b"<nextToken/><nextToken>"),
        (rb"<nextToken>", b"<reservationSet/><nextToken>"),
        (rb"<reservationSet>.*</reservationSet>", b""),
        (rb"<reservationSet>.*</reservationSet>", b"<reservationSet>error</reservationSet>"),
        (rb"<reservationSet>", b"<reservationSet><error/>"),
        (rb"instancesSet", b"instances"),
        (rb"<instancesSet>", b"<instancesSet><member/>"),
        (rb"<instanceId>.*?</instanceId>", b""),
        (rb"<instanceId>i-", b"<instanceId>x-"),
        (rb">running<", b">dozing<"),
        (rb"<tagSet>", b"<tagSet/><tagSet>"),
        (rb"<tagSet>", b"<tagSet><tag/>"),
        (rb"<key>Name</key>", b""),
        (rb"<managed>false", b"<managed>maybe"),
        (rb"\.000Z", b""),
        (rb"<launchTime>", b"<launchTime>soon"),
        ("ö".encode(), b"\xf6"),
        (rb"\?>", b'?><!DOCTYPE a [<!ENTITY b "c">]>'),
        (rb"</DescribeInstancesResponse>", b"</DescribeInstancesResponse><more/>"),
    ],
)
def test_fails_on_what_it_does_not_understand(pattern, replacement):
    body, changes = re.subn(pattern, replacement, fleet(8))
    assert changes
    with pytest.raises(UnreadableReplyError):
        from_xml(body)


def outcome(body):
    try:
        return from_xml(body)
    except UnreadableReplyError:
        return "unreadable"


def outcome_without_the_shortcut(body):
    with mock.patch.object(replies, "read_leading_items", lambda body, start, *_: ([], body[start:])):
        return outcome(body)


def test_items_with_the_same_markup_are_parsed_once():
    with mock.patch.object(tree_reuse, "fromstring", wraps=tree_reuse.fromstring) as parse:
        instances, _ = from_xml(fleet(25))

    assert parse.call_count == 1
    assert [each.id for each in instances] == [f"i-{number:017x}" for number in range(25)]


@pytest.mark.parametrize(
    "damage",
    [b"", b"x", b"<", b">", b"/", b"&", b"&amp;", b"]]>", b"\r", b"\x01", b"\xff", b"<a/>", b"<!-- <a> -->"],
)
def test_the_shortcut_agrees_with_the_parser_whatever_is_wrong_with_one_item(damage):
    body = fleet(4)
    start, end = (body.index(b"<item><reservationId>r-%017x" % number) for number in (1, 2))
    tags = range(body.index(b"<tagSet>", start), body.index(b"</tagSet>", start), 5)
    results = []
    for position in (*range(start, end, 37), *tags, *range(end - 8, end + 8)):
        damaged = body[:position] + damage + body[position + 1 :]
        results.append(outcome(damaged))
        assert results[-1] == outcome_without_the_shortcut(damaged), damaged[position - 40 : position + 40]
    assert "unreadable" in results


def test_the_shortcut_tells_apart_items_with_equally_many_tags():
    body = fleet(4).replace(
        b"<hypervisor>xen</hypervisor>", b"<instanceLifecycle>spot</instanceLifecycle>", 2
    )
    body = body.replace(b"<instanceLifecycle>spot</instanceLifecycle>", b"<hypervisor>spot</hypervisor>", 1)

    assert [each.spot for each in from_xml(body)[0]] == [False, True, False, False]


@pytest.mark.parametrize("character", [b"\x01", b"\x00", b"&#1;", b"&#x1B;", b"&#xD800;", "\uffff".encode()])
def test_a_forbidden_character_is_replaced_in_a_tag_and_an_error_elsewhere(character):
    in_tags = fleet(3).replace("wörker".encode(), b"a%b&#10;&#xE9;&lt;" % character, 2)

    assert [each.tags["Name"] for each in from_xml(in_tags)[0]] == [*["a\ufffd\né<"] * 2, "wörker"]
    assert outcome(fleet(3).replace(b"<nextToken>", b"<nextToken>" + character)) == "unreadable"
    assert outcome(fleet(3).replace(b"<vpcId>", b"<vpcId>" + character, 1)) == "unreadable"


def test_fails_wherever_a_reply_is_cut_off():
    body = fleet(3)
    for end in [*range(0, len(body), 23), *range(len(body) - 80, len(body))]:
        with pytest.raises(UnreadableReplyError):
            from_xml(body[:end])


def test_without_any_one_element_it_fails_or_agrees_with_botocore():
    body = fleet(1)
    agreed = 0
    for name in set(re.findall(rb"<(\w+)>", body)):
        damaged = re.sub(rb"<%s>.*?</%s>" % (name, name), b"", body, count=1)
        page = None
        with suppress(UnreadableReplyError):
            page = from_xml(damaged)
        if page:
            assert page == stock(damaged), name
            agreed += 1
    assert agreed > 50


def test_the_emulators_instances_are_as_large_as_real_ones():
    instance = Instance(id="i-0123456789abcdef0", tags=gardener_tags("shoot"), private_ip="10.0.0.1")

    assert 3000 <= len(reservation(instance)) <= 4000
