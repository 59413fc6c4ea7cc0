"""`headwise shortlist`: fit a screen to a model's own translations, and keep it if they hardly change."""

import heapq
import os
import random
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor

from headwise.data.corpus import open_corpus, table_reader
from headwise.data.text import read_lines
from headwise.decoding.stepper import PADDING, pad
from headwise.engine.hardware import choose_runtime
from headwise.errors import HeadwiseError, damaged_weights
from headwise.files import atomic, read_json, require_writable
from headwise.model.folder import CONFIG
from headwise.model.screen import BREADTHS, Screen, write_screens
from headwise.pretrained.opening import open_model
from headwise.pretrained.own import write_own
from headwise.pretrained.stored import StoredModel
from headwise.tasks.translation.backend import EncoderDecoder
from headwise.tasks.translation.generator import SequenceGenerator
from headwise.tasks.translation.shortlists import screened
from headwise.translating.backend import Options

FEWEST_SENTENCES, MOST_SENTENCES = 200, 1000  # half are held out
SMALLEST_VOCABULARY = 8 * BREADTHS[0]  # a smaller one is as quickly scored whole
MOST_MISSED = 0.001  # of the held-out tokens
_NARROWING = 4  # the model's width over the screen's
_SHRINKAGE = 0.4  # of the states' covariance, since other text takes directions that the sample did not
_OPTIMISM = 3.0  # deviations of its own error that are added to each token's estimate
_WEIGHED_STATES = 2048
_BATCH = 32


@dataclass(frozen=True)
class Made:
    folder: str
    target_lang: str | None
    rank: int
    scored_tokens: int  # about so many at each step
    vocab_size: int
    sentences: int  # that were held out
    same_outputs: int  # in greedy search
    beam: int  # the model's own, at which near ties may fall the other way
    same_at_beam: int
    speed_up: float


def make_shortlist(
    model: str | os.PathLike[str],
    data: Sequence[str],
    out: Path | None = None,
    *,
    source_lang: str | None = None,
    target_lang: str | None = None,
    encoding: str = "utf-8",
    threads: int | None = None,
) -> Made:
    """The arguments are those of `headwise shortlist`."""
    _check_destination(model, out)
    stored = open_model(model)
    backend = EncoderDecoder(
        replace(
            stored, search={**stored.search, "jacobi": None, "no_repeat_ngram": None, "shortlist": False}
        ),
        choose_runtime("cpu", "int8", threads, training=False),
    )
    _require_gain(stored, backend)
    whole = backend.generator(Options(source_lang=source_lang, target_lang=target_lang, beam=1))
    direction = whole.direction
    texts = _sample(_sources(data, direction.source_lang, direction.target_lang, encoding), data)
    rows = [whole.framed(row[: whole.room]) for row in stored.vocabulary.encode(texts)]
    held_out = rows[1::2]

    table = stored.weights[f"tables.{'target' if stored.config.tie_embeddings else 'output'}.weight"]
    bias = stored.weights["output_bias"] if stored.config.output_bias else torch.zeros(len(table))
    screen = fit_screen(_states(whole, rows[::2]), table, bias)
    wanted, whole_seconds = _timed(whole, held_out)
    for breadth in BREADTHS:
        screen = screen._replace(breadth=breadth)
        found, seconds = _timed(replace(whole, shortlist=screened(stored, screen)), held_out)
        same = sum(a == b for a, b in zip(found, wanted, strict=True))
        # An output differs from its first missed token on.
        if len(wanted) - same <= MOST_MISSED * sum(len(each) + 1 for each in wanted):
            break
    else:
        raise HeadwiseError(
            f"Even the longest shortlist changes {len(wanted) - same} of {len(wanted)} translations, so none "
            "was written. Give more text, or use the model without one."
        )
    wide = replace(whole, config=replace(whole.config, beam=backend.default_beam))
    outputs = (
        _translated(each, held_out) for each in (wide, replace(wide, shortlist=screened(stored, screen)))
    )
    agreement = len(wanted), same, wide.config.beam, sum(a == b for a, b in zip(*outputs, strict=True))
    _store(stored, {**stored.screens, direction.target_lang or "": screen}, Path(model), out)
    sizes = len(screen.projection), breadth // 2, len(table)
    return Made(str(out or model), direction.target_lang, *sizes, *agreement, whole_seconds / seconds)


