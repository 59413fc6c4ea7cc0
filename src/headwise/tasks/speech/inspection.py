"""Which sound each word attended to, in the first window of a recording."""

from copy import copy
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from headwise.attention import Span
from headwise.data.spectrogram import FRAME_RATE, model_input
from headwise.documents.formats.cue_text import gap_between
from headwise.engine.span import Context
from headwise.errors import HeadwiseError
from headwise.model.sound import STRIDE
from headwise.model.transformer import Memory
from headwise.tasks.speech.listener import Listener
from headwise.tasks.speech.transcriber import BEAM, Audio, Transcriber

POOLED = 4  # positions in each column, which makes 80 ms


class Inspection(NamedTuple):
    text: str
    words: list[str]
    times: list[float]  # at which each column starts, in seconds
    spectrogram: np.ndarray  # [bands, frames], from 0 to 1, with the highest pitch first


def inspect(transcriber: Transcriber, audio: Audio, context: Context, source_lang: str | None) -> Inspection:
    """An unguarded reading. `context.maps` gets cross-attention, [1, heads, words, times]."""
    language, listener = transcriber.language(source_lang), copy(transcriber.listener)
    if (window := transcriber.first_window(audio)) is None:
        raise HeadwiseError("No speech was found in the recording.")
    listener.runner = listener.runner.with_head_mask(context.head_mask)
    heard = listener.hear(window)
    language = language or listener.language_of([heard])
    (reading,) = listener.read([window], [heard], language, BEAM)
    tokens = [*listener.prompt(language), *reading.tokens]
    if not (words := _words(listener, tokens)):
        raise HeadwiseError("The model found no words in the recording.")
    _record(listener, heard, tokens, context)

    columns = -(-len(window) // (STRIDE * POOLED))
    assert context.maps is not None
    for place, weights in context.maps.items():
        if place[0] == "cross":  # a token is written from the place before its own
            by_word = torch.stack([weights[:, :, [at - 1 for at in word]].mean(2) for word in words], 2)
            pooled = F.pad(by_word, (0, -by_word.shape[-1] % POOLED)).unflatten(-1, (-1, POOLED)).sum(-1)
            context.maps[place] = pooled[..., :columns]
    spell, sound = listener.vocabulary.decode, model_input(window.frames, columns * STRIDE * POOLED)[::-1]
    return Inspection(
        spell([[tokens[at] for word in words for at in word]])[0].strip(),
        spell([[tokens[at] for at in word] for word in words]),
        [(window.start + column * STRIDE * POOLED) / FRAME_RATE for column in range(columns)],
        (sound - sound.min()) / np.ptp(sound),
    )


def _words(listener: Listener, tokens: list[int]) -> list[list[int]]:
    """The places of each word's tokens. In Chinese or Japanese, each whole character ends a word."""
    words: list[list[int]] = []
    is_closed = True
    for place, token in enumerate(tokens):
        if token >= listener.tokens.eos:
            is_closed = True
            continue
        if is_closed or listener.vocabulary.starts_word(token):
            words.append([])
        words[-1].append(place)
        last = listener.vocabulary.decode([[tokens[at] for at in words[-1]]])[0][-1:]
        is_closed = not gap_between(last, last)
    return words


@torch.inference_mode()
def _record(listener: Listener, heard: Tensor, tokens: list[int], context: Context) -> None:
    model, runtime = listener.runner.model, listener.runner.runtime
    fed = torch.tensor([tokens[:-1]], device=runtime.device)
    everywhere = torch.ones(1, len(heard), dtype=torch.bool, device=runtime.device)
    with runtime.autocast():
        memory = Memory(heard[None], Span.over(everywhere, context))
        model.decoder(model.embed(fed, "target"), Span.over(fed >= 0, context), memory)
