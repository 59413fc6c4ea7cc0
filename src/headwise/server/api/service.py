"""The models that a server holds, and what its routes share."""

import asyncio
import hashlib
import logging
import threading
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import TypeVar

from starlette.requests import ClientDisconnect, Request

from headwise.data.audio import require_decoder
from headwise.decoding.backends.pool import CALLER_GONE, Abandoned, BatchPool, raise_if_abandoned
from headwise.engine.hardware import Runtime
from headwise.errors import HeadwiseError
from headwise.pretrained.ensembles import public_name
from headwise.pretrained.firefox import ALL_PAIRS, names_firefox
from headwise.pretrained.firefox.catalogue import Catalogue
from headwise.pretrained.firefox.releases import LICENCE
from headwise.pretrained.opening import open_to_run
from headwise.pretrained.stored import StoredModel
from headwise.server.api.directions import Directions, Offer, offer_on_demand, offers_of
from headwise.server.api.downloads import Downloads
from headwise.server.api.generating import SharedModel
from headwise.server.api.glossaries import Glossaries
from headwise.server.api.metrics import Metrics
from headwise.server.api.on_demand import OnDemand
from headwise.server.api.refusals import Refusal
from headwise.tasks.lm.translating import LocalChat
from headwise.tasks.loading import for_task, is_chat_model
from headwise.tasks.speech.transcriber import Transcriber
from headwise.tasks.table import wrong_task
from headwise.tasks.translation.firefox import open_firefox
from headwise.translating.backend import BackendFailure
from headwise.translating.backends import open_backend
from headwise.translating.chat.backend import ChatBackend
from headwise.translating.translator import MAX_BEAM, Translator

Result = TypeVar("Result")


@dataclass(frozen=True, kw_only=True)
class Options:
    """The flags of `headwise serve`."""

    queue: int = 128
    keys: Collection[str] = ()
    origins: Collection[str] = ()
    glossaries: Path | None = None
    model_memory: int = 1000  # megabytes
    beam: int | None = None
    source_lang: str | None = None
    target_lang: str | None = None
    encoding: str = "utf-8"


