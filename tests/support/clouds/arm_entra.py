"""Microsoft Entra's client-credentials flow, for one tenant with one application."""

import base64
import json
import secrets
import time

from tests.support.clouds.server import Reply

TENANT = "00000000-0000-4000-8000-00000000000a"
CLIENT = "00000000-0000-4000-8000-00000000000b"
CLIENT_SECRET = "emulated~client.secret-value"
FEDERATED_TOKEN = "emulated.federated.token"


def json_reply(status, body, headers=None):
    return Reply(
        status, json.dumps(body), {"Content-Type": "application/json; charset=utf-8", **(headers or {})}
    )


def _error(status, error, number, text):
    description = f"AADSTS{number}: {text}\r\nTrace ID: 0\r\nCorrelation ID: 0"
    return json_reply(status, {"error": error, "error_description": description, "error_codes": [number]})


class Entra:
    def __init__(self):
        self.tokens = set()
        self.thumbprints = set()
        """The SHA-1 digests of the application's certificates. Signatures are not checked."""

    def handle(self, request, url):
        if request.path == "/msi/token":
            return self._managed_identity(request, url)
        tenant, _, path = request.path[1:].partition("/")
        if tenant.lower() != TENANT:
            return _error(400, "invalid_tenant", 90002, f"Tenant '{tenant}' not found.")
        if path == "v2.0/.well-known/openid-configuration":
            return json_reply(
                200,
                {
                    "issuer": f"{url}/{tenant}/v2.0",
                    "authorization_endpoint": f"{url}/{tenant}/oauth2/v2.0/authorize",
                    "token_endpoint": f"{url}/{tenant}/oauth2/v2.0/token",
                },
            )
        if (request.method, path) != ("POST", "oauth2/v2.0/token"):
            return Reply(404)
        form = request.form
        if form.get("grant_type") != "client_credentials":
            return _error(400, "unsupported_grant_type", 70003, "Unsupported grant type.")
        if form.get("client_id") != CLIENT:
            return _error(400, "unauthorized_client", 700016, f"No application '{form.get('client_id')}'.")
        if form.get("scope") != f"{url}/.default":
            return _error(400, "invalid_resource", 500011, "No such resource principal.")
        if "client_assertion" in form:
            if not self._trusts(form["client_assertion"]):
                return _error(401, "invalid_client", 700211, "No matching federated identity record.")
        elif form.get("client_secret") != CLIENT_SECRET:
            return _error(401, "invalid_client", 7000215, "Invalid client secret provided.")
        return json_reply(200, {"token_type": "Bearer", "expires_in": 3599, "access_token": self._issue()})

    def _managed_identity(self, request, url):
        """The flavour that IDENTITY_ENDPOINT selects, which needs no metadata address."""
        if (request.query.get("client_id"), request.query.get("resource")) != (CLIENT, url):
            return json_reply(400, {"statusCode": 400, "message": "No such managed identity."})
        expiry = str(int(time.time()) + 86400)
        return json_reply(200, {"token_type": "Bearer", "expires_on": expiry, "access_token": self._issue()})

    def _issue(self):
        token = secrets.token_urlsafe(48)
        self.tokens.add(token)
        return token

    def _trusts(self, assertion):
        try:
            header = json.loads(base64.urlsafe_b64decode(assertion.partition(".")[0] + "=="))
            return base64.urlsafe_b64decode(header["x5t"] + "==") in self.thumbprints
        except (ValueError, KeyError):
            return assertion == FEDERATED_TOKEN
