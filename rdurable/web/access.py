"""Who may make a request, and how large it may be. All of it is checked before any route runs."""

import hmac
import logging
import re
import time
from ipaddress import ip_address
from urllib.parse import quote, unquote, urlsplit

from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ..model.minted import hide
from ..model.missing import noting_missing
from .render import link, problem, route_path, wants_page

SESSION_SECONDS = 7 * 86_400
# These carry a secret of their own, or tell nothing.
_OPEN = re.compile(r"/(api/webhooks|approvals|static)/.*|/healthz|/readyz|/login")
_KEPT_ESCAPED = str.maketrans({"%": "%25", "/": "%2F", "\n": "%0A"})
_HEADERS = {
    "content-security-policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",  # under no-referrer a browser's own forms say `Origin: null`
    "cache-control": "no-store",
}


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def hide_in_log(record: logging.LogRecord) -> bool:
    """A filter for uvicorn's access log, whose formatter needs `args` to stay a tuple."""
    if isinstance(record.args, tuple):
        record.args = tuple(hide(arg) if isinstance(arg, str) else arg for arg in record.args)
    return True


class Access:
    """The server's secret, which users pass as `token`, and the browser sessions made from it.

    A session is its expiry, signed with the secret.
    """

    def __init__(self, secret: str | None, public_url: str | None) -> None:
        if secret is not None and not secret.strip():
            raise ValueError(
                "the token is empty. Use a long random one, such as `openssl rand -hex 16` prints."
            )
        self._secret = b"" if secret is None else secret.strip().encode()
        self._public_host = urlsplit(public_url).hostname if public_url else None
        self.has_secret = secret is not None
        # A browser shares a cookie among all the ports of a host, so each secret has a name of its own.
        self.cookie = f"rdurable_session_{hmac.digest(self._secret, b'cookie', 'sha256').hex()[:8]}"

    def is_secret(self, given: bytes) -> bool:
        return self.has_secret and hmac.compare_digest(given.strip(), self._secret)

    def session(self, expires: str) -> str:
        return f"{expires}.{hmac.digest(self._secret, f'session {expires}'.encode(), 'sha256').hex()}"

    def _signed_in(self, request: Request) -> bool:
        cookie = request.cookies.get(self.cookie, "")
        expires = cookie.partition(".")[0]
        return (
            hmac.compare_digest(cookie.encode(), self.session(expires).encode())
            and int(expires) > time.time()
        )

    def refusal(self, request: Request) -> Response | None:
        path, headers = route_path(request), request.headers
        scheme, _, given = headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and self.is_secret(given.encode("latin-1")):
            return None
        if request.method not in ("GET", "HEAD") and not _is_webhook(path) and _cross_site(request):
            return problem(request, 403, "this request came from another site's page, so it was refused.")
        if is_open(request):
            return None
        if not self.has_secret:
            # A page that rebinds its own name to this address is same-origin, but its Host tells.
            host = re.sub(r":\d+$", "", headers.get("host", "")).strip("[]").lower()
            if is_loopback(host) or host == self._public_host:
                return None
            message = (
                "without a token this server answers only to localhost. Give it a token. "
                "If your own app mounts it and checks callers, set public_url to this host."
            )
            return problem(request, 403, message)
        if self._signed_in(request):
            return None
        if wants_page(request) and request.method == "GET":
            wanted = f"{path[1:]}?{request.scope['query_string'].decode('latin-1')}".rstrip("?")
            return RedirectResponse(link(request, "login", next=wanted), 303)
        message = "sign in, or send the server's token as `Authorization: Bearer <token>`."
        return problem(request, 401, message, headers={"WWW-Authenticate": "Bearer"})


def is_open(request: Request) -> bool:
    return bool(_OPEN.fullmatch(route_path(request)))


def _is_webhook(path: str) -> bool:
    return path.startswith("/api/webhooks/")


def _cross_site(request: Request) -> bool:
    """Browsers send one of these two headers with every POST, and no page can change them."""
    if site := request.headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    origin = request.headers.get("origin")
    return origin is not None and origin.partition("://")[2] != request.headers.get("host")


def _segments_kept(scope: Scope) -> str:
    """The path with each escaped `/` still escaped, so that an id cannot be mistaken for part of a route."""
    raw = (scope.get("raw_path") or b"").decode("latin-1")
    if unquote(raw) != scope["path"]:  # an outer app has rewritten it
        raw = quote(scope["path"])
    return "/".join(unquote(segment).translate(_KEPT_ESCAPED) for segment in raw.split("/"))


class Guard:
    def __init__(self, app: ASGIApp, access: Access, max_body: int) -> None:
        self._app, self._access, self._max_body = app, access, max_body

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        scope = {**scope, "path": _segments_kept(scope)}
        path = route_path(Request(scope))
        if path.startswith("/api/") and not _is_webhook(path):
            MutableHeaders(scope=scope)["content-type"] = "application/json"  # `curl -d` calls it a form
        request, received = Request(scope), 0
        too_large = (
            f"the body is over {self._max_body:,} bytes (see the max_payload_bytes setting). "
            "Store the data elsewhere and pass a reference."
        )

        async def counted() -> Message:
            nonlocal received
            message = await receive()
            if (received := received + len(message.get("body", b""))) > self._max_body:
                raise HTTPException(413, too_large)
            return message

        async def hardened(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
                if missing:
                    MutableHeaders(scope=message)["missing-partitions"] = ", ".join(map(str, sorted(missing)))
                if path.startswith("/static/"):
                    MutableHeaders(scope=message)["cache-control"] = "no-cache"
            await send(message)

        refusal, length = self._access.refusal(request), request.headers.get("content-length", "")
        if not refusal and length.isdecimal() and float(length) > self._max_body:
            refusal = problem(request, 413, too_large)
        with noting_missing() as missing:
            await (refusal or self._app)(scope, counted, hardened)
