"""Connection pools to an API server, direct or through an HTTP or SOCKS5 proxy.

The `kubernetes` package chooses the proxy. Its own pools would not send the password in a proxy's URL.
"""

from typing import Any
from urllib.parse import unquote, urlsplit
from urllib.request import getproxies

import urllib3

from mcm.kube.api import Unreachable


def open_pool(server: str, proxy_url: str = "", **options: Any) -> urllib3.PoolManager:
    """Use a kubeconfig's `proxy_url` if there is one, and otherwise HTTPS_PROXY and NO_PROXY."""
    proxy = proxy_url or _proxy_from_environment(server)
    if not proxy:
        return urllib3.PoolManager(**options)
    try:
        return _proxied_pool(proxy if "://" in proxy else f"http://{proxy}", options)
    except ValueError:  # its text could quote the proxy's password
        source = "the kubeconfig's proxy-url" if proxy_url else "the proxy in the environment"
        raise Unreachable(
            f"API server {server}", f"{source} is not an http://, https:// or socks5:// URL; correct it"
        ) from None


def _proxy_from_environment(server: str) -> str:
    if not getproxies().keys() - {"no"}:  # spares a pod the import
        return ""
    from kubernetes.client import Configuration, rest

    settings = Configuration(host=server)
    return "" if rest.should_bypass_proxies(server, settings.no_proxy or "") else settings.proxy or ""


def _proxied_pool(proxy: str, options: dict[str, Any]) -> urllib3.PoolManager:
    url = urlsplit(proxy)
    address = url.netloc.rpartition("@")[2]
    user, password = unquote(url.username or ""), unquote(url.password or "")
    if not url.hostname:
        raise ValueError("no host")
    if url.scheme in ("socks5", "socks5h"):
        from urllib3.contrib.socks import SOCKSProxyManager

        # As in kubectl, the proxy resolves the server's name, which may exist only behind it.
        return SOCKSProxyManager(f"socks5h://{address}", user or None, password or None, **options)
    headers = urllib3.make_headers(proxy_basic_auth=f"{user}:{password}") if user else None
    return urllib3.ProxyManager(f"{url.scheme}://{address}", proxy_headers=headers, **options)
