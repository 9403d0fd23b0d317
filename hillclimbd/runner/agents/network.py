"""The HTTP client that a direct model's SDK is given."""

import functools
import ssl
import urllib.request
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from hillclimbd.model.routes import Route
from hillclimbd.runner.agents.base import Variables

if TYPE_CHECKING:
    import httpx2


def http_client(route: Route, environment: Variables) -> "httpx2.AsyncClient":
    """The proxy and the certificates are the submitter's, which the SDK cannot see by itself.

    Each call gets a new connection, because some servers close theirs without saying so.
    """
    import httpx2

    url = urlsplit(route.base_url or "")
    proxies = {
        name.lower().removesuffix("_proxy"): value
        for name, value in sorted(environment.items())
        if name.lower().endswith("_proxy")
    }
    bypassed = urllib.request.proxy_bypass_environment(url.netloc, proxies)  # type: ignore[attr-defined]
    proxy = None if bypassed else proxies.get(url.scheme) or proxies.get("all")
    trusted = _trust(environment.get("SSL_CERT_FILE"), environment.get("SSL_CERT_DIR"))
    return httpx2.AsyncClient(proxy=proxy or None, verify=trusted, trust_env=False, timeout=None)


@functools.cache
def _trust(file: str | None, folder: str | None) -> ssl.SSLContext:
    return ssl.create_default_context(cafile=file or None, capath=folder or None)
