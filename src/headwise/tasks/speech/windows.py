"""Cutting a recording into the windows that the model hears, at pauses, so that no edge divides a word.

Windows do not depend on each other's text. So they share batches, and an error cannot spread.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from headwise.data.spectrogram import FRAME_RATE
from headwise.tasks.speech.voice import STEADY_FRAMES, runs, voiced

MARGIN = FRAME_RATE // 2  # kept on each side of a voice, for the faint sounds that begin and end words
LONG_PAUSE = 5 * FRAME_RATE  # ends a window, since Whisper may stop at one, or fill it with words


@dataclass(frozen=True, eq=False)
class Window:
    start: int  # in frames of the recording
    frames: np.ndarray  # [frames, bands]
    voiced: np.ndarray  # [frames]

    def __len__(self) -> int:
        return len(self.frames)

    def part(self, start: int, end: int | None = None) -> "Window":
        return Window(self.start + start, self.frames[start:end], self.voiced[start:end])

    def trimmed(self) -> "Window":
        """Without the quiet at its ends. With no voice in it, nothing is left."""
        (marks,) = self.voiced.nonzero()
        if not marks.size:
            return self.part(0, 0)
        return self.part(max(int(marks[0]) - MARGIN, 0), int(marks[-1]) + MARGIN)

    def best_pause(self, earliest: int, latest: int) -> int:
        """The middle of the quietest stretch. Loudness is judged over a word's length and over a breath's."""
        loudness = self.frames.max(1)
        near, far = (ndimage.uniform_filter1d(loudness, size) for size in (15, 60))
        return earliest + int((near + far + self.voiced)[earliest:latest].argmin())

    def halves(self) -> list["Window"]:
        middle = self.best_pause(len(self) // 3, 2 * len(self) // 3)
        return [half for half in (self.part(0, middle).trimmed(), self.part(middle).trimmed()) if len(half)]


def windows_of(blocks: Iterable[np.ndarray], longest: int) -> Iterator[Window]:
    """From blocks of a spectrogram, windows of at most `longest` frames that hold all of its voices."""
    pending: list[np.ndarray] = []
    start, enough = 0, longest + STEADY_FRAMES  # a voice is told from what follows it, too
    for block in blocks:
        pending.append(block)
        while sum(map(len, pending)) >= enough:
            frames = np.concatenate(pending) if len(pending) > 1 else pending[0]
            window, used = _first_window(start, frames[:enough], longest)
            pending, start = [frames[used:]], start + used
            if len(window):
                yield window
    frames = np.concatenate(pending) if pending else np.zeros(0)
    while len(frames):
        window, used = _first_window(start, frames, longest)
        frames, start = frames[used:], start + used
        if len(window):
            yield window


def _first_window(start: int, frames: np.ndarray, longest: int) -> tuple[Window, int]:
    """A window, which is empty if the frames begin with a wait, and how many frames are then done with."""
    whole = Window(start, frames, voiced(frames))
    pauses, end = runs(~whole.voiced), len(whole)
    if pauses and pauses[0][0] == 0:
        if pauses[0][1] == end:
            return whole.part(0, 0), min(end, longest)
        if pauses[0][1] > 2 * MARGIN:  # look again from just before the voice, so as to fill the window
            return whole.part(0, 0), pauses[0][1] - MARGIN
    if long := [first for first, last in pauses if last - first >= LONG_PAUSE and first + MARGIN <= longest]:
        end = long[0] + MARGIN
    elif end > longest:
        end = whole.best_pause(2 * longest // 3, longest)
    return whole.part(0, end).trimmed(), end
