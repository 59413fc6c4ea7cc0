"""Whisper's known faults, mended where another reading can mend them, and flagged where it cannot.

It invents words where nobody speaks, falls into loops, and stops or skips while someone is still speaking.
"""

from collections.abc import Callable, Iterator

import numpy as np

from headwise.data.spectrogram import FRAME_RATE
from headwise.languages import language_name
from headwise.tasks.speech.listener import Phrase, Reading
from headwise.tasks.speech.segment import Segment
from headwise.tasks.speech.voice import is_monotonous, runs
from headwise.tasks.speech.windows import MARGIN, Window

NO_SPEECH = 0.6  # OpenAI's limit for the model's own chance that nobody speaks
UNSURE = -0.6  # a mean log-probability. OpenAI's -1 lets most badly misheard speech pass.
SURE = -0.5  # words must be likelier than this to stand, where there seems to be no speech
OTHER_LANGUAGE = 0.9
LOOP_TURNS, LOOP_TOKENS = 3, 20  # a loop has at least so many of each, which leaves room for "no, no, no"
SLACK = FRAME_RATE // 2  # by which the model's timestamps may be out
LOST_FRAMES = FRAME_RATE // 2  # of voice outside every phrase, which are worth another reading
BREATH_FRAMES = 3 * FRAME_RATE // 2  # so little sound with no speech in it, beside a phrase, needs no flag
FRAMES_FOR_A_TOKEN = FRAME_RATE  # at most. Slow speech takes a third of this.
SHORTEST_TO_HALVE = 4 * FRAME_RATE
MOST_READINGS = 4  # of any one moment


class Guard:
    def __init__(
        self, read: Callable[[Window], Reading], spell: Callable[[list[int]], str], language: str
    ) -> None:
        self._read, self._spell, self._language = read, spell, language

    def segments(self, window: Window, reading: Reading, readings: int = 1) -> list[Segment]:
        """What is said in the window, given the model's latest reading of it."""
        may_retry = readings < MOST_READINGS
        phrases, looped = _without_loop(reading.phrases)
        if reading.no_speech > NO_SPEECH and _mean_log_prob(phrases) < SURE:
            if readings > 1 and window.voiced.sum() < BREATH_FRAMES:
                return []
            phrases = []
        if may_retry and not looped and _is_broken_off(phrases, window):
            phrases = phrases[:-1]  # so that its sound is read again below
        phrases = [phrase for phrase in _fitted(phrases, window) if not self._is_invented(phrase, window)]
        is_faulty = phrases and (looped or any(_is_sparse(phrase, window) for phrase in phrases))
        if is_faulty and may_retry and len(window) >= SHORTEST_TO_HALVE:
            return [each for half in window.halves() for each in self._again(half, readings)]

        found = [self._segment(window, reading, each, looped and each is phrases[-1]) for each in phrases]
        for lost in _lost(window, phrases):
            found += self._again(lost, readings) if phrases and may_retry else [_untranscribed(lost)]
        return sorted(found, key=lambda segment: segment.start)

    def _again(self, window: Window, readings: int) -> list[Segment]:
        return self.segments(window, self._read(window), readings + 1)

    def _is_invented(self, phrase: Phrase, window: Window) -> bool:
        has_words = any(map(str.isalnum, self._spell(phrase.tokens)))
        return not has_words or (phrase.log_prob < SURE and _is_noise(phrase, window))

    def _segment(self, window: Window, reading: Reading, phrase: Phrase, looped: bool) -> Segment:
        notes = {}
        if reading.no_speech > NO_SPEECH or _is_noise(phrase, window):
            notes["no-speech"] = "This may not be speech at all."
        for code, chance in reading.languages.items():
            if chance > OTHER_LANGUAGE and code != self._language:
                heard, written = language_name(code), language_name(self._language)
                notes["language"] = f"This sounds like {heard}, but is written as {written}."
        if phrase.log_prob < UNSURE:
            notes["unsure"] = "The model is unsure of these words."
        if _is_sparse(phrase, window):
            notes["omission"] = "There are too few words for so much sound."
        if looped:
            notes["loop"] = "The model kept repeating these words. They are written once."
        start, end = ((window.start + frame) / FRAME_RATE for frame in (phrase.start, phrase.end or 0))
        text = " ".join(self._spell(phrase.tokens).split())
        return Segment(start, end, text, phrase.log_prob, tuple(notes), tuple(notes.values()))


