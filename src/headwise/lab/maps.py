"""`headwise.attention_maps`: run a model on one text, picture or recording, and keep every head's weights."""

import os
from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from headwise.attention.parts import Form
from headwise.data.text import utf8_size
from headwise.data.tokenizer_vocabulary import TokenizerVocabulary
from headwise.data.vocabularies import Vocabulary
from headwise.decoding.runner import Runner
from headwise.engine.hardware import Runtime
from headwise.engine.span import Context
from headwise.errors import HeadwiseError, damaged_weights, unknown_name
from headwise.model.causality import require_autoregressive
from headwise.model.config import ModelConfig
from headwise.pretrained.directions import Languages
from headwise.tasks.encoder.encoder import Encoder
from headwise.tasks.lm.language_model import LanguageModel
from headwise.tasks.loading import load
from headwise.tasks.parsing.parser import Parser
from headwise.tasks.speech.inspection import inspect
from headwise.tasks.speech.transcriber import Transcriber
from headwise.tasks.translation.backend import EncoderDecoder
from headwise.translating.translator import Translator

if TYPE_CHECKING:
    from PIL.Image import Image

MOST_CHARACTERS = 2000
MOST_TOKENS = 128  # of a text; the maps grow with the square of this
CONTINUED_TOKENS = 20
CHOICES = 5
STACKS: dict[str, Form] = {"encoder": "bidirectional", "decoder": "causal", "cross": "cross"}
CAUTION = "A map shows where weight went. It is not an explanation of the output."

_PIECES: WeakKeyDictionary[Vocabulary, dict[bool, list[str]]] = WeakKeyDictionary()  # listing them is slow


@dataclass(frozen=True, kw_only=True)
class AttentionMaps:
    """A stack is "encoder", "decoder" or "cross". In a notebook it draws itself."""

    output: str  # the translation, continuation, tree or label
    choices: list[list[tuple[str, float]]]  # for each thing that was decided, candidates with probabilities
    queries: dict[str, list[str]]  # by stack, the token of each row
    keys: dict[str, list[str]]  # and of each column
    weights: dict[tuple[str, int], Tensor] = field(repr=False)  # by stack and layer, [heads, queries, keys]
    picture: "Image | None" = None  # as the model saw it
    spectrogram: "Image | None" = None  # of the sound that the keys span

    def _repr_html_(self) -> str:
        from headwise.lab.map_drawing import drawn  # Jinja and Pillow are slow to import

        return drawn(self.output, self.queries, self.keys, self.weights, self.picture, CAUTION)


class Facts(NamedTuple):
    task: str
    config: ModelConfig
    runtime: Runtime
    reads_pictures: bool = False
    languages: Languages = Languages()


class _Seen(NamedTuple):
    output: str
    choices: list[list[tuple[str, float]]]
    source: Sequence[str] = ()  # what the encoder read
    fed: Sequence[str] = ()  # what the decoder read
    written: Sequence[str] = ()  # and what it wrote at each of those places
    picture: "Image | None" = None
    spectrogram: "Image | None" = None


def attention_maps(
    model: Any,
    text: Any,
    *,
    off: Iterable[tuple[str, int, int]] = (),
    source_lang: str | None = None,
    target_lang: str | None = None,
) -> AttentionMaps:
    """Where each head's weight went. `model` is what `headwise.load` takes, or what it gives.

    For a model of pictures, `text` is a path, an open file or a PIL image; for Whisper it is a recording.
    `off` lists heads to switch off, each as (stack, layer, head) counted from 0. A layer with no weights over
    tokens, such as a recurrent one, has no map.
    """
    if isinstance(model, str | os.PathLike):
        model = load(model, precision="fp32")
    facts = facts_of(model)
    config = facts.config
    require_autoregressive(config, "have its attention mapped")
    if not (facts.reads_pictures or config.mel_bands):
        _check_text(text)
    if (target_lang or (source_lang and not config.mel_bands)) and not isinstance(model, Translator):
        raise HeadwiseError("Only a translator takes source_lang and target_lang. Leave them out.")
    context = Context()
    context.maps, context.head_mask = {}, _head_mask(config, off)
    if isinstance(model, Translator):
        seen = _translated(model, text, context, source_lang, target_lang)
    elif isinstance(model, LanguageModel):
        seen = _continued(model, text, context)
    elif isinstance(model, Transcriber):
        seen = _heard(model, text, context, source_lang)
    elif isinstance(model, Parser):
        seen = _parsed(model, text, context)
    else:
        seen = _predicted(model, text, context)
    sides = {"encoder": (seen.source,) * 2, "decoder": (seen.fed,) * 2, "cross": (seen.written, seen.source)}
    weights = {
        (stack, layer): recorded[0].float().cpu()
        for stack, form in STACKS.items()
        for (its_form, layer), recorded in context.maps.items()
        if its_form == form and recorded.shape[2:] == tuple(map(len, sides[stack]))
    }
    return AttentionMaps(
        output=seen.output,
        choices=seen.choices,
        queries={stack: list(sides[stack][0]) for stack in depths(config)},
        keys={stack: list(sides[stack][1]) for stack in depths(config)},
        weights=weights,
        picture=seen.picture,
        spectrogram=seen.spectrogram,
    )


