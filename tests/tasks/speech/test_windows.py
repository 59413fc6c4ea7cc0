import tracemalloc

import numpy as np
import pytest

from headwise.data.spectrogram import log_mel
from headwise.tasks.speech.windows import windows_of

TIME = np.arange(40 * 16000) / 16000
NOISE = np.random.default_rng(0).normal(0, 0.1, len(TIME))
NO_VOICES = {
    "silence": 0 * TIME,
    "dither": np.round(NOISE * 10) / 32768,
    "white noise": NOISE,
    "rumble": np.fft.irfft(np.fft.rfft(NOISE) * 200 / np.arange(200, 200 + len(TIME) // 2 + 1)),
    "noise that starts and stops": NOISE * (np.abs(TIME - 20) < 9),
    "a tone": 0.5 * np.sin(2 * np.pi * 440 * TIME),
    "beeps": 0.5 * np.sin(2 * np.pi * 1000 * TIME) * (TIME % 1 < 0.3),
    "a sweep": 0.5 * np.sin(2 * np.pi * (100 + 80 * TIME) * TIME),
    "hum": sum(np.sin(2 * np.pi * 50 * harmonic * TIME) / harmonic / 9 for harmonic in range(1, 9)),
    "clicks": 0.9 * (np.arange(len(TIME)) % 8000 == 0),
}


def windows(samples):
    return list(windows_of(log_mel(np.array_split(samples, 17), 80), 3000))


@pytest.mark.parametrize("name", NO_VOICES)
def test_the_model_is_never_given(name):
    assert windows(NO_VOICES[name]) == []


@pytest.mark.parametrize("seed", range(6))
def test_each_burst_of_speech_lies_whole_in_one_window(babble, seed):
    chance, voice = np.random.default_rng(seed), babble(2.5)
    parts, bursts = [], []
    for _ in range(40):
        parts.append(
            np.zeros(int(16000 * chance.choice([0.3, 0.6, 2, 7, 45], p=[0.5, 0.3, 0.1, 0.07, 0.03])))
        )
        start = sum(map(len, parts)) // 160
        parts.append(voice[: 4000 * chance.integers(2, 11)] * chance.choice([1, 0.1]))
        bursts.append((start, start + len(parts[-1]) // 160))
    samples = np.concatenate(parts)
    found = [
        (each.start, each.start + len(each))
        for each in windows(samples + chance.normal(0, 1e-4, len(samples)))
    ]
    assert np.all(np.diff(np.ravel(found)) >= 0) and max(end - start for start, end in found) <= 3000
    for start, end in bursts:
        assert any(first <= start + 3 and end - 3 <= last for first, last in found)


@pytest.mark.parametrize("pitch", [0, 50, 60, 1000])
def test_a_voice_is_found_under_a_louder_hum_or_offset(babble, pitch):
    voice = babble(8)
    voice = 0.01 * voice / voice.std()
    hum = 0.4 * np.cos(2 * np.pi * pitch * TIME[: len(voice)])  # about 30 dB above it
    clean, hummed = (sum(each.voiced.sum() for each in windows(sound)) for sound in (voice, voice + hum))
    assert hummed > 0.9 * clean > 500


def test_memory_does_not_grow_with_the_recording(babble):
    def peak(blocks):
        tracemalloc.start()
        assert sum(1 for _ in windows_of(log_mel((block for _ in range(blocks)), 80), 3000)) >= blocks // 5
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    block = babble(6)
    assert peak(150) < 1.2 * peak(15)