def loop_in(tokens: list[int]) -> int | None:
    """Where the first turn of the earliest loop ends."""
    row, ends = np.array(tokens), []
    for period in range(1, len(row) // LOOP_TURNS + 1):
        least = max(LOOP_TURNS * period, LOOP_TOKENS) - period
        ends += [start + period for start, end in runs(row[period:] == row[:-period]) if end - start >= least]
    return min(ends, default=None)


def _without_loop(phrases: list[Phrase]) -> tuple[list[Phrase], bool]:
    """A loop may run through many phrases, so their timestamps are not compared."""
    left = loop_in([token for phrase in phrases for token in phrase.tokens])
    if left is None:
        return phrases, False
    kept = []
    for phrase in phrases:
        if left > 0:
            kept.append(phrase._replace(tokens=phrase.tokens[:left]))
        left -= len(phrase.tokens)
    return kept, True


def _mean_log_prob(phrases: list[Phrase]) -> float:
    count = sum(len(phrase.tokens) for phrase in phrases)
    return sum(phrase.log_prob * len(phrase.tokens) for phrase in phrases) / max(count, 1)


def _fitted(phrases: list[Phrase], window: Window) -> Iterator[Phrase]:
    """Each within the window, and drawn in to its voice. One with no voice near it was invented."""
    for phrase in phrases:
        start, end = phrase.start, min(phrase.end or len(window), len(window))
        if start < end and window.voiced[max(start - SLACK, 0) : end + SLACK].any():
            (voice,) = window.voiced[start:end].nonzero()
            if voice.size:
                start, end = max(start, start + voice[0] - MARGIN // 2), min(end, start + voice[-1] + MARGIN)
            yield phrase._replace(start=int(start), end=int(end))


def _is_broken_off(phrases: list[Phrase], window: Window) -> bool:
    """Whether the last phrase was never closed, and has enough sound to be read by itself."""
    if len(phrases) < 2 or phrases[-1].end is not None:
        return False
    return window.voiced[phrases[-1].start + SLACK :].sum() >= LOST_FRAMES


def _is_noise(phrase: Phrase, window: Window) -> bool:
    part = window.part(phrase.start, phrase.end)
    return bool(part.voiced.any()) and is_monotonous(part.frames[part.voiced])


def _is_sparse(phrase: Phrase, window: Window) -> bool:
    """Whisper may skip a sentence, and stretch the timestamps of the next over it."""
    return window.voiced[phrase.start : phrase.end].sum() > FRAMES_FOR_A_TOKEN * (len(phrase.tokens) + 2)


def _lost(window: Window, phrases: list[Phrase]) -> Iterator[Window]:
    """The stretches before, between and after the phrases in which someone still seems to speak."""
    edges = [0, *(frame or 0 for phrase in phrases for frame in (phrase.start, phrase.end)), len(window)]
    for start, end in zip(edges[::2], edges[1::2], strict=True):
        # Near a phrase, a voice is probably that phrase's own.
        far = window.voiced[start + SLACK * (start > 0) : max(end - SLACK * (end < len(window)), 0)]
        if far.sum() >= LOST_FRAMES:
            yield window.part(start, end).trimmed()


def _untranscribed(window: Window) -> Segment:
    start, end = window.start / FRAME_RATE, (window.start + len(window)) / FRAME_RATE
    note = "There is sound here, but the model found no words in it."
    return Segment(start, end, "", flags=("untranscribed",), notes=(note,))
