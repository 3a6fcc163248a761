"""What keeps other web sites, and bodies of any size, away from the server."""

import socket
from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MOST_BYTES, MOST_JSON_BYTES = 50_000_000, 1_000_000
UPLOADS = "/api/photos"
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


def is_loopback(host: str) -> bool:
    return host == "localhost" or (_is_address(host) and ip_address(host).is_loopback)


class Guard:
    """Host shows a site that points its own name at this machine, and Origin one that posts to it."""

    def __init__(self, app: ASGIApp, host: str) -> None:
        self.app, self.host = app, host.lower()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        headers, received = Headers(scope=scope), 0
        most = MOST_BYTES if scope["path"] == UPLOADS else MOST_JSON_BYTES
        too_large = HTTPException(
            413, f"That is over {most // 1_000_000} MB, which is the most that can be sent."
        )

        async def counted() -> Message:
            nonlocal received
            message = await receive()
            if (received := received + len(message.get("body", b""))) > most:
                raise too_large
            return message

        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(HEADERS)
            await send(message)

        refusal = too_large if int(headers.get("content-length", 0)) > most else None
        if refusal := self._foreign(headers) or refusal:
            return await JSONResponse({"detail": refusal.detail}, refusal.status_code)(scope, receive, send)
        return await self.app(scope, counted, with_headers)

    def _foreign(self, headers: Headers) -> HTTPException | None:
        host = headers.get("host", "").lower()
        if not self._is_ours(host):
            return HTTPException(
                403, "This server does not go by that name. Use the address that it printed."
            )
        if headers.get("origin", f"http://{host}").lower() not in (f"http://{host}", f"https://{host}"):
            return HTTPException(403, "Requests from other sites are refused.")
        return None

    def _is_ours(self, host: str) -> bool:
        try:
            name = urlsplit(f"//{host}").hostname or ""
        except ValueError:
            return False
        if is_loopback(name) or is_loopback(self.host):
            return is_loopback(name)
        return _is_address(name) or name in (self.host, socket.gethostname().lower())


def _is_address(host: str) -> bool:
    try:
        ip_address(host)
    except ValueError:
        return False
    return True
