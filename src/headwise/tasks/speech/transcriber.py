"""From a recording to its transcript: sound, spectrogram, windows, the model's readings, and the guards."""

import io
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import BinaryIO, TypeAlias

import numpy as np
from torch import Tensor

from headwise.data.audio import AudioFile
from headwise.data.spectrogram import RATE, log_mel
from headwise.engine.hardware import Runtime
from headwise.errors import HeadwiseError
from headwise.languages import closest_tag, language_of_flag, plain_tag
from headwise.pretrained.stored import StoredModel
from headwise.tasks.speech.guards import Guard
from headwise.tasks.speech.listener import ENGLISH, Listener, Reading
from headwise.tasks.speech.segment import Segment
from headwise.tasks.speech.transcript import Transcript
from headwise.tasks.speech.windows import Window, windows_of

Audio: TypeAlias = str | os.PathLike[str] | BinaryIO | np.ndarray

BEAM, MAX_BEAM = 5, 32
LOUDEST = 8  # a decoder may overshoot 1, but never by so much as samples on the scale of integers do
BATCH = 4  # windows that are searched together. The first batch also settles the language.


class Transcriber:
    """What `headwise.load` gives for Whisper. Threads may share one."""

    def __init__(self, stored: StoredModel, runtime: Runtime) -> None:
        self.name, self.listener = stored.name, Listener(stored, runtime)
        notice = self.listener.runner.runtime.notice
        self.notices = (*stored.notices, *([notice] if notice else []))

    @property
    def source_langs(self) -> tuple[str, ...]:
        """The languages that it knows, as the model spells them."""
        return tuple(self.listener.details.languages) or (ENGLISH,)

    def transcribe(
        self,
        audio: Audio,
        *,
        source_lang: str | None = None,
        beam: int | None = None,
        progress: Callable[[float, float | None], object] | None = None,
    ) -> Transcript:
        """`audio` is a path, an open binary file, or one channel of floats from -1 to 1 at 16 kHz.

        The language is detected unless it is given. `beam` is 5 by default, and 1 is greedy. `progress` is
        told, from time to time, how many seconds have been read, and how many the file says that it has.
        """
        asked, beam = self.language(source_lang), self.beam(beam)
        with ExitStack() as stack:
            blocks, samples = _blocks_of(audio, stack), 0
            total = blocks.declared_seconds if isinstance(blocks, AudioFile) else None

            def counted() -> Iterator[np.ndarray]:
                nonlocal samples
                for block in blocks:
                    samples += len(block)
                    if progress:
                        progress(samples / RATE, total)
                    yield block

            segments, language = self._segments(self._windows(counted()), asked, beam)
        seconds = samples / RATE
        # The last frame or two lie past the end.
        kept = tuple(replace(each, end=min(each.end, seconds)) for each in segments if each.start < seconds)
        is_known = asked or any(each.text for each in kept)
        damage = blocks.damage if isinstance(blocks, AudioFile) else None
        return Transcript(kept, plain_tag(language) if is_known else None, seconds, damage)

    def first_window(self, audio: Audio) -> Window | None:
        with ExitStack() as stack:
            return next(self._windows(_blocks_of(audio, stack)), None)

    def language(self, asked: str | None) -> str | None:
        """The model's code for a tag or a name. One that it does not know is an error."""
        if asked == "auto" or not (tag := language_of_flag(asked)):
            return None
        if code := closest_tag(tag, self.source_langs):
            return code
        raise HeadwiseError(
            f"{self.name} does not know the language {tag[:40]!r}. It has {', '.join(self.source_langs)}."
        )

    def beam(self, asked: int | None) -> int:
        if asked is not None and not 1 <= asked <= MAX_BEAM:
            raise HeadwiseError(f"The beam ({asked}) must be from 1 to {MAX_BEAM}.")
        return asked or BEAM

    def _windows(self, blocks: Iterable[np.ndarray]) -> Iterator[Window]:
        return windows_of(log_mel(blocks, self.listener.bands), self.listener.window_frames)

    def _segments(
        self, windows: Iterator[Window], language: str | None, beam: int
    ) -> tuple[list[Segment], str | None]:
        if not (first := list(islice(windows, BATCH))):
            return [], language
        heard = list(map(self.listener.hear, first))
        language = language or self.listener.language_of(heard)
        if len(first) < BATCH:
            return self._batch(first, language, beam, heard), language
        at_once, segments = self.listener.runner.backend.batches_at_once, []
        with ThreadPoolExecutor(at_once) as workers:
            waiting = deque([workers.submit(self._batch, first, language, beam, heard)])
            while batch := list(islice(windows, BATCH)):
                waiting.append(workers.submit(self._batch, batch, language, beam))
                if len(waiting) > at_once:  # reading goes no further ahead, which keeps memory flat
                    segments += waiting.popleft().result()
            segments += chain.from_iterable(each.result() for each in waiting)
        return segments, language

    def _batch(
        self, windows: list[Window], language: str, beam: int, heard: list[Tensor] | None = None
    ) -> list[Segment]:
        listener = self.listener

        def read_again(window: Window) -> Reading:
            return listener.read([window], [listener.hear(window)], language, beam)[0]

        guard = Guard(read_again, lambda tokens: listener.vocabulary.decode([tokens])[0], language)
        readings = listener.read(windows, heard or list(map(listener.hear, windows)), language, beam)
        return list(chain.from_iterable(map(guard.segments, windows, readings)))


def _blocks_of(audio: Audio, stack: ExitStack) -> Iterable[np.ndarray]:
    if isinstance(audio, np.ndarray):
        if audio.ndim != 1 or audio.dtype.kind != "f" or not (np.abs(audio) <= LOUDEST).all():
            raise HeadwiseError("Samples must be one channel of finite floats from -1 to 1, at 16 kHz.")
        return (audio[start : start + 5 * RATE] for start in range(0, len(audio), 5 * RATE))
    if not isinstance(audio, str | os.PathLike):
        if not hasattr(audio, "read") or isinstance(audio, io.TextIOBase):
            kind = type(audio).__name__
            raise HeadwiseError(f"Give a path, a binary file or an array of one channel, not {kind}.")
        return AudioFile(audio, "The recording")
    try:
        return AudioFile(stack.enter_context(Path(audio).open("rb")), os.fspath(audio))
    except OSError as error:
        raise HeadwiseError(f"Cannot read {os.fspath(audio)}: {error.strerror}.") from None
