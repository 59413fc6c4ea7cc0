"""What answers OpenAI's routes: a language model, or a translator that is named as if it were one."""

import re
from collections.abc import AsyncIterator, Sequence
from typing import Any, Protocol

from starlette.requests import Request

from headwise.errors import HeadwiseError
from headwise.pretrained.firefox.releases import TAG
from headwise.server.api.gathering import Kind, gatherer_of
from headwise.server.api.refusals import Refusal
from headwise.server.api.service import Service, watching
from headwise.server.api.translating import Translated
from headwise.tasks.lm.language_model import Completion, Prompt

_LANGUAGES = re.compile(f"(?:({TAG})-)?({TAG})")


class Answer(Protocol):
    read: int = 0  # these two are the usage
    written: int = 0

    async def start(self) -> None:
        """Whatever can be refused is refused here, before a stream's status is sent."""

    def pieces(self) -> AsyncIterator[Completion]: ...

    def extras(self, index: int) -> dict[str, Any]:
        """The fields that we add to a finished choice."""
        return {}


def model_names(service: Service) -> list[str]:
    """A translator has a name for each target, unless it has only one."""
    names = [*service.writers, *service.transcribers]
    for name, directions in service.directions_of.items():
        is_plain = len(directions.targets) == 1 and name not in service.writers
        names += [name] if is_plain else [f"{name}:{target}" for target in directions.targets]
    return names


def require_model(service: Service, model: str) -> None:
    if model not in (*service.writers, *service.transcribers):
        _translator(service, model)


async def answer(
    service: Service, request: Request, model: str, prompts: Sequence[Prompt], n: int, options: dict[str, Any]
) -> Answer:
    """`n` choices for each prompt. `options` are for `LanguageModel.stream`, and no translator needs them."""
    made: Answer
    if model in service.writers:
        made = _Written(service, request, model, prompts, n, options)
    elif model in service.transcribers:
        raise HeadwiseError(f"{model} transcribes. Send it a recording, at /v1/audio/transcriptions.")
    elif n > 1:
        raise HeadwiseError("A translator gives one answer. Leave out n.")
    else:
        made = _Translated(service, request, model, prompts)
    await made.start()
    return made


class _Written(Answer):
    def __init__(
        self,
        service: Service,
        request: Request,
        model: str,
        prompts: Sequence[Prompt],
        n: int,
        options: dict[str, Any],
    ) -> None:
        self._service, self._request, self._writer = service, request, service.writers[model]
        self._prompts, self._n, self._options = prompts, n, dict(options)
        self._counter = service.metrics.generated_tokens.labels(model)

    async def start(self) -> None:
        model, options = self._writer.model, self._options
        options["max_tokens"] = options["max_tokens"] or model.usual_max_tokens(
            self._prompts, options["think"]
        )
        rows = await self._service.run(self._request, lambda: model.encode(self._prompts, options["think"]))
        self.read = sum(map(len, rows))

    async def pieces(self) -> AsyncIterator[Completion]:
        rows = [prompt for prompt in self._prompts for _ in range(self._n)]
        with watching(self._request) as gone:
            async for piece in self._writer.stream(rows, self._options, self.read, gone):
                if piece.finish:
                    self.written += piece.tokens
                    self._counter.inc(piece.tokens)
                yield piece


class _Translated(Answer):
    """The guards need a whole sentence, so a translation is one piece. Its usage is in characters."""

    def __init__(self, service: Service, request: Request, model: str, prompts: Sequence[Prompt]) -> None:
        name, source, target = _translator(service, model)
        self._request, self._kind = request, Kind(source, target, model=name)
        self._texts, self._results = list(map(_text_of, prompts)), list[Translated]()

    async def start(self) -> None:
        self._results = await gatherer_of(self._request).translate(self._request, self._texts, self._kind)
        self.read, self.written = sum(map(len, self._texts)), sum(len(each.text) for each in self._results)

    async def pieces(self) -> AsyncIterator[Completion]:
        for index, result in enumerate(self._results):
            yield Completion(result.text, "end", len(result.text), index)

    def extras(self, index: int) -> dict[str, Any]:
        return {"flags": self._results[index].flags}


def _translator(service: Service, model: str) -> tuple[str, str | None, str]:
    """The translator, source and target that are named by NAME, NAME:TARGET or NAME:SOURCE-TARGET."""
    if directions := service.directions_of.get(model):
        if len(directions.targets) > 1:
            raise Refusal(
                404, f"{model} has several targets. Add one, as in {model}:{directions.targets[0]}."
            )
        return model, None, directions.targets[0]
    name, _, ending = model.rpartition(":")
    if (directions := service.directions_of.get(name)) and (languages := _LANGUAGES.fullmatch(ending)):
        source, target = languages.groups()
        try:
            directions.find(source, target) if source else directions.sources_for(target)
        except HeadwiseError as error:
            raise Refusal(404, str(error)) from None
        return name, source, target
    names = model_names(service)
    served = ", ".join(names) if len(names) < 9 else "those that /v1/models lists"
    raise Refusal(404, f"There is no model named {model[:100]!r} here. This server has {served}.")


def _text_of(prompt: Prompt) -> str:
    """A chat client sends its whole conversation, of which only the last message is new."""
    if isinstance(prompt, str):
        return prompt
    if prompt[-1]["role"] != "user":
        raise HeadwiseError("A translator translates the last message, which must be the user's.")
    return prompt[-1]["content"]
