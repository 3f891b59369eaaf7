"""Who may see the pages: anyone on this machine, or anyone with the password."""

import ipaddress
import secrets
from base64 import b64decode

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; media-src 'self' blob:; frame-ancestors 'none'; form-action 'self'; base-uri 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "private, no-cache",
}


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class Guard:
    """Middleware in front of everything."""

    def __init__(self, app: ASGIApp, password: str | None) -> None:
        self._app, self._password = app, password

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(HEADERS)
            await send(message)

        refusal = self._refusal(HTTPConnection(scope)) if scope["type"] != "lifespan" else None
        await (refusal or self._app)(scope, receive, send_with_headers)

    def _refusal(self, request: HTTPConnection) -> PlainTextResponse | None:
        if self._password is None:
            # A web site can point its own name at 127.0.0.1, and would then read the toads' positions by a browser.
            if not is_loopback(request.url.hostname or ""):
                return PlainTextResponse("Without a password the centre answers only as localhost or 127.0.0.1.", 403)
        elif not secrets.compare_digest(credentials(request)[1], self._password.encode()):
            challenge = {"WWW-Authenticate": 'Basic realm="Anuran centre", charset="UTF-8"'}
            return PlainTextResponse("Give your name and the centre's password.", 401, challenge)
        return None


def credentials(request: HTTPConnection) -> tuple[bytes, bytes]:
    """The user name and password that came with the request, or empty ones."""
    scheme, _, encoded = request.headers.get("Authorization", "").partition(" ")
    try:
        name, _, password = b64decode(encoded if scheme.lower() == "basic" else "").partition(b":")
    except ValueError:
        return b"", b""
    return name, password
