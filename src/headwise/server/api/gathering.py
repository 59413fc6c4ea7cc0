"""Short requests of one kind, translated as one.

With a fast model, a thread and a pipeline for each sentence cost more than its search. So short requests
that arrive while others like them are in hand wait, and then share both. Nothing waits on an idle server.
"""

import asyncio
import math
import threading
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from starlette.requests import ClientDisconnect, Request

from headwise.server.api.service import Service, watching
from headwise.server.api.translating import TextReader, Translated, Wishes, read_plain, translate_texts

MOST_TEXTS, MOST_CHARACTERS = 8, 500  # in a request that counts as short
LARGEST_GROUP = 64  # requests
GROUPS_AT_ONCE = 4  # of one kind, so that some are checked while the model has others


class Kind(NamedTuple):
    """All that `translate_texts` is told besides the texts."""

    source: str | None
    target: str
    read: TextReader = read_plain
    wishes: Wishes = Wishes()
    model: str | None = None


class _Member(NamedTuple):
    texts: Sequence[str]
    gone: threading.Event
    results: asyncio.Future[list[Translated] | None]  # None if its group failed


@dataclass
class _Line:
    waiting: deque[_Member] = field(default_factory=deque)
    workers: set[asyncio.Task[None] | None] = field(default_factory=set)
    in_groups: int = 0  # requests

    def next_group(self) -> list[_Member]:
        """At most an equal share of all that are in hand, or one group would soon have nearly all."""
        size = min(math.ceil((len(self.waiting) + self.in_groups) / GROUPS_AT_ONCE), LARGEST_GROUP)
        group = list[_Member]()
        while self.waiting and len(group) < size:
            member = self.waiting.popleft()
            if not member.gone.is_set():
                group.append(member)
            elif not member.results.cancelled():
                member.results.set_exception(ClientDisconnect())
        return group


class Gatherer:
    """Only the event loop uses it, so it needs no lock."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self.lines: dict[Kind, _Line] = {}

    async def translate(self, request: Request, texts: Sequence[str], kind: Kind) -> list[Translated]:
        is_short = len(texts) <= MOST_TEXTS and sum(map(len, texts)) <= MOST_CHARACTERS
        with watching(request) as gone:
            if is_short and self._service.directions.may_gather(kind.source):
                line = self.lines.setdefault(kind, _Line())
                line.waiting.append(member := _Member(texts, gone, asyncio.Future()))
                if len(line.workers) < GROUPS_AT_ONCE:
                    line.workers.add(asyncio.create_task(self._work(kind, line)))
                if (results := await member.results) is not None:
                    return results
            return await self._run(texts, kind, gone)

    async def _work(self, kind: Kind, line: _Line) -> None:
        while group := line.next_group():
            line.in_groups += len(group)
            await self._answer(group, kind)
            line.in_groups -= len(group)
        line.workers.remove(asyncio.current_task())
        if not line.workers:
            del self.lines[kind]

    async def _answer(self, group: list[_Member], kind: Kind) -> None:
        texts = [text for member in group for text in member.texts]
        is_alone = len(group) == 1
        try:
            results = iter(await self._run(texts, kind, group[0].gone if is_alone else threading.Event()))
        except Exception as error:
            for member in group:
                if member.results.cancelled():
                    continue
                if is_alone:
                    member.results.set_exception(error)
                else:  # each tries again by itself, so that only the one at fault fails
                    member.results.set_result(None)
        else:
            for member in group:
                own = list(islice(results, len(member.texts)))
                if not member.results.cancelled():
                    member.results.set_result(own)

    async def _run(self, texts: Sequence[str], kind: Kind, gone: threading.Event) -> list[Translated]:
        return await self._service.in_thread(lambda: translate_texts(self._service, texts, *kind), gone)


def gatherer_of(request: Request) -> Gatherer:
    return request.app.state.gatherer
