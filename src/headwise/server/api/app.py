"""The FastAPI application: the protocols' routes, the page and the middleware."""

import asyncio
import logging
import mimetypes
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.middleware.cors import CORSMiddleware
from fastapi.staticfiles import StaticFiles
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException

from headwise.server.api import (
    deepl,
    deepl_v3,
    libretranslate,
    openai,
    openai_audio,
    openai_responses,
    page,
    page_files,
)
from headwise.server.api.gate import Gate, route_of
from headwise.server.api.gathering import Gatherer
from headwise.server.api.on_demand import OnDemand
from headwise.server.api.refusals import LibreTranslateError, documented, error_response
from headwise.server.api.service import Service, header_key, service_of
from headwise.server.api.translating import translate_texts
from headwise.server.hosting import PAGES

_monitoring = APIRouter(tags=["Server"], responses=documented(LibreTranslateError))
ROUTERS = (
    libretranslate.router,
    deepl.router,
    deepl_v3.router,
    openai.router,
    openai_audio.router,
    openai_responses.router,
    page.router,
    page_files.router,
    _monitoring,
)


def create_app(service: Service) -> FastAPI:
    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        await asyncio.to_thread(_warm_up, service)
        yield
        await asyncio.to_thread(service.close)

    app = FastAPI(
        title="headwise",
        version=version("headwise"),
        lifespan=lifespan,
        docs_url=None,  # these two pages come from a CDN
        redoc_url=None,
        redirect_slashes=False,
        telemetry={"tracing": False, "metrics": False, "logs": False},  # it could carry users' text
        exception_handlers={HTTPException: _http_error},
    )
    app.state.service, app.state.gatherer = service, Gatherer(service)
    for router in ROUTERS:
        app.include_router(router)
    for kind, suffix in ("text/javascript", ".js"), ("text/css", ".css"):
        mimetypes.add_type(kind, suffix)  # Windows' registry may call them plain text, which browsers refuse
    app.mount("/static", StaticFiles(directory=PAGES))
    app.add_middleware(Gate, queue=service.options.queue, metrics=service.metrics)
    if origins := list(service.options.origins):
        app.add_middleware(CORSMiddleware, allow_origins=origins, allow_methods=["*"], allow_headers=["*"])
    logging.getLogger("python_multipart").setLevel(logging.CRITICAL)  # its warnings quote users' text
    return app


@_monitoring.get("/health")
async def health() -> dict[str, str]:
    return {"status": "ok"}


@_monitoring.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
async def metrics(request: Request) -> Response:
    service = service_of(request)
    service.owner(header_key(request), missing=401, wrong=401)
    return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)


async def _http_error(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    message = f"{error.detail.rstrip('.')}."
    if error.status_code in (404, 405):
        message += " /openapi.json lists the routes."
    response = error_response(request.scope["path"], error.status_code, message)
    response.headers.update(error.headers or {})
    if error.status_code == 405 and (methods := request.app.openapi()["paths"].get(route_of(request.scope))):
        # Starlette would list only the methods of the first route that has this path.
        response.headers["allow"] = ", ".join(methods).upper()
    return response


def _warm_up(service: Service) -> None:
    """Run each model once, so that no client waits for kernels and patterns to be compiled."""
    for offer in {offer.name: offer for offer in service.offers}.values():
        if isinstance(offer.translator, OnDemand) or offer.translator.backend.follows_instructions:
            continue  # that would download a model, warm a writer twice, or be charged by an endpoint
        source = next(iter(offer.sources))
        target = next((tag for tag in offer.targets if tag != source), source)
        translate_texts(service, ["A <b>warm</b> start for %s. And more."], source, target)
    for writer in service.writers.values():
        writer.model.generate("A", max_tokens=2)
    for transcriber in service.transcribers.values():
        transcriber.listener.warm_up()