@torch.inference_mode()
def fit_screen(states: Tensor, table: Tensor, bias: Tensor) -> Screen:
    """The narrow layer whose logits have the least squared error on states like these.

    Likely tokens count for more. The estimates are raised by their error, so that a token that is poorly
    estimated is scored, and then all lowered alike, so that those which fail add up to their true sum.
    """
    width = table.shape[1]
    rank, mean = max(width // _NARROWING // 16, 1) * 16, states.mean(0)
    some = states[:: max(len(states) // _WEIGHED_STATES, 1)].split(8 * _BATCH)
    frequency = torch.stack([torch.addmm(bias, part, table.T).softmax(1).mean(0) for part in some]).mean(0)
    weighted = table * (frequency[:, None] + 1e-6) ** 0.25

    variances, axes = torch.linalg.eigh(states.T.cov().double())
    deviations = (variances + _SHRINKAGE * variances.mean() + 1e-12).sqrt()
    from_white, to_white = axes * deviations, axes / deviations
    _, directions = torch.linalg.eigh(from_white.T @ (weighted.T @ weighted).double() @ from_white)
    projection = (to_white @ directions).T.float()  # least important first
    turned = table @ (from_white @ directions).float()
    errors = turned[:, :-rank].norm(dim=1) * ((states - mean) @ projection[:-rank].T).square().mean().sqrt()

    projection, narrow = projection[-rank:].contiguous(), turned[:, -rank:].half().float()
    offsets = bias + table @ mean + _OPTIMISM * errors.nan_to_num()
    screen = Screen(projection, -projection @ mean, narrow, offsets, BREADTHS[0])
    return screen._replace(bias=offsets - _excess(screen, some[0], table, bias))


def _excess(screen: Screen, states: Tensor, table: Tensor, bias: Tensor) -> Tensor:
    """In nats, how far the estimates overstate the probability of the tokens that fail."""
    estimates, logits = screen.estimates(states), torch.addmm(bias, states, table.T)
    passing = estimates.topk(screen.breadth // 2).indices
    totals = logits.logsumexp(1, keepdim=True)
    estimated, true = ((each - totals).scatter(1, passing, -torch.inf) for each in (estimates, logits))
    return estimated.logsumexp((0, 1)) - true.logsumexp((0, 1))


@torch.inference_mode()
def _states(generator: SequenceGenerator, sources: list[list[int]]) -> Tensor:
    """The decoder's output at each step of its own translations."""
    prefix, states = list(generator.tokens.prefix), []
    outputs = [prefix + each for each in _translated(generator, sources)]
    for first in range(0, len(sources), _BATCH):
        source, target = (torch.tensor(pad(side[first : first + _BATCH])) for side in (sources, outputs))
        real = source != PADDING, target != PADDING
        states.append(
            generator.runner.model.decode(source.clamp(min=0), real[0], target.clamp(min=0), real[1])
        )
    return torch.cat(states)


def _translated(generator: SequenceGenerator, sources: list[list[int]]) -> list[list[int]]:
    found = generator.hypotheses(sources, generator.config)
    if not all(found):
        raise damaged_weights()
    return [best.tokens if best.ended else best.tokens[:-1] for (best,) in found]


def _timed(generator: SequenceGenerator, sources: list[list[int]]) -> tuple[list[list[int]], float]:
    _translated(generator, sources[:1])  # which compiles its kernels
    began = time.process_time()
    return _translated(generator, sources), time.process_time() - began


def _sources(
    data: Sequence[str], source_lang: str | None, target_lang: str | None, encoding: str
) -> Iterable[str]:
    if len(data) == 1 and not table_reader(data[0]):
        return read_lines(data[0], encoding)
    return (source for source, _ in open_corpus(data, source_lang, target_lang, encoding).pairs())


def _sample(texts: Iterable[str], names: Sequence[str]) -> list[str]:
    """From all through the text, which may be too large for memory."""
    order = random.Random(0)
    sample = heapq.nsmallest(MOST_SENTENCES, filter(str.strip, texts), key=lambda _: order.random())
    distinct = list(dict.fromkeys(sample))
    if len(distinct) < FEWEST_SENTENCES:
        raise HeadwiseError(
            f"A shortlist needs {FEWEST_SENTENCES} different sentences, one on each line, "
            f"and {' and '.join(names)} gave {len(distinct)}."
        )
    return distinct


def _require_gain(model: StoredModel, backend: EncoderDecoder) -> None:
    if model.config.is_parallel or backend.runner.backend.name != "int8":
        raise HeadwiseError(
            f"Only the int8 engine's beam search takes a shortlist, and {model.name} is run in another way."
        )
    if model.config.vocab_size < SMALLEST_VOCABULARY:
        raise HeadwiseError(
            f"{model.name} has only {model.config.vocab_size:,} pieces, which are as quickly scored whole."
        )


def _check_destination(model: str | os.PathLike[str], out: Path | None) -> None:
    described = Path(model, CONFIG)
    if out is None and not (described.is_file() and "format_version" in read_json(described)):
        raise HeadwiseError(
            f"{model} is not a folder of headwise's, so the shortlist cannot be kept in it. "
            "Give --out, for a copy of the model that has one."
        )
    if out is not None and out.exists():
        raise HeadwiseError(
            f"{out} already exists. To add a language to it, name it as MODEL, with no --out."
        )
    require_writable(out.parent if out else Path(model))


def _store(model: StoredModel, screens: dict[str, Screen], folder: Path, out: Path | None) -> None:
    if out is None:
        write_screens(folder, screens)
        return
    with atomic(out) as partial:
        partial.mkdir(parents=True)
        write_own(partial, model)
        write_screens(partial, screens)
