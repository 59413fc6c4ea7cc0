"""The explorer's server. Its routes are private, and change with its pages."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from io import BytesIO
from pathlib import PurePosixPath
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, RedirectResponse, Response
from pydantic import TypeAdapter, ValidationError
from starlette.requests import ClientDisconnect

from headwise.documents.encodings import decode
from headwise.errors import HeadwiseError
from headwise.lab import maps
from headwise.server.api.refusals import Refusal
from headwise.server.explore import calculator
from headwise.server.explore.inspector import UPLOAD_BYTES, Inspector
from headwise.server.explore.site import site_files

MOST_WAITING = 16
# These are not taken from `mimetypes`, because Windows' registry may call a script plain text.
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
# The data files are scripts, so without this policy any site that the user visits could load and read them.
_HEADERS = {"cross-origin-resource-policy": "same-origin", "cache-control": "no-cache"}


class _Worker:
    """One job at a time: each uses all the cores, and some seed PyTorch's generator."""

    def __init__(self) -> None:
        self._thread, self._waiting = ThreadPoolExecutor(1), 0

    async def run(self, job: Callable[[], Any]) -> Any:
        if self._waiting >= MOST_WAITING:
            raise Refusal(429, "The explorer is busy. Try again in a moment.")
        self._waiting += 1
        try:
            return await asyncio.wrap_future(self._thread.submit(job))
        finally:
            self._waiting -= 1


def create_app(inspector: Inspector | None = None) -> FastAPI:
    app, worker = FastAPI(openapi_url=None), _Worker()
    made = site_files(served=True, model=inspector.describe() if inspector else None)
    files = {path: cache(make) for path, make in made.items()}

    @app.exception_handler(HeadwiseError)
    def refuse(_: Request, error: HeadwiseError) -> Response:
        message = str(error).encode(errors="replace").decode()  # it may quote half a surrogate pair
        return JSONResponse({"error": message}, error.status if isinstance(error, Refusal) else 400)

    @app.exception_handler(RequestValidationError)
    def refuse_malformed(request: Request, error: RequestValidationError) -> Response:
        first = error.errors()[0]
        return refuse(request, HeadwiseError(f"{first['loc'][-1]}: {first['msg']}."))

    @app.get("/")
    async def home() -> Response:
        return RedirectResponse("model.html" if inspector else "index.html")

    @app.post("/costs")
    async def costs(
        request: Request,
        model: str | None = None,
        mechanism: str = calculator.OWN,
        sizes: str = "{}",
        changes: str = "{}",
    ) -> Any:
        """With no `model`, the body is a config.json."""
        chosen: str | dict[str, Any] | None = model
        if chosen is None:
            body = await _body(request, calculator.CONFIG_BYTES, f"{calculator.CONFIG_BYTES // 2**20} MB")
            chosen = _parsed(decode(body, "The file"), dict, "The file")
        job = partial(calculator.costs, chosen, mechanism, _parsed(sizes, dict), _parsed(changes, dict))
        return await worker.run(job)

    @app.post("/maps")
    async def attention(
        request: Request, off: str = "[]", source_lang: str | None = None, target_lang: str | None = None
    ) -> Response:
        """The body is the text, or the file of a picture or a recording."""
        if inspector is None:
            raise Refusal(404, "No model is loaded. Start again with `headwise explore MODEL`.")
        if inspector.facts.reads_pictures or inspector.facts.task == "speech":
            item: Any = BytesIO(await _body(request, UPLOAD_BYTES, f"{UPLOAD_BYTES // 2**20} MB"))
        else:
            body = await _body(request, 4 * maps.MOST_CHARACTERS, f"{maps.MOST_CHARACTERS:,} characters")
            item = decode(body, "The text", "utf-8")
        options = {"off": _parsed(off, list), "source_lang": source_lang, "target_lang": target_lang}
        job = partial(inspector.inspect, item, **options)
        return JSONResponse(await worker.run(job))

    @app.get("/{path:path}")
    async def file(path: str) -> Response:
        if path not in files:
            raise Refusal(404, "There is no such page.")
        text = await worker.run(files[path]) if path.startswith("data/") else files[path]()
        return Response(text, headers=_HEADERS, media_type=_TYPES[PurePosixPath(path).suffix])

    return app


def _parsed(text: str, kind: type, what: str = "The query") -> Any:
    try:
        return TypeAdapter(kind).validate_json(text)
    except ValidationError as error:
        raise HeadwiseError(f"{what} is malformed: {error.errors()[0]['msg']}.") from None


async def _body(request: Request, most: int, limit: str) -> bytes:
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > most:
                raise Refusal(413, f"That is too large. The limit is {limit}.")
    except ClientDisconnect:
        raise Refusal(400, "The request was cut short.") from None
    return bytes(body)
