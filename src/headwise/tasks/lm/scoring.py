"""How well a language model predicts a continuation, or a whole text through a window that moves."""

import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F

from headwise.attention.parts import rely_on
from headwise.data.text import utf8_size
from headwise.decoding.runner import Runner
from headwise.decoding.sampling import PREFILL_CHUNK, pad_left, prefill
from headwise.decoding.stepper import PADDING
from headwise.errors import HeadwiseError, damaged_weights
from headwise.model.causality import require_autoregressive
from headwise.pretrained.stored import StoredModel
from headwise.tasks.lm.diffusion import estimate_bound

USUAL_CONTEXT = 2048
MAX_CHARACTERS = 20_000_000  # in one document, which is tokenised whole
LOGITS_AT_ONCE = {"cpu": 2**23, "cuda": 2**27}
TOKENS_AT_ONCE = 4096


@dataclass(frozen=True)
class TextScores:
    loss: float  # nats a token
    perplexity: float
    bits_per_byte: float  # of UTF-8, so it compares models with different vocabularies
    documents: int
    tokens: int
    bytes: int
    context: int
    stride: int
    precision: str
    is_bound: bool = False  # a diffusion model's figures estimate an upper bound


@dataclass(frozen=True)
class Likelihood:
    log_prob: float  # in nats, summed over the tokens
    greedy: bool  # whether each token was the likeliest
    tokens: int


class Window(NamedTuple):
    ids: np.ndarray  # all but the last are fed
    scored: int  # how many, at the end


