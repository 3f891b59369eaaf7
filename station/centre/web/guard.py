"""Who may see the pages: anyone on this machine, or anyone with the password."""

import ipaddress
import secrets
from base64 import b64decode
from collections.abc import Awaitable, Callable

from fastapi import Request, Response
from fastapi.responses import PlainTextResponse

Next = Callable[[Request], Awaitable[Response]]

HEADERS = {
    "Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'; form-action 'self'; base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "private, no-cache",
}


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def guard(password: str | None) -> Callable[[Request, Next], Awaitable[Response]]:
    async def check(request: Request, answer: Next) -> Response:
        if password is not None and not secrets.compare_digest(_offered(request), password.encode()):
            challenge = {"WWW-Authenticate": 'Basic realm="Anuran centre", charset="UTF-8"'}
            return PlainTextResponse("Give the centre's password, with any user name.", 401, challenge)
        # A web site can point its own name at 127.0.0.1, and would then read the toads' positions through a browser.
        if password is None and not is_loopback(request.url.hostname or ""):
            return PlainTextResponse("Without a password the centre answers only as localhost or 127.0.0.1.", 403)
        response = await answer(request)
        response.headers.update(HEADERS)
        return response

    return check


def _offered(request: Request) -> bytes:
    scheme, _, encoded = request.headers.get("Authorization", "").partition(" ")
    try:
        return b64decode(encoded).partition(b":")[2] if scheme.lower() == "basic" else b""
    except ValueError:
        return b""
