"""What Firefox's engine needs besides weights: a shortlist, each product's range, and a head that aligns.

Mozilla takes all three from the training corpus. A model folder has none, so here the model itself is asked.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from headwise.decoding.backends.plain import Sources
from headwise.decoding.beam import SearchConfig, Tokens
from headwise.decoding.runner import Runner
from headwise.decoding.stepper import PADDING, pad
from headwise.engine.layers import Linear
from headwise.engine.span import Context
from headwise.model.transformer import Transformer
from headwise.pretrained.lexicon import LexicalShortlist
from headwise.pretrained.stored import StoredModel

FIRST = BEST = 50  # as in Mozilla's, whose file is named for them
OUTPUT = "output"  # among the names of products, the one that scores tokens
_PROBE_ROWS, _PROBE_STEPS = 256, 4
_COMMONEST, _SOURCES_FOR_EACH_TARGET = 1000, 4
_LONGEST_RANDOM_ROW = 24
_BATCHES, _BATCH_SENTENCES = 16, 4


def make_shortlist(model: StoredModel, runner: Runner, rows: int) -> LexicalShortlist:
    """Each source token is translated alone, and lists the tokens that were likeliest at any step.

    Each target token is also listed by the sources that make it likeliest, so none is out of reach. That
    leaves out what only context calls for, such as case endings. So random rows are translated too, and
    what they lack is listed by the end token, which every sentence has, with the tokens that are likeliest
    overall. `rows` is the size of the exported source table, which may end in fillers.
    """
    sources, size, end = len(model.vocabulary.pieces()), len(model.vocabulary), model.tokens.eos
    lists: list[set[int]] = []
    overall = torch.zeros(size)
    top_scores, top_sources = torch.zeros(0, size), torch.zeros(0, size, dtype=torch.long)
    for tokens in torch.arange(sources).split(_PROBE_ROWS):
        scores = _likeliest(model, runner, tokens.tolist())[:, :size]
        lists += map(set, scores.topk(min(BEST, size)).indices.tolist())
        overall += scores.sum(0)
        top_scores, places = torch.cat([top_scores, scores]).topk(_SOURCES_FOR_EACH_TARGET, dim=0)
        top_sources = torch.cat([top_sources, tokens[:, None].expand_as(scores)]).gather(0, places)
    for target, best_sources in enumerate(top_sources.T.tolist()):
        for source in best_sources:
            lists[source].add(target)
    random_rows = _random_rows(model, sources)
    for row, written in zip(random_rows, _translated(model, runner, random_rows), strict=True):
        lists[end] |= set(written).difference(*(lists[token] for token in row))
    lists[end] |= {end, *overall.topk(min(_COMMONEST, size)).indices.tolist()}
    # Marian takes an empty last list for damage.
    lists += [{end}] * (rows - sources)
    banned = set(model.tokens.banned)
    return LexicalShortlist.of([sorted(each - banned) for each in lists], FIRST, BEST)


def _likeliest(model: StoredModel, runner: Runner, tokens: Sequence[int]) -> Tensor:
    """[tokens, V]: each target's greatest probability over the first greedy steps."""
    fed, steps = np.full((len(tokens), 1), model.tokens.start[0]), []
    with runner.start([[token, model.tokens.eos] for token in tokens], len(tokens), _PROBE_STEPS) as stepper:
        for _ in range(_PROBE_STEPS):
            steps.append(stepper.advance(fed).float().softmax(-1))
            fed = steps[-1].argmax(-1, keepdim=True).numpy()
    return torch.stack(steps).amax(0)


def _random_rows(model: StoredModel, count: int) -> Sources:
    random, pieces = np.random.default_rng(0), len(model.vocabulary.pieces())
    lengths = random.integers(1, min(_LONGEST_RANDOM_ROW, model.max_source_tokens), count, endpoint=True)
    return [[*random.integers(pieces, size=length).tolist(), model.tokens.eos] for length in lengths]


def _translated(model: StoredModel, runner: Runner, sources: Sources) -> list[list[int]]:
    special = model.tokens
    tokens = Tokens(special.start, special.eos, model.config.vocab_size, special.banned)
    search = SearchConfig(beam=1, max_length_ratio=1.5, max_length_extra=4)
    return [best.tokens for best, *_ in runner.search(sources, tokens, search)]


def _forced(
    transformer: Transformer,
    model: StoredModel,
    sources: Sources,
    targets: Sources,
    context: Context | None = None,
) -> Tensor:
    """The decoder's output at each step of writing these targets."""
    source = torch.tensor(pad(sources))
    target = torch.tensor(pad([[*model.tokens.start, *each] for each in targets]))
    return transformer.decode(source, source != PADDING, target, target != PADDING, context)


@torch.inference_mode()
def input_ranges(model: StoredModel, runner: Runner) -> dict[str, float]:
    """For each product, the size at which its input is clipped.

    By Mozilla's rule, that is the mean of the batches' peaks, plus 1.1 deviations.
    """
    peaks: dict[str, list[float]] = defaultdict(list)
    transformer = Transformer(model.config, model.weights).eval()

    def note(name: str, x: Tensor) -> Tensor:
        peaks[name].append(float(x.abs().max()))
        return x

    change_inputs(transformer, note)
    sources = _random_rows(model, _BATCHES * _BATCH_SENTENCES)
    targets = _translated(model, runner, sources)
    for first in range(_BATCHES):
        transformer.logits(_forced(transformer, model, sources[first::_BATCHES], targets[first::_BATCHES]))
    return {name: float(np.mean(each) + 1.1 * np.std(each)) or 1.0 for name, each in peaks.items()}


@torch.inference_mode()
def aligning_head(model: StoredModel, runner: Runner, sources: Sources) -> tuple[int, int]:
    """The layer and head that, on writing a token, most often look at the source that alone would give it.

    Firefox puts a page's links and emphasis where one head of cross-attention looks. Mozilla trains a head
    for that, and here the best one is found. It takes real sentences: on random rows, good heads score alike.
    """
    config, sources = model.config, sources or _random_rows(model, _BATCHES)
    transformer = Transformer(config, model.weights).eval()
    agreement = torch.zeros(config.decoder_layers, config.heads)
    for source, target in zip(sources, _translated(model, runner, sources), strict=True):
        context = Context()
        context.maps = {}
        _forced(transformer, model, [source], [target], context)
        maps = torch.cat([context.maps["cross", layer] for layer in range(config.decoder_layers)])
        alone = _likeliest(model, runner, source)[:, target]  # [S, T]
        # What every source would give, such as an article, aligns nothing.
        links = alone - alone.mean(0)
        agreement += links[maps[:, :, :-1].argmax(-1), torch.arange(len(target))].sum(-1)
    return divmod(int(agreement.argmax()), config.heads)


def change_inputs(model: Transformer, change: Callable[[str, Tensor], Tensor]) -> None:
    """From now on, each product's input goes through `change`, with the name of its module or OUTPUT."""
    products = {name: module for name, module in model.named_modules() if isinstance(module, Linear)}
    for name, module in (products | {OUTPUT: model.word_head}).items():
        module.register_forward_pre_hook(lambda _, inputs, name=name: change(name, inputs[0]))
