"""Builds the SDK's session for a login whose certificates are in memory. It imports the SDK."""

import ssl
import tempfile
from typing import Any

import requests
from keystoneauth1 import session
from keystoneauth1.plugin import BaseAuthPlugin

from mcm.driver import ConfigurationError
from mcm_openstack.connection import TIMEOUT

_CONNECTIONS = 32


class _Adapter(requests.adapters.HTTPAdapter):
    def __init__(self, context: ssl.SSLContext | None) -> None:
        self._context = context
        super().__init__(pool_maxsize=_CONNECTIONS)

    def init_poolmanager(self, *arguments: Any, **options: Any) -> None:
        super().init_poolmanager(*arguments, **options, ssl_context=self._context)

    def proxy_manager_for(self, proxy: str, **options: Any) -> Any:
        return super().proxy_manager_for(proxy, **options, ssl_context=self._context)


def open_session(login: BaseAuthPlugin, ca: str, client_pem: str, verify: bool) -> session.Session:
    http = requests.Session()
    adapter = _Adapter(_build_context(ca, client_pem, verify) if ca or client_pem else None)
    for scheme in ("http://", "https://"):
        http.mount(scheme, adapter)
    # A redirect would carry the password to an endpoint that the operator has not listed.
    return session.Session(auth=login, session=http, verify=verify, timeout=TIMEOUT, redirect=False)


def _build_context(ca: str, client_pem: str, verify: bool) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cadata=ca or None)
        context.check_hostname = verify
        if client_pem:
            with tempfile.NamedTemporaryFile("w") as file:  # ssl reads a key only from a file
                file.write(client_pem)
                file.flush()
                context.load_cert_chain(file.name, password="")
    except (ssl.SSLError, ValueError, TypeError):
        raise ConfigurationError(
            "the Secret's CA or client certificate is not valid PEM; store it again"
        ) from None
    return context
