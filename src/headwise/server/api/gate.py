"""Middleware for every request: it bounds the queue and the body, turns errors into answers, and counts.

uvicorn's `limit_concurrency` is not used, because it counts idle connections and would refuse /health too.
Starlette's body limit has no deadline, and does not give its refusal in each protocol's own shape.
"""

import asyncio
import logging
import time
import traceback
from collections import Counter

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from headwise.errors import HeadwiseError
from headwise.server.api import limits
from headwise.server.api.metrics import Metrics
from headwise.server.api.refusals import Refusal, error_response

UPLOAD_PATH = "/translate_file"
PAGE_UPLOADS = "/page/files"  # and the paths below it
AUDIO_UPLOADS = "/v1/audio/"
CLIENT_LEFT = 499  # nginx's name for it; nobody is there to be sent it
FAILED = "The server failed. Its log says where."


class Gate:
    def __init__(self, app: ASGIApp, queue: int, metrics: Metrics) -> None:
        self._app, self._metrics = app, metrics
        uploads = min(queue, limits.UPLOADS_AT_ONCE)
        self._capacity = {"requests": queue, "files": uploads, "recordings": uploads}
        self._in_progress: Counter[str] = Counter()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        began, status = time.perf_counter(), None

        async def send_noting_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self._admit(scope, receive, send_noting_status)
        except ClientDisconnect:
            status = status or CLIENT_LEFT
            await error_response(scope["path"], CLIENT_LEFT, "The client left.")(scope, receive, send)
        except asyncio.CancelledError:  # the server is stopping, and its grace period has ended
            if status is None:
                await error_response(scope["path"], 503, "The server is stopping.")(
                    scope, receive, send_noting_status
                )
        except Exception as error:
            response = error_response(scope["path"], *status_and_message(error))
            if status is None:
                await response(scope, receive, send_noting_status)
        finally:
            if "form" in scope:
                await scope["form"].close()
            self._metrics.answered(route_of(scope), status or CLIENT_LEFT, time.perf_counter() - began)

    async def _admit(self, scope: Scope, receive: Receive, send: Send) -> None:
        """A request takes its place before its body is read, so that the bodies' memory is bounded too."""
        kind, max_bytes = _kind_of(scope["path"])
        receive = _with_body_limits(scope, receive, max_bytes)
        if scope["method"] not in ("POST", "PUT", "PATCH"):  # so /health and /metrics answer when it is full
            return await self._app(scope, receive, send)
        if self._in_progress[kind] >= self._capacity[kind]:
            raise Refusal(
                429, f"The server already has {self._capacity[kind]} {kind} in hand. Try again shortly."
            )
        self._in_progress[kind] += 1
        try:
            with self._metrics.in_progress.track_inprogress():
                await self._app(scope, receive, send)
        finally:
            self._in_progress[kind] -= 1


def _kind_of(path: str) -> tuple[str, int]:
    """The queue that a request waits in, and the most bytes in its body."""
    if path.startswith((UPLOAD_PATH, PAGE_UPLOADS)):
        return "files", limits.UPLOAD_BYTES
    if path.startswith(AUDIO_UPLOADS):
        return "recordings", limits.AUDIO_BYTES
    return "requests", limits.BODY_BYTES


def route_of(scope: Scope) -> str:
    """The route's pattern. The path itself is the client's choice, so it must not become a metric's label."""
    return getattr(scope.get("route"), "path", "other")


def status_and_message(error: Exception) -> tuple[int, str]:
    """Anything but a user's mistake is logged, without its message, which might quote a user's text."""
    if isinstance(error, HeadwiseError):
        return error.status if isinstance(error, Refusal) else 400, str(error)
    frames = "".join(traceback.format_tb(error.__traceback__))
    logging.getLogger("headwise").error("A request failed with %s, at:\n%s", type(error).__name__, frames)
    return 500, FAILED


def _with_body_limits(scope: Scope, receive: Receive, max_bytes: int) -> Receive:
    size, deadline, is_complete = 0, asyncio.get_running_loop().time() + limits.BODY_SECONDS, False

    def check(size: int) -> None:
        if size > max_bytes:
            raise Refusal(413, f"The request is larger than {max_bytes // limits.MB} MB. Send it in parts.")

    async def receive_counting() -> Message:
        nonlocal size, is_complete
        try:  # without a deadline, a client that stalls would keep its place in the queue for ever
            async with asyncio.timeout_at(
                None if is_complete else deadline + size / limits.BODY_BYTES_A_SECOND
            ):
                message = await receive()
        except TimeoutError:
            raise Refusal(408, "The request arrived too slowly. Send it again.") from None
        is_complete = is_complete or not message.get("more_body")
        size += len(message.get("body", b""))
        check(size)
        return message

    check(int(Headers(scope=scope).get("content-length", 0)))
    return receive_counting
