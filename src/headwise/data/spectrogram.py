"""Sound as Whisper hears it: a hundred frames a second, each the loudness in some bands of pitch."""

from collections.abc import Iterable, Iterator
from functools import cache
from itertools import chain
from typing import Any

import numpy as np

RATE = 16000  # samples a second
WINDOW, HOP = 400, 160  # the samples in a frame, and from one frame to the next
FRAME_RATE = RATE // HOP
SILENCE = -10.0  # the least that a band can hold
_RANGE = 8.0  # what is this far below the loudest band, 80 dB, is all the same to the model


def log_mel(blocks: Iterable[np.ndarray], bands: int) -> Iterator[np.ndarray]:
    """Blocks of samples to blocks of frames, [frames, bands], as the base-10 logarithm of their power.

    Frame n is centred on sample n × HOP. How the samples are cut into blocks makes no difference.
    """
    pending, mirrored = np.zeros(0, np.float32), False
    for block in chain(blocks, [np.zeros(WINDOW, np.float32)]):
        pending = np.concatenate([pending, block], dtype=np.float32)
        if len(pending) < WINDOW:
            continue
        if not mirrored:
            pending, mirrored = np.pad(pending, (WINDOW // 2, 0), mode="reflect"), True
        frames = np.lib.stride_tricks.sliding_window_view(pending, WINDOW)[::HOP]
        pending = pending[len(frames) * HOP :]
        yield _log_power(frames, bands)


def model_input(frames: np.ndarray, length: int) -> np.ndarray:
    """[bands, length]: the frames and then silence, scaled to lie about zero."""
    floor = max(frames.max(initial=SILENCE) - _RANGE, SILENCE)
    padded = np.full((length, frames.shape[1]), floor, np.float32)
    np.maximum(frames, floor, out=padded[: len(frames)])
    return ((padded + 4) / 4).T


def _log_power(frames: np.ndarray, bands: int) -> np.ndarray:
    from scipy import fft

    hann = np.hanning(WINDOW + 1)[:-1].astype(np.float32)
    spectrum = fft.rfft(frames * hann)
    power = spectrum.real**2 + spectrum.imag**2
    return np.log10(np.maximum(power @ _mel_filters(bands), 10**SILENCE), order="C")


@cache
def _mel_filters(bands: int) -> Any:
    """[frequencies, bands]: triangles of equal area on Slaney's scale, which is linear up to 1 kHz.

    Nearly all of it is zeros, and a sparse product also starts no threads that --threads does not govern.
    """
    from scipy import sparse

    step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(RATE / 2 / 1000) / step, bands + 2)
    edges = np.where(mels < 15, mels * 1000 / 15, 1000 * np.exp(step * (mels - 15)))
    low, middle, high = edges[:-2], edges[1:-1], edges[2:]
    hertz = np.fft.rfftfreq(WINDOW, 1 / RATE)[:, None]
    triangles = np.minimum((hertz - low) / (middle - low), (high - hertz) / (high - middle)).clip(min=0)
    return sparse.csc_array((triangles * 2 / (high - low)).astype(np.float32))
