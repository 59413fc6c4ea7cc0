"""A model that continues a prompt. An encoder-decoder can too: the prompt is then its source."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, groupby
from typing import Any, Literal, TypeAlias, overload

from headwise.data.text import utf8_size
from headwise.decoding.beam import SearchConfig, Tokens
from headwise.decoding.runner import Runner
from headwise.decoding.sampling import Generation, Rules, SamplingConfig
from headwise.decoding.speculative import Speculation
from headwise.decoding.unmasking import Unmasking
from headwise.engine.hardware import Runtime
from headwise.errors import HeadwiseError, damaged_weights
from headwise.model.causality import require_autoregressive
from headwise.model.folder import CONFIG
from headwise.pretrained.directions import Marks
from headwise.pretrained.stored import StoredModel
from headwise.schema import build, check_types
from headwise.tasks.lm.chat import Conversation, check_conversation, encode_conversation, will_think
from headwise.tasks.lm.scoring import Likelihood, TextScores, score_continuations, score_texts
from headwise.tasks.lm.streaming import TextStream
from headwise.translating.translator import MAX_BEAM

Prompt: TypeAlias = str | Conversation

log = logging.getLogger(__name__)

GAP = "░"
USUAL_TEMPERATURE = 0.8
THINKING_TOKENS = 4096  # added to the usual limit for a model that reasons before it answers
MOST_ROWS = 64  # prompts in one batch
CACHE_NUMBERS = {"cpu": 2**27, "cuda": 2**30}  # in one batch's keys and values, unless one prompt needs more


@dataclass(frozen=True)
class Completion:
    """What a model wrote, without its prompt; or, from `stream`, the next piece of that."""

    text: str
    finish: Literal["end", "stop", "length"] | None  # None while more is to come
    tokens: int  # generated so far, counting an end token
    index: int = 0  # of the prompt

    @property
    def cut_off(self) -> bool:
        """Whether it stopped only because it reached `max_tokens` or the end of the model's context."""
        return self.finish == "length"


