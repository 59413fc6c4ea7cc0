"""The guards, against a model that commits each fault on demand."""

from itertools import pairwise

import numpy as np
import pytest

from headwise.tasks.speech.guards import Guard, loop_in
from headwise.tasks.speech.listener import Phrase, Reading
from headwise.tasks.speech.windows import Window


def window(*voices, length=2000, varied=True):
    """Someone says the number of each second that lies within the `voices`."""
    voiced = np.zeros(length, bool)
    for start, end in voices or [(0, length)]:
        voiced[start:end] = True
    frames = np.where(voiced & (np.arange(length) % 100 < 90), 0, -6)
    timbre = np.sin(np.arange(length)[:, None] / 5 + np.arange(80) / 10) * varied
    return Window(0, (frames[:, None] + timbre).astype(np.float32), voiced)


def faithful(part):
    seconds = [at for at in range(len(part)) if (part.start + at) % 100 == 50 and part.voiced[at]]
    return [Phrase(max(at - 50, 0), at + 50, [(part.start + at) // 100], -0.1) for at in seconds]


def guarded(whole, model, no_speech=0.0, languages=None):
    def read(part):
        return Reading([], model(part), no_speech, languages or {"en": 1.0})

    segments = Guard(read, lambda tokens: " ".join(map(str, tokens)), "en").segments(whole, read(whole))
    times = [time for each in segments for time in (each.start, each.end)]
    assert all(a <= b for a, b in pairwise([0, *times, len(whole) / 100]))
    return " ".join(each.text for each in segments).split(), [
        flag for each in segments for flag in each.flags
    ]


ALL = list(map(str, range(20)))
FAULTS = {
    "none": lambda phrases: phrases,
    "stopping early": lambda phrases: phrases[:8],
    "starting late": lambda phrases: phrases[-8:],
    "skipping": lambda phrases: phrases[:3] + phrases[9:] if len(phrases) > 9 else phrases,
    "breaking off": lambda phrases: [*phrases[:9], *(each._replace(end=None) for each in phrases[9:10])],
    "stretching": lambda phrases: phrases if len(phrases) < 8 else [phrases[-1]._replace(start=0)],
    "looping": lambda phrases: phrases if len(phrases) < 8 else [phrases[0]._replace(tokens=[7, 8] * 40)],
}


@pytest.mark.parametrize("fault", FAULTS)
def test_another_reading_mends(fault):
    assert guarded(window(), lambda part: FAULTS[fault](faithful(part))) == (ALL, [])


def test_a_loop_that_will_not_go_is_written_once_and_flagged():
    def model(part):
        return [Phrase(at, at + 10, [1, 2], -0.1) for at in range(0, 300, 10)]

    words, flags = guarded(window(length=300), model)
    assert words[:2] == ["1", "2"] and len(words) <= 8 and "loop" in flags


def test_speech_that_stays_lost_is_flagged():
    assert guarded(window(), lambda part: faithful(part)[:5] if not part.start else []) == (
        ALL[:5],
        ["untranscribed"],
    )


def test_a_last_word_that_is_never_closed_is_kept():
    phrases = [Phrase(0, 200, [1, 2], -0.1), Phrase(200, None, [3], -0.1)]
    assert guarded(window(length=260), lambda part: phrases) == (["1", "2", "3"], [])


def test_words_in_a_silence_are_dropped():
    def model(part):
        return sorted([*faithful(part), Phrase(700, 900, [99], -0.1), Phrase(2100, 2400, [98], -0.1)])

    assert guarded(window((0, 500), (1100, 2000)), model) == (ALL[:5] + ALL[11:], [])


def test_doubts():
    def with_log_prob(log_prob):
        return lambda part: [Phrase(0, len(part), [1], log_prob)]

    short, noise = window(length=200), window(length=200, varied=False)
    assert guarded(noise, with_log_prob(-0.8)) == ([], ["untranscribed"])
    assert guarded(noise, with_log_prob(-0.2)) == (["1"], ["no-speech"])
    assert guarded(window(length=390), with_log_prob(-0.2)) == (["1"], ["omission"])
    assert guarded(short, with_log_prob(-1.5)) == (["1"], ["unsure"])
    assert guarded(short, with_log_prob(-0.8), no_speech=0.9) == ([], ["untranscribed"])
    assert guarded(short, with_log_prob(-0.2), no_speech=0.9) == (["1"], ["no-speech"])
    assert guarded(short, with_log_prob(-0.2), languages={"de": 0.95, "en": 0.05}) == (["1"], ["language"])


@pytest.mark.parametrize("seed", range(30))
def test_times_never_run_backwards_whatever_the_model_says(seed):
    chance = np.random.default_rng(seed)

    def model(part):
        times = np.sort(chance.integers(0, len(part) + 50, 2 * chance.integers(4))).tolist()
        phrases = [
            Phrase(a, b, chance.integers(2, size=chance.integers(1, 40)).tolist(), -0.3)
            for a, b in zip(times[::2], times[1::2], strict=True)
        ]
        return (
            [*phrases[:-1], phrases[-1]._replace(end=None)] if phrases and chance.random() < 0.3 else phrases
        )

    words, flags = guarded(window((30, 700), (900, 1990)), model)
    assert words or flags


def test_what_counts_as_a_loop():
    assert loop_in([5, 6, *[1, 2, 3] * 9]) == 5
    assert loop_in([1, 2] * 5) is None  # no, no, no, no, no
    assert loop_in([*range(30)] * 2) is None and loop_in([*range(30)] * 3) == 30