def facts_of(model: object) -> Facts:
    if isinstance(model, Translator) and isinstance(backend := model.backend, EncoderDecoder):
        runner = backend.runner
        return Facts("translation", runner.config, runner.runtime, languages=backend.stored.languages)
    if isinstance(model, LanguageModel):
        return Facts("lm", model.runner.config, model.runner.runtime)
    if isinstance(model, Parser):
        return Facts("parsing", model.model.config, model.runtime)
    if isinstance(model, Transcriber):
        return Facts("speech", model.listener.runner.config, model.listener.runner.runtime)
    if isinstance(model, Encoder):
        return Facts(model.stored.task, model.stored.config, model.runner.runtime, model.reads_images)
    raise HeadwiseError(f"Give a model's name, or what headwise.load gives, not {type(model).__name__}.")


def depths(config: ModelConfig) -> dict[str, int]:
    """The layers in each stack that the model has. Of sound, only the words' attention to it is mapped."""
    if config.mel_bands:
        return {"cross": config.decoder_layers}
    encoder, decoder = config.encoder_layers, config.decoder_layers
    counts = {"encoder": encoder, "decoder": decoder, "cross": encoder and decoder}
    return {stack: count for stack, count in counts.items() if count}


def _check_text(text: object) -> None:
    if not isinstance(text, str):
        raise HeadwiseError(f"This model reads one text, as a string, not {type(text).__name__}.")
    if len(text) > MOST_CHARACTERS:
        raise HeadwiseError(f"The text has {len(text):,} characters. Shorten it to {MOST_CHARACTERS:,}.")
    if not text.strip():
        raise HeadwiseError("The text is blank. Give a sentence.")
    utf8_size(text, "The text")


def _check_length(count: int, most: int = MOST_TOKENS) -> None:
    if count > (most := min(most, MOST_TOKENS)):
        raise HeadwiseError(f"The text has {count:,} tokens, and a map takes {most:,}. Shorten it.")


def _head_mask(config: ModelConfig, off: Iterable[tuple[str, int, int]]) -> dict[tuple[str, int], Tensor]:
    mask: dict[tuple[str, int], Tensor] = {}
    layers = depths(config)
    for each in off:
        if not isinstance(each, tuple | list) or list(map(type, each)) != [str, int, int]:
            raise HeadwiseError(f"`off` is a list of heads, such as [('decoder', 0, 3)], but holds {each!r}.")
        stack, layer, head = each
        if stack not in layers:
            raise unknown_name("stack", stack, layers)
        if not (0 <= layer < layers[stack] and 0 <= head < config.heads):
            raise HeadwiseError(
                f"There is no head {tuple(each)}. Layers go from 0 to {layers[stack] - 1}, "
                f"and heads from 0 to {config.heads - 1}."
            )
        mask.setdefault((STACKS[stack], layer), torch.ones(config.heads))[head] = 0
    return mask


def _translated(
    model: Translator, text: str, context: Context, source_lang: str | None, target_lang: str | None
) -> _Seen:
    """As `translate --raw` would: the model is given the text as it stands."""
    assert isinstance(model.backend, EncoderDecoder)
    generator = model.backend.generator(model.options(source_lang, target_lang)._replace(raw=True))
    vocabulary, tokens = generator.vocabulary, generator.tokens
    source = generator.framed(vocabulary.encode([text.strip()])[0])
    _check_length(len(source), generator.max_source_tokens)
    masked = replace(generator, runner=generator.runner.with_head_mask(context.head_mask))
    [found] = masked.hypotheses([source], generator.config)
    if not found:
        raise damaged_weights()
    output = [*found[0].tokens, tokens.eos] if found[0].ended else found[0].tokens
    target = [*tokens.prefix, *output]
    log_probs = _log_probs(generator.runner, source, target[:-1], context)[-len(output) :]
    probability = log_probs[range(len(output)), output].sum().double().exp().item()
    translation, spelt = generator.candidates(found)[0].line, _spelt(vocabulary, target, target=True)
    return _Seen(
        translation, [[(translation, probability)]], _spelt(vocabulary, source), spelt[:-1], spelt[1:]
    )


