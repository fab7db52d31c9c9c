"""How to sign in, as plain data, and the SDK credential that it becomes on first use."""

from __future__ import annotations

import os
import re
import stat
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import TYPE_CHECKING, Any

from mcm.driver import ConfigurationError, ThrottledError, UnavailableError

if TYPE_CHECKING:
    from azure.core.credentials import TokenCredential
    from azure.core.pipeline.transport import RequestsTransport


class Method(Enum):
    CLIENT_SECRET = auto()
    CERTIFICATE = auto()
    TOKEN = auto()
    TOKEN_FILE = auto()
    MANAGED_IDENTITY = auto()
    AMBIENT = auto()


@dataclass(frozen=True, slots=True)
class Login:
    method: Method
    tenant: str = ""
    client: str = ""
    secret: bytes = field(default=b"", repr=False)
    token_file: str = ""

    def credential(self, authority: str, transport: RequestsTransport) -> TokenCredential:
        from azure import identity

        # One immediate retry for a dropped connection. By default the SDK would wait for any Retry-After.
        calls: dict[str, Any] = {
            "transport": transport,
            "retry_total": 1,
            "retry_status": 0,
            "raw_response_hook": _report_outage,
        }
        entra: dict[str, Any] = calls | {"authority": authority, "disable_instance_discovery": True}
        match self.method:
            case Method.CLIENT_SECRET:
                return identity.ClientSecretCredential(
                    self.tenant, self.client, self.secret.decode(), **entra
                )
            case Method.CERTIFICATE:
                try:
                    return identity.CertificateCredential(
                        self.tenant, self.client, certificate_data=self.secret, **entra
                    )
                except (ValueError, TypeError):
                    raise ConfigurationError(
                        "the Secret's key clientSecret is not a certificate with its unencrypted RSA key; "
                        "store one as PEM or PKCS#12"
                    ) from None
            case Method.TOKEN:
                return identity.ClientAssertionCredential(
                    self.tenant, self.client, self.secret.decode, **entra
                )
            case Method.TOKEN_FILE:
                return identity.ClientAssertionCredential(
                    self.tenant, self.client, self._read_token_file, **entra
                )
            case Method.MANAGED_IDENTITY:
                return identity.ManagedIdentityCredential(client_id=self.client, **calls)
            case Method.AMBIENT:
                return identity.DefaultAzureCredential(**entra)

    def _read_token_file(self) -> str:
        """Read the token. A Secret may name any path, so this never blocks and accepts only a token."""
        try:
            with open(
                self.token_file, "rb", opener=lambda path, how: os.open(path, how | os.O_NONBLOCK)
            ) as file:
                token = file.read(1 << 16).strip() if stat.S_ISREG(os.fstat(file.fileno()).st_mode) else b""
        except (OSError, ValueError):
            token = b""
        if not re.fullmatch(rb"[\w.=-]{1,32768}", token):
            raise ConfigurationError(
                "the workload identity token file is unreadable or holds no token; mount the token where "
                "workloadIdentityTokenFile (for Cluster API, AZURE_FEDERATED_TOKEN_FILE) points"
            )
        return token.decode()


def _report_outage(response: Any) -> None:
    """Raise for an outage of Entra. The SDK drops the status, and would report rejected credentials."""
    status = response.http_response.status_code
    if status == 429:
        raise ThrottledError("cannot sign in: Microsoft Entra is throttling sign-ins; mcm will try again")
    if status >= 500:
        raise UnavailableError(f"cannot sign in: Microsoft Entra answered HTTP {status}; mcm will try again")