class LanguageModel:
    """What `headwise.load` and `headwise.train` give for a language model. Threads may share one."""

    def __init__(self, model: StoredModel, runtime: Runtime) -> None:
        if any(marks.forced for route in model.languages.routes for marks in route.targets.values()):
            raise HeadwiseError(f"{model.name} must be told its languages. Use it with `headwise translate`.")
        self._has_encoder = bool(model.config.encoder_layers)
        if self._has_encoder:
            require_autoregressive(model.config, "continue a prompt")
        try:
            self._search = build(SearchConfig, {"min_length": 0, **model.search})
            usual = {"temperature": USUAL_TEMPERATURE}
            if self._search.max_length_ratio == 0:  # a summariser's published limit
                usual["max_tokens"] = self._search.max_length(0)
            self._sampling = build(SamplingConfig, {**usual, **model.sampling})
        except HeadwiseError as error:
            raise HeadwiseError(f"The {CONFIG} of {model.name} has a bad setting. {error}") from error
        self._rules = Rules(
            ends=model.tokens.ends,
            banned=model.tokens.banned,
            min_length=self._search.min_length,
            no_repeat_ngram=self._search.no_repeat_ngram,
        )
        self.runner = Runner(model.config, model.weights, runtime)
        self.stored = replace(model, weights={})  # so that the files are not kept open

    @property
    def notices(self) -> tuple[str, ...]:
        """A sentence for each thing that was asked for, by the caller or the model, and is not done."""
        return tuple(filter(None, [*self.stored.notices, self.runner.runtime.notice]))

    @overload
    def generate(self, prompts: Prompt, **options: Any) -> Completion: ...
    @overload
    def generate(self, prompts: Sequence[Prompt], **options: Any) -> list[Completion]: ...
    def generate(self, prompts: Prompt | Sequence[Prompt], **options: Any) -> Completion | list[Completion]:
        """The whole completion of one prompt, or of each in a list. The options are those of `stream`."""
        completions = list(whole(self.stream(prompts, **options)))
        if options.get("max_tokens") is None and (cut := sum(each.cut_off for each in completions)):
            log.warning("%d of %d completions were cut off. Pass max_tokens for more.", cut, len(completions))
        return completions[0] if _is_one(prompts) else completions

    def stream(
        self,
        prompts: Prompt | Sequence[Prompt],
        *,
        max_tokens: int | None = None,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        min_p: float | None = None,
        seed: int | None = None,
        stop: str | Sequence[str] = (),
        draft: "LanguageModel | None" = None,
        prompt_lookup: bool = False,
        beam: int | None = None,
        think: bool = False,
        passes: int | None = None,
        on_pass: Callable[[str], object] | None = None,
    ) -> Iterator[Completion]:
        """Pieces of text as they are written, in whole characters. Each prompt's last has a `finish`.

        A prompt is a string, or a conversation: a list of {"role": ..., "content": ...}. What is left out is
        the model's own setting. An encoder-decoder runs its beam search unless an option asks otherwise.
        `think` lets a chat model such as Qwen3 reason before it answers. A diffusion model makes `passes`
        over each block, and shows `on_pass` the block's text after each, with ░ for what is still hidden.
        """
        filters = {"temperature": temperature, "top_k": top_k, "top_p": top_p, "min_p": min_p}
        given = {name: value for name, value in filters.items() if value is not None}
        speculates = draft is not None or prompt_lookup
        searches = self._has_encoder and not given and not speculates
        if beam is not None and not (searches and 1 <= beam <= MAX_BEAM):
            raise HeadwiseError(
                f"A beam (from 1 to {MAX_BEAM}) is for an encoder-decoder, without sampling or speculation."
            )
        if self._has_encoder and not given:
            given["temperature"] = 0
        listed: Any = [prompts] if _is_one(prompts) else prompts
        given["max_tokens"] = self.usual_max_tokens(listed, think) if max_tokens is None else max_tokens
        given |= {name: value for name, value in (("seed", seed), ("passes", passes)) if value is not None}
        config = replace(self._sampling, **check_types(SamplingConfig, given))
        stops = [stop] if isinstance(stop, str) else list(stop)
        if not all(isinstance(each, str) and each for each in stops):
            raise HeadwiseError("A stop string must be a string, and not an empty one.")
        if speculates:
            require_autoregressive(self.stored.config, "check guesses")
        if draft is not None:
            self._check_draft(draft, prompt_lookup)
        if (passes is not None or on_pass) and not self.stored.config.is_parallel:
            raise HeadwiseError(f"Only a diffusion model makes passes, and {self.stored.name} is not one.")

        rows = self.encode(listed, think)  # all are checked before any work
        if searches and (beam or self._search.beam) > 1:
            return self._searched(rows, config.max_tokens, beam or self._search.beam, stops)
        method: Callable[..., Generation] = Generation
        if speculates:
            method = partial(Speculation, draft=draft.runner if draft else None)
        elif self.stored.config.is_parallel:
            method = self._unmasking(on_pass)
        return self._sampled(rows, method, config, stops)

    def score(
        self,
        texts: str | Iterable[str],
        *,
        context: int | None = None,
        stride: int | None = None,
        progress: Callable[[float], object] | None = None,
    ) -> TextScores:
        """Loss, perplexity and bits per byte. A window of `context` tokens moves `stride` at a time.

        `progress` is told the share that is done.
        """
        documents = [texts] if isinstance(texts, str) else texts
        return score_texts(self.stored, self.runner, documents, context, stride, progress)

    def log_probs(
        self, pairs: Iterable[tuple[str, str]], *, progress: Callable[[float], object] | None = None
    ) -> list[Likelihood]:
        """How likely the continuation is, in each (context, continuation). Pairs are batched by length."""
        listed = list(pairs)
        if any(isinstance(pair, str) or [*map(type, pair)] != [str, str] for pair in listed):
            raise HeadwiseError('Give a list of pairs of strings, such as [("Paris is in", " France")].')
        return score_continuations(self.stored, self.runner, listed, progress)

    def encode(self, prompts: Sequence[Prompt], think: bool = False) -> list[list[int]]:
        """The ids of each prompt. One that the model cannot take is an error."""
        if think and any(isinstance(prompt, str) for prompt in prompts):
            raise HeadwiseError("Only a chat can have thinking. Give the prompt as a list of messages.")
        names = ["The prompt"] if len(prompts) == 1 else [f"Prompt {n + 1:,}" for n in range(len(prompts))]
        return [self._encode(prompt, name, think) for prompt, name in zip(prompts, names, strict=True)]

    def usual_max_tokens(self, prompts: Sequence[Prompt], think: bool = False) -> int:
        """The limit for a call that sets none."""
        chats = not all(isinstance(prompt, str) for prompt in prompts)
        thinks = chats and will_think(self.stored, think)
        return self._sampling.max_tokens + (THINKING_TOKENS if thinks else 0)

    def _check_draft(self, draft: "LanguageModel", prompt_lookup: bool) -> None:
        if prompt_lookup:
            raise HeadwiseError("Guesses come from a draft model or from looking ahead. Choose one.")
        if not isinstance(draft, LanguageModel):
            raise HeadwiseError('A draft is a loaded model: pass draft=headwise.load(MODEL, task="lm").')
        require_autoregressive(draft.stored.config, "be a draft")
        # The output is right whatever is guessed, so a sample is enough to catch a draft that is no use.
        sample = [list(range(0, len(self.stored.vocabulary), 97))]
        own, other = self.stored.vocabulary, draft.stored.vocabulary
        if len(own) != len(other) or own.decode(sample) != other.decode(sample):
            raise HeadwiseError(
                f"{draft.stored.name} and {self.stored.name} have different vocabularies. "
                "Choose a draft from the model's own family."
            )

    def _encode(self, prompt: Prompt, name: str, think: bool) -> list[int]:
        model, special = self.stored, self.stored.tokens
        context = model.max_source_tokens if self._has_encoder else model.config.max_positions

        def too_long(length: str) -> HeadwiseError:
            return HeadwiseError(
                f"{name} has {length}, but the context of {model.name} is {context:,} tokens. Shorten it."
            )

        if not isinstance(prompt, str):
            check_conversation(prompt)
        text = prompt if isinstance(prompt, str) else "".join(chain(*(each.values() for each in prompt)))
        if utf8_size(text, name) > max(64 * context, 1_000_000):  # hopeless, and slow to tokenise
            raise too_long(f"{len(text):,} characters")
        if not isinstance(prompt, str):
            ids = encode_conversation(model, prompt, think)
        elif self._has_encoder:
            before, after = special.around_source(Marks())
            ids = before + model.vocabulary.encode([prompt])[0] + after
        else:
            ids = [*special.start, *model.vocabulary.encode([prompt])[0]] or [special.eos]
        if len(ids) > context:
            raise too_long(f"{len(ids):,} tokens")
        return ids

    def _sampled(
        self,
        rows: list[list[int]],
        method: Callable[..., Generation],
        config: SamplingConfig,
        stops: list[str],
    ) -> Iterator[Completion]:
        for batch in self.batches(rows, config.max_tokens):
            prompts: Sequence[Sequence[int]] = rows[batch.start : batch.stop]
            sources = None
            if self._has_encoder:
                sources, prompts = prompts, [self.stored.tokens.start] * len(batch)
            generation = method(self.runner, prompts, config, self._rules, sources, batch)
            streams, counts = [self._text_stream(prompt, stops) for prompt in prompts], [0] * len(batch)
            for row, token, finish in generation:
                counts[row] += 1
                text = streams[row].add([] if finish == "end" else [token], last=finish is not None)
                if streams[row].stopped:
                    generation.stop(row)
                    yield Completion(text, "stop", counts[row], batch[row])
                elif text or finish:
                    yield Completion(text, finish, counts[row], batch[row])

    def _searched(
        self, rows: list[list[int]], most: int, beam: int, stops: list[str]
    ) -> Iterator[Completion]:
        special = self.stored.tokens
        tokens = Tokens(special.start, special.eos, self.stored.config.vocab_size, special.banned)
        search = replace(self._search, beam=beam, max_length_ratio=0.0, max_length_extra=most)
        for batch in self.batches(rows, most * beam):
            results = self.runner.search(rows[batch.start : batch.stop], tokens, search)
            for index, found in zip(batch, results, strict=True):
                if not found:
                    raise damaged_weights()
                stream = self._text_stream(special.start, stops)
                ids, ended = found[0].tokens[:most], found[0].ended
                text = stream.add(ids, last=True)
                yield Completion(
                    text, "stop" if stream.stopped else "end" if ended else "length", len(ids) + ended, index
                )

    def _unmasking(self, on_pass: Callable[[str], object] | None) -> Callable[..., Generation]:
        mask, decode = self.stored.tokens.mask, self.stored.vocabulary.decode
        assert mask is not None
        if on_pass is None:
            return partial(Unmasking, mask=mask)

        def show(block: list[int]) -> None:
            runs = [list(run) for _, run in groupby(block, mask.__eq__)]
            on_pass("".join(GAP * len(run) if run[0] == mask else decode([run])[0] for run in runs))

        return partial(Unmasking, mask=mask, on_pass=show)

    def _text_stream(self, before: Sequence[int], stops: list[str]) -> TextStream:
        return TextStream(self.stored.vocabulary, before, stops, by_word=self._has_encoder)

    def batches(self, rows: list[list[int]], max_tokens: int) -> Iterator[range]:
        """As many prompts as fit one cache. They stay in order, so results can be printed as they come."""
        config, start = self.stored.config, 0
        numbers_per_token = (
            config.decoder_layers * (config.kv_heads or config.heads) * sum(config.head_widths)
        )
        room = CACHE_NUMBERS[self.runner.runtime.device.type] // numbers_per_token
        while start < len(rows):
            longest = max(map(len, rows[start : start + MOST_ROWS])) + min(max_tokens, config.max_positions)
            batch = range(start, min(start + min(max(room // longest, 1), MOST_ROWS), len(rows)))
            yield batch
            start = batch.stop


def whole(pieces: Iterable[Completion]) -> Iterator[Completion]:
    """Join a stream's pieces, and give each completion as soon as all before it are finished."""
    texts: dict[int, list[str]] = {}
    finished: dict[int, Completion] = {}
    due = 0
    for piece in pieces:
        texts.setdefault(piece.index, []).append(piece.text)
        if piece.finish:
            finished[piece.index] = replace(piece, text="".join(texts.pop(piece.index)))
        while due in finished:
            yield finished.pop(due)
            due += 1


def _is_one(prompts: object) -> bool:
    if isinstance(prompts, str) or not isinstance(prompts, Sequence):
        return True
    return len(prompts) > 0 and isinstance(prompts[0], Mapping)
