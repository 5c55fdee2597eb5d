"""The HTTP server of the review pages.

It listens on loopback, and serves only same-origin requests whose path starts with a secret token.
"""

import asyncio
import secrets
import socket
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from contract_eval.errors import InputError
from contract_eval.review.listener import HOST

_STATIC_DIRECTORY = Path(__file__).with_name("page")
_CONTENT_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_MAX_REQUEST_BYTES = 1 << 25  # a request lists the decisions that its page has visited
_SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
}


class PageRoutes(Protocol):
    """The handlers of one review page."""

    def build_application(self) -> web.Application:
        """Return the application that serves the page and its API."""


def create_application(page_filename: str) -> web.Application:
    """Return an application that serves `page_filename` at its root, and the static assets."""

    async def handle_static_file(request: web.Request) -> web.Response:
        path = _STATIC_DIRECTORY / (request.match_info["filename"] or page_filename)
        if not path.is_file():
            raise web.HTTPNotFound
        return web.Response(text=path.read_text("utf-8"), content_type=_CONTENT_TYPES[path.suffix])

    application = web.Application()
    application.router.add_get(r"/{filename:(\w+\.(?:js|css))?}", handle_static_file)
    return application


def build_json_response(content: object) -> web.Response:
    """Return a response whose body is `content` as JSON."""
    return web.Response(body=msgspec.json.encode(content), content_type="application/json")


async def serve_application(
    application: web.Application,
    listener: socket.socket,
    token: str,
    on_ready: Callable[[str], object],
) -> None:
    """Serve `application` until cancelled.

    Args:
        application: The page and its API.
        listener: A listening socket from `create_listener`.
        token: The secret with which each path must start.
        on_ready: Called with the page's URL once the server is listening.
    """
    port = listener.getsockname()[1]
    root_application = web.Application(
        middlewares=[_create_access_middleware(token, port)], client_max_size=_MAX_REQUEST_BYTES
    )
    root_application.add_subapp(f"/{token}", application)
    runner = web.AppRunner(root_application, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        await web.SockSite(runner, listener).start()
        on_ready(f"http://{HOST}:{port}/{token}/")
        await asyncio.Event().wait()
    finally:
        await runner.cleanup()


def _create_access_middleware(token: str, port: int) -> Middleware:
    """Return middleware that authorizes requests, maps input errors to 400, and adds headers."""

    @web.middleware
    async def check_access(request: web.Request, handler: Handler) -> web.StreamResponse:
        if not _is_authorized(request, token, port):
            raise web.HTTPForbidden(
                text="Open the address that `review` printed.", headers=_SECURITY_HEADERS
            )
        try:
            response = await handler(request)
        except (InputError, msgspec.DecodeError, KeyError, ValueError) as error:
            response = web.Response(status=400, text=str(error))
        for name, value in _SECURITY_HEADERS.items():
            response.headers.setdefault(name, value)
        return response

    return check_access


def _is_authorized(request: web.Request, token: str, port: int) -> bool:
    """Return whether `request` has the token, a loopback `Host` and no foreign `Origin`."""
    first_segments = request.raw_path.split("/")[1:2]  # empty if the path has no slash
    # `compare_digest` accepts only ASCII strings.
    has_token = secrets.compare_digest(ascii(first_segments), ascii([token]))
    host = request.headers.get("Host")
    is_loopback_host = host in (f"{HOST}:{port}", f"localhost:{port}")
    expected_origin = f"http://{host}"
    is_same_origin = request.headers.get("Origin", expected_origin) == expected_origin
    return has_token and is_loopback_host and is_same_origin