def _continued(model: LanguageModel, text: str, context: Context) -> _Seen:
    """The maps are of the prompt alone, and the output is its likeliest continuation."""
    if model.stored.config.encoder_layers:
        raise HeadwiseError("For an encoder-decoder's maps, load it as a translator: leave out task='lm'.")
    ids, vocabulary = model.encode([text])[0], model.stored.vocabulary
    _check_length(len(ids))
    masked = copy(model)
    masked.runner = model.runner.with_head_mask(context.head_mask)
    output = masked.generate(text, temperature=0, max_tokens=CONTINUED_TOKENS).text
    likeliest = _log_probs(model.runner, None, ids, context)[-1, : len(vocabulary)].topk(CHOICES)
    words = _spelt(vocabulary, likeliest.indices.tolist())
    choices = list(zip(words, likeliest.values.exp().tolist(), strict=True))
    return _Seen(output, [choices], fed=_spelt(vocabulary, ids))


def _parsed(model: Parser, text: str, context: Context) -> _Seen:
    """Each of the decoder's positions is named for the step that it chose."""
    tree, words, steps = model.inspect(text, context)
    _check_length(len(words[1:-1]))  # without the start and end tokens
    return _Seen(tree, [], words, steps, steps)


def _heard(model: Transcriber, audio: Any, context: Context, source_lang: str | None) -> _Seen:
    """A row is a word, and a column is a moment."""
    from PIL.Image import fromarray

    found = inspect(model, audio, context, source_lang)
    times, shades = [f"{time:.2f} s" for time in found.times], (255 * found.spectrogram).astype("uint8")
    return _Seen(found.text, [], times, written=found.words, spectrogram=fromarray(shades))


def _predicted(model: Encoder, item: Any, context: Context) -> _Seen:
    """A classifier's label, or a masked model's words."""
    stored = model.stored
    if not model.reads_images:
        _check_length(len(stored.vocabulary.encode([item])[0]))
    seen = model.inspect(item, context, top=CHOICES)
    choices = [[(choice.text, choice.probability) for choice in each] for each in seen.choices]
    if seen.picture is None:
        source = _spelt(stored.vocabulary, seen.ids)
    else:
        side = range(seen.picture.width // stored.config.patch_size)
        source = ["class", *(f"row {row}, column {column}" for row in side for column in side)]
    return _Seen(", ".join(each[0][0] for each in choices), choices, source, picture=seen.picture)


@torch.inference_mode()
def _log_probs(runner: Runner, source: list[int] | None, target: list[int], context: Context) -> Tensor:
    """Of what follows each token of the target, [T, V]. This is the pass that records the maps."""

    def batch(ids: list[int]) -> tuple[Tensor, Tensor]:
        row = torch.tensor([ids], device=runner.runtime.device)
        return row, torch.ones_like(row, dtype=torch.bool)

    with runner.runtime.autocast():
        source_ids, source_real = batch(source) if source else (None, None)
        hidden = runner.model.decode(source_ids, source_real, *batch(target), context)
        return runner.model.logits(hidden).float().log_softmax(-1)


def _spelt(vocabulary: Vocabulary, ids: Sequence[int], target: bool = False) -> list[str]:
    """Each token as the text that it stands for, with a space where a piece has ▁ or Ġ."""
    sides = _PIECES.setdefault(vocabulary, {})
    if target not in sides:
        sides[target] = vocabulary.pieces(target)

    def spelling(number: int) -> str:
        piece = sides[target][number] if number < len(sides[target]) else f"<unused{number}>"
        if "▁" in piece or not isinstance(vocabulary, TokenizerVocabulary):
            return piece.replace("▁", " ")
        text = vocabulary.decode([[number]])[0]  # nothing for a special token
        return text if text and "\ufffd" not in text else piece

    return list(map(spelling, ids))
