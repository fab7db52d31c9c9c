import tempfile

import pytest
import trustme

from mcm.kube.api import ApiError, Named
from mcm.kube.resources import NODES
from tests.support.clouds.server import Reply
from tests.support.kubeconfigs import Target, connect_by_secret, encoded

TOKEN = "token-that-must-not-show"


@pytest.fixture
def target():
    with Target() as server:
        yield server


def refusal(text, key="value"):
    with pytest.raises(ApiError) as raised:
        connect_by_secret(text, key)[0].ping()
    assert TOKEN not in str(raised.value)
    return str(raised.value)


@pytest.mark.parametrize("key", ["value", "kubeconfig"])
def test_an_inline_token_is_sent(target, key):
    connect_by_secret(target.kubeconfig({"token": TOKEN}), key)[0].ping()

    assert [each.headers["Authorization"] for each in target.requests] == [f"Bearer {TOKEN}"]


def test_an_inline_certificate_is_presented_without_a_writable_folder(monkeypatch, tmp_path):
    with Target(wants_certificate=True) as target:
        admin = target.ca.issue_cert("admin")
        user = {
            "client-certificate-data": encoded(admin.cert_chain_pems[0]),
            "client-key-data": encoded(admin.private_key_pem),
        }
        assert "no answer" in refusal(target.kubeconfig({"token": TOKEN}))
        monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))

        connect_by_secret(target.kubeconfig(user))[0].ping()

        assert len(target.requests) == 1


@pytest.mark.parametrize(
    "field",
    ["exec", "auth-provider", "as", "tokenFile", "client-certificate", "client-key", "certificate-authority"],
)
def test_a_command_or_a_file_is_refused_even_beside_a_token(target, tmp_path, field):
    path = tmp_path / "named"
    command = {"command": "touch", "args": [str(path)]}
    named = {field: {"exec": command, "auth-provider": {"name": "oidc"}}.get(field, str(path))}
    in_cluster = field == "certificate-authority"

    message = refusal(
        target.kubeconfig({"token": TOKEN} | ({} if in_cluster else named), named if in_cluster else {})
    )

    assert message.startswith(
        f"Secret default/prod-kubeconfig: the kubeconfig uses {field}, which is refused"
    )
    assert (path.exists(), target.requests) == (False, [])


@pytest.mark.parametrize(
    "text", ["{", "[]", f"token: {TOKEN}", "a: 1\n---\nb: 2", b"\xff\xfe", "contexts: 3"]
)
def test_what_is_no_kubeconfig_is_named_and_not_quoted(text):
    assert "Secret default/prod-kubeconfig: does not hold a valid kubeconfig" in refusal(text)


def test_a_token_is_not_sent_in_the_clear_or_to_an_unproven_server(target):
    plain = {"server": target.url.replace("https", "http")}
    assert "valid kubeconfig for https" in refusal(target.kubeconfig({"token": TOKEN}, plain))
    for wrong in (
        {"certificate-authority-data": encoded(trustme.CA().cert_pem)},
        {"tls-server-name": "other"},
    ):
        assert "certificate" in refusal(target.kubeconfig({"token": TOKEN}, wrong))
    assert target.requests == []


def test_a_secret_without_the_key_says_which_it_needs(target):
    assert "has no key `value` or `kubeconfig`" in refusal(target.kubeconfig({"token": TOKEN}), "config")


def test_a_rotated_secret_is_used_after_a_minute_or_at_once_when_rejected(target):
    client, control, clock = connect_by_secret(target.kubeconfig({"token": "first"}))
    client.ping()
    control.add_secret("prod-kubeconfig", {"value": target.kubeconfig({"token": "second"})})
    clock.advance(61)
    target.fail(Reply(200, '{"metadata": {"name": "node"}}'))
    client.get(NODES, Named, "node")
    control.add_secret("prod-kubeconfig", {"value": target.kubeconfig({"token": "third"})})
    target.fail(Reply(401))
    client.ping()

    sent = [each.headers["Authorization"].split()[1] for each in target.requests]
    assert sent == ["first", "second", "second", "third"]