def score_texts(
    model: StoredModel,
    runner: Runner,
    texts: Iterable[str],
    context: int | None = None,
    stride: int | None = None,
    progress: Callable[[float], object] | None = None,
) -> TextScores:
    """Each token is scored once. A document's first is predicted from the start or end-of-text token."""
    is_bound = model.config.is_parallel
    most = model.config.max_positions - (1 if is_bound else 0)  # it is also fed a window's last token
    context = min(most, USUAL_CONTEXT) if context is None else context
    stride = max(context // 2, 1) if stride is None else stride
    if not (is_bound and model.task == "lm"):
        require_scoring(model, runner)
    if not 1 <= context <= most:
        raise HeadwiseError(f"The context must be from 1 to the model's {most:,} tokens, not {context:,}.")
    if not 1 <= stride <= context:
        raise HeadwiseError(f"The stride must be from 1 to the context ({context:,}), not {stride:,}.")

    start, documents, size = start_of_text(model), 0, 0
    windows: list[Window] = []
    for text in texts:
        documents += 1
        if len(text) > MAX_CHARACTERS:
            raise HeadwiseError(
                f"Document {documents:,} has {len(text):,} characters, and the most is {MAX_CHARACTERS:,}. "
                "Score a part of it, or split it into files."
            )
        size += utf8_size(text, f"Document {documents:,}")
        ids = np.array([*start, *model.vocabulary.encode([text])[0]], np.int32)
        windows += _windows(ids, context, stride)
    if not windows:
        raise HeadwiseError("There is no text to score.")

    tokens = sum(window.scored for window in windows)
    if is_bound:
        nats = _bound(model, runner, windows, progress)
    else:
        nats = -sum(each.log_prob for each in score_windows(runner, windows, progress))
    if not nats / tokens < 700:  # NaN, or past what has an exponential
        raise HeadwiseError(f"The loss of {model.name} is {nats / tokens:g}: its weights are damaged.")
    loss, bits = nats / tokens, nats / math.log(2) / size
    return TextScores(
        loss,
        math.exp(loss),
        bits,
        documents,
        tokens,
        size,
        context,
        stride,
        runner.runtime.precision,
        is_bound,
    )


def _bound(
    model: StoredModel, runner: Runner, windows: list[Window], progress: Callable[[float], object] | None
) -> float:
    assert model.tokens.mask is not None
    nats, same_masks = 0.0, torch.Generator().manual_seed(0)
    for done, window in enumerate(windows, 1):
        nats += estimate_bound(runner, *window, model.tokens.mask, same_masks)
        if progress is not None:
            progress(done / len(windows))
    return nats


def score_continuations(
    model: StoredModel,
    runner: Runner,
    pairs: Sequence[tuple[str, str]],
    progress: Callable[[float], object] | None = None,
) -> list[Likelihood]:
    """A pair is tokenised as one text, as published scores do. A context too long loses its beginning."""
    require_scoring(model, runner)
    room, windows = model.config.max_positions, []
    for number, (context, continuation) in enumerate(pairs, 1):
        if utf8_size(text := context + continuation, f"Pair {number:,}") > MAX_CHARACTERS:
            raise HeadwiseError(f"Pair {number:,} has more than {MAX_CHARACTERS:,} bytes. Shorten it.")
        # A space belongs to the word that follows it, in nearly every vocabulary.
        before, ids = model.vocabulary.encode([context.rstrip(), text])
        # A token that straddles the join is part of the continuation.
        shared = len(list(takewhile(bool, map(operator.eq, before, ids)))) if continuation else len(ids)
        if (scored := len(ids) - shared) > room:
            raise HeadwiseError(
                f"The continuation of pair {number:,} has {scored:,} tokens, but the context of {model.name} "
                f"is {room:,}. Use `score` for a long text."
            )
        start = model.tokens.start if shared else start_of_text(model)
        windows.append(Window(np.array([*start, *ids][-room - 1 :], np.int32), scored))
    found = score_windows(runner, windows, progress)
    if any(math.isnan(each.log_prob) for each in found):
        raise damaged_weights()
    return found


def require_scoring(model: StoredModel, runner: Runner) -> None:
    if model.config.encoder_layers:
        raise HeadwiseError(f"{model.name} has an encoder, so it cannot score a text alone. Give it pairs.")
    require_autoregressive(model.config, "give exact probabilities")
    rely_on(runner.model, "causality", "be given a perplexity")


def start_of_text(model: StoredModel) -> tuple[int, ...]:
    return model.tokens.start[-1:] or (model.tokens.eos,)


def _windows(ids: np.ndarray, context: int, stride: int) -> Iterator[Window]:
    start, done = 0, 1
    while done < len(ids):
        end = min(start + context + 1, len(ids))
        yield Window(ids[start:end], end - done)
        start, done = start + stride, end


def score_windows(
    runner: Runner, windows: list[Window], progress: Callable[[float], object] | None = None
) -> list[Likelihood]:
    """Windows of similar length share a batch, within limits on its tokens and on its logits."""
    logit_rows = LOGITS_AT_ONCE[runner.runtime.device.type] // runner.config.vocab_size
    logit_rows = max(min(logit_rows, TOKENS_AT_ONCE), 1)
    found = [Likelihood(0.0, True, 0)] * len(windows)
    waiting = [index for index, window in enumerate(windows) if window.scored]
    waiting.sort(key=lambda index: (windows[index].scored, len(windows[index].ids)))
    tokens, done = sum(window.scored for window in windows), 0
    while waiting:
        batch = [waiting.pop()]
        # A model that cannot go on from a cache gives logits for every token.
        scored = windows[batch[0]].scored if runner.model.decoder.steps else logit_rows
        longest = len(windows[batch[0]].ids)
        while waiting and (len(batch) + 1) * scored <= logit_rows:
            longest = max(longest, len(windows[waiting[-1]].ids))
            if (len(batch) + 1) * longest > TOKENS_AT_ONCE:
                break
            batch.append(waiting.pop())
        scores = _score_batch(runner, [windows[index] for index in batch], min(logit_rows, PREFILL_CHUNK))
        for index, likelihood in zip(batch, scores, strict=True):
            found[index], done = likelihood, done + likelihood.tokens
        if progress is not None:
            progress(done / tokens)
    return found


def _score_batch(runner: Runner, windows: list[Window], chunk: int) -> list[Likelihood]:
    """Logits are found only for scored tokens, and `chunk` columns at a time."""
    fed = pad_left([window.ids[:-1].tolist() for window in windows])
    gold = pad_left([window.ids[-window.scored :].tolist() for window in windows])
    if not runner.model.decoder.steps:  # it cannot go on from a cache, so it gets each window whole
        chunk = fed.shape[1]
        gold = np.pad(gold, [(0, 0), (chunk - gold.shape[1], 0)], constant_values=PADDING)
    unscored = fed.shape[1] - gold.shape[1]
    log_probs, greedy = np.zeros(len(windows)), np.ones(len(windows), bool)
    with runner.start(None, *fed.shape) as stepper, torch.inference_mode():
        if unscored:
            stepper.advance(prefill(stepper, fed[:, :unscored]))
        for start in range(0, gold.shape[1], chunk):
            logits = stepper.advance(fed[:, unscored:][:, start : start + chunk], every=True)
            wanted = torch.from_numpy(gold[:, start : start + chunk].copy()).to(logits.device)
            nats = F.cross_entropy(
                logits.flatten(0, 1).float(), wanted.flatten(), ignore_index=PADDING, reduction="none"
            )
            log_probs -= nats.view_as(wanted).sum(1).cpu().numpy()
            greedy &= ((logits.argmax(-1) == wanted) | (wanted == PADDING)).all(1).cpu().numpy()
    return list(map(Likelihood, log_probs.tolist(), greedy.tolist(), (window.scored for window in windows)))