class Service:
    def __init__(self, models: Sequence[str], runtime: Runtime, options: Options) -> None:
        self.options, self.metrics, self.downloads = options, Metrics(), Downloads()
        self.glossaries = Glossaries(options.glossaries)
        self.characters: Counter[str] = Counter()  # translated since the start, by owner
        self.writers: dict[str, SharedModel] = {}
        self.transcribers: dict[str, Transcriber] = {}
        self.notices: list[str] = []
        self.pools: list[BatchPool | OnDemand] = []
        self._owners = set(map(_owner, options.keys))
        self._threads = ThreadPoolExecutor(3 * options.queue)  # more than `Gate` lets in, so none waits
        names = list(map(public_name, models))
        if twice := [name for name, count in Counter(names).items() if count > 1]:
            raise HeadwiseError(f"Two of the models are named {twice[0]}. Rename one, or leave it out.")
        self.offers = [
            offer for each in zip(models, names, strict=True) for offer in self._open(*each, runtime)
        ]
        if not models:
            self.offers = self._open_on_demand(runtime)
        self.directions = Directions(self.offers)
        self.directions_of = {  # for a client that names its translator
            name: Directions(list(own)) for name, own in groupby(self.offers, lambda offer: offer.name)
        }

    def _open(self, model: str, name: str, runtime: Runtime) -> list[Offer]:
        flags = self.options.source_lang, self.options.target_lang
        if translator := open_backend(model, {"cache": False}):  # clients' texts are never kept
            return self._offers_by_backend(name, translator)
        note_size = self.metrics.batch_size.labels(name).observe
        if names_firefox(model):
            if model == ALL_PAIRS:
                return self._open_on_demand(runtime)

            def pooled(stored: StoredModel) -> Translator:
                opened = for_task(stored, runtime)
                self.pools.append(opened.backend.runner.open_pool(note_size))
                return opened

            translator = open_firefox(model, pooled)
            self.notices += translator.notices
            return self._offers_by_backend(name, translator)
        stored = open_to_run(model)
        if stored.task == "speech":
            require_decoder()
            self.transcribers[name] = transcriber = for_task(replace(stored, name=name), runtime)
            transcriber.beam(self.options.beam)
            self.notices += transcriber.notices
            return []
        if stored.task not in ("translation", "lm"):
            raise wrong_task(model, stored.task, "a translator, a language model or a transcriber")
        # An encoder-decoder that offers no languages, such as a summariser, answers prompts.
        translates = stored.task == "translation" and bool(stored.languages.routes or all(flags))
        opened = for_task(replace(stored, name=name), runtime, "translation" if translates else "lm")
        self.notices += opened.notices
        if not translates:
            self.writers[name] = SharedModel(opened, note_size)
            if is_chat_model(stored) and all(flags):
                return self._offers_by_backend(name, Translator(LocalChat(opened)))
            return []
        opened.beam(self.options.beam)  # a bad --beam is no client's fault
        offers = offers_of(name, opened, *flags)
        self.pools.append(opened.backend.runner.open_pool(note_size))
        return offers

    def _open_on_demand(self, runtime: Runtime) -> list[Offer]:
        options, note_size = self.options, self.metrics.batch_size.labels(ALL_PAIRS).observe
        if options.beam is not None and not 1 <= options.beam <= MAX_BEAM:
            raise HeadwiseError(f"The beam ({options.beam}) must be from 1 to {MAX_BEAM}.")
        catalogue, failure = Catalogue.online_or_cached()
        if failure and not catalogue.releases:
            raise HeadwiseError(f"No model is named, and none of Firefox's is downloaded. {failure}")
        if failure:
            self.notices.append(f"{failure} Only the downloaded models are served.")
        self.notices.append(
            f"Firefox's {len(catalogue.releases):,} models (licence {LICENCE}) are downloaded and loaded as "
            f"clients ask for them, within {options.model_memory:,} MB."
        )
        self.pools.append(models := OnDemand(catalogue, runtime, options.model_memory * 10**6, note_size))
        return [offer_on_demand(ALL_PAIRS, models, options.source_lang, options.target_lang)]

    def _offers_by_backend(self, name: str, translator: Translator) -> list[Offer]:
        if isinstance(translator.backend, ChatBackend):
            translator.backend.check_wanted = raise_if_abandoned
            name = translator.backend.name  # an endpoint's address is not for clients to see
        translator.beam(self.options.beam)
        return offers_of(name, translator, self.options.source_lang, self.options.target_lang)

    def owner(self, key: str | None, missing: int, wrong: int) -> str:
        """Who a key belongs to, as far as the server knows. Each protocol has its own two statuses."""
        if not self._owners:
            return ""
        if not key:
            raise Refusal(missing, "This server needs an API key.")
        if (owner := _owner(key)) not in self._owners:  # by their hashes, so that timing gives nothing away
            raise Refusal(wrong, "The API key is not known here.")
        return owner

    async def run(self, request: Request, work: Callable[[], Result]) -> Result:
        """In a thread, whose searches are given up if the client leaves."""
        with watching(request) as gone:
            return await self.in_thread(work, gone)

    async def in_thread(self, work: Callable[[], Result], gone: threading.Event) -> Result:
        def watched() -> Result:
            CALLER_GONE.set(gone)
            try:
                return work()
            except Abandoned:
                raise ClientDisconnect from None
            except BackendFailure as error:
                # What follows the colon is the endpoint's own words, which may quote a client's text.
                logging.getLogger("headwise").error("%s", str(error).partition(": ")[0])
                raise Refusal(502, "The model behind this server has failed. Try again later.") from None

        return await asyncio.wrap_future(self._threads.submit(watched))

    def close(self) -> None:
        for pool in self.pools:
            pool.close()
        for writer in self.writers.values():
            writer.close()
        self._threads.shutdown()


@contextmanager
def watching(request: Request) -> Iterator[threading.Event]:
    """An event that is set when the client leaves or the block ends. The body must have been read."""
    gone = threading.Event()

    async def watch() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass
        gone.set()

    watcher = asyncio.create_task(watch())
    try:
        yield gone
    finally:
        gone.set()
        watcher.cancel()


def service_of(request: Request) -> Service:
    return request.app.state.service


def header_key(request: Request) -> str:
    """Of "Authorization: Bearer KEY" or "Authorization: DeepL-Auth-Key KEY"."""
    return request.headers.get("authorization", "").partition(" ")[2].strip()


def _owner(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()
