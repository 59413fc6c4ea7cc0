"""Where a recording may hold a voice, from its spectrogram alone.

A voice swells and fades with its syllables, over many pitches at once. Silence, hum, hiss and tones do not,
and Whisper invents words for them. This leans towards a voice, and leaves music and clatter to the model.
"""

import numpy as np
from scipy import ndimage

from headwise.data.spectrogram import FRAME_RATE

GROUPS = 10  # of neighbouring bands, whose loudness is followed apart
# Levels are in bels, as the spectrogram's are.
SWELL = 0.6  # above the steady sound. Steady noise wavers by less.
DEPTH = 3.0  # a band this far below its frame's loudest is no part of that sound
TONE_SHARE = 0.12  # of the bands. A tone, or a telephone's pair of them, fills fewer.
STEADY_FRAMES = 3 * FRAME_RATE // 2  # no syllable lasts so long
SHORTEST_FRAMES = 8  # and none is over so soon, as a click is
LEAST_VARIETY = 0.2  # by which the balance of the groups changes, even for speech that is buried in noise
BRIDGED_FRAMES = 30  # a gap this short lies within a phrase


def voiced(frames: np.ndarray) -> np.ndarray:
    """For each of the frames, [frames, bands], whether someone may be speaking."""
    # A hum may be far louder than the voice beside it, so only the bands that rise can set a frame's peak.
    rises = frames - ndimage.grey_opening(frames, (STEADY_FRAMES, 1)) > SWELL / 2
    peaks = np.where(rises, frames, frames.min()).max(1, keepdims=True)
    is_broad = (frames > peaks - DEPTH).mean(1) > TONE_SHARE
    levels = _levels(frames)
    steady = ndimage.grey_opening(levels, (1, STEADY_FRAMES))
    swells = is_broad & ((levels - steady).max(0) > SWELL)
    return _bridged(ndimage.binary_opening(swells, np.ones(SHORTEST_FRAMES)), BRIDGED_FRAMES)


def is_monotonous(frames: np.ndarray) -> bool:
    """Whether its louder half keeps one timbre, as a burst of noise or an alarm does, and words never do."""
    levels = _levels(frames)
    loud = levels[:, levels.mean(0) >= np.median(levels.mean(0))]
    timbres = loud - loud.mean(0)
    changes = np.abs(timbres - np.median(timbres, 1, keepdims=True)).max(0)
    return bool(np.median(changes) < LEAST_VARIETY)


def _levels(frames: np.ndarray) -> np.ndarray:
    """[groups, frames], smoothed over 50 ms. What is far too faint to hear is evened out."""
    audible = np.maximum(frames, frames.max(1, keepdims=True) - 2 * DEPTH)
    groups = np.array_split(audible, GROUPS, axis=1)
    return ndimage.uniform_filter1d(np.stack([group.mean(1) for group in groups]), 5)


def _bridged(marks: np.ndarray, gap: int) -> np.ndarray:
    """With the gaps of up to this many frames between marks filled in."""
    filled = marks.copy()
    for start, end in runs(~marks):
        if start > 0 and end < len(marks) and end - start <= gap:
            filled[start:end] = True
    return filled


def runs(marks: np.ndarray) -> list[list[int]]:
    """The start and end of each run of marks."""
    return np.flatnonzero(np.diff(marks, prepend=False, append=False)).reshape(-1, 2).tolist()
