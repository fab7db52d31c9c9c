"""Who may call the GCE emulator: a service account's self-signed JWTs, and Google's token exchange."""

import secrets
from datetime import UTC, datetime, timedelta
from functools import cache

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from google.auth import jwt

from tests.support.clouds.gce_wire import reply

AUDIENCE = "//iam.googleapis.com/projects/4242/locations/global/workloadIdentityPools/pool/providers/oidc"
_SCOPES = {"https://www.googleapis.com/auth/cloud-platform", "https://www.googleapis.com/auth/compute"}


@cache
def _key(valid):
    """One key that the emulators of this process know, and one that they do not."""
    return rsa.generate_private_key(public_exponent=65537, key_size=2048)


class Accounts:
    def __init__(self, project):
        self.project = project
        self.email = f"mcm@{project}.iam.gserviceaccount.com"
        self.subject_token = secrets.token_urlsafe()
        """What a workload identity's token file must hold."""
        self.may_impersonate = True
        self.issued = {}
        """Access tokens, and whom each stands for. Clear it to make them expire."""

    def service_account(self, *, valid=True):
        """A key file's content."""
        pem = _key(valid).private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        return {
            "type": "service_account",
            "project_id": self.project,
            "private_key_id": "5f0c1d7e9a3b4c6d8e2f1a0b9c8d7e6f5a4b3c2d",
            "private_key": pem.decode(),
            "client_email": self.email,
            "client_id": "104242424242424242424",
            "auth_uri": "https://accounts.google.com/o/oauth2/auth",
            "token_uri": "https://oauth2.googleapis.com/token",
            "universe_domain": "googleapis.com",
        }

    def external_account(self, token_file, *, impersonate=False):
        """A workload identity's credential configuration. To impersonate, the emulator needs `tls`."""
        info = {
            "type": "external_account",
            "audience": AUDIENCE,
            "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
            "token_url": "https://sts.googleapis.com/v1/token",
            "credential_source": {"file": str(token_file), "format": {"type": "text"}},
            "universe_domain": "googleapis.com",
        }
        if impersonate:
            info["service_account_impersonation_url"] = (
                f"https://iamcredentials.googleapis.com{self._impersonation_path}"
            )
        return info

    def caller(self, request):
        """Whom a request's token stands for; None if it is not valid."""
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if token in self.issued:
            return self.issued[token]
        public = _key(True).public_key()
        pem = public.public_bytes(serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo)
        try:
            claims = jwt.decode(token, pem, clock_skew_in_seconds=60)
        except ValueError:
            return None
        for_compute = claims.get("aud") == "https://compute.googleapis.com/"
        in_scope = for_compute or _SCOPES & set(claims.get("scope", "").split())
        return self.email if in_scope and claims.get("iss") == self.email else None

    def handle(self, request):
        """The reply of the token services; None for a request to anything else."""
        if (request.method, request.path) == ("POST", "/v1/token"):
            if request.form.get("audience") != AUDIENCE:
                return reply({"error": "invalid_target", "error_description": "No such pool."}, 400)
            if request.form.get("subject_token", "").strip() != self.subject_token:
                return reply({"error": "invalid_grant", "error_description": "Bad ID token."}, 400)
            token = self._issue("federated")
            return reply({"access_token": token, "token_type": "Bearer", "expires_in": 3600})
        if (request.method, request.path) == ("POST", self._impersonation_path):
            if self.caller(request) != "federated" or not self.may_impersonate:
                message = "Permission 'iam.serviceAccounts.getAccessToken' denied"
                return reply({"error": {"code": 403, "message": message, "status": "PERMISSION_DENIED"}}, 403)
            expiry = f"{datetime.now(UTC) + timedelta(hours=1):%Y-%m-%dT%H:%M:%SZ}"
            return reply({"accessToken": self._issue(self.email), "expireTime": expiry})
        return None

    @property
    def _impersonation_path(self):
        return f"/v1/projects/-/serviceAccounts/{self.email}:generateAccessToken"

    def _issue(self, principal):
        token = f"ya29.{secrets.token_urlsafe()}"
        self.issued[token] = principal
        return token
