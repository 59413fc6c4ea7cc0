"""whisper-tiny, on people's voices."""

import numpy as np
import pytest
import torch
import transformers

import headwise
from headwise.data.audio import AudioFile
from headwise.data.recordings import read_recordings
from headwise.data.spectrogram import model_input
from headwise.tasks.speech.scoring import word_errors

pytestmark = pytest.mark.hub
TINY = "openai/whisper-tiny"


@pytest.fixture(scope="module")
def tiny():
    return headwise.load(TINY, device="cpu")


@pytest.fixture(scope="module")
def recordings(shared_data):
    return {
        each.path.stem: each for each in read_recordings([str(shared_data / "speech" / "transcripts.tsv")])
    }


def samples_of(recording):
    with recording.path.open("rb") as file:
        return np.concatenate(list(AudioFile(file, "")))


def test_greedy_tokens_are_those_of_transformers(recordings):
    exact = headwise.load(TINY, device="cpu", precision="fp32")
    window, listener = exact.first_window(recordings["1688-142285-0000"].path), exact.listener
    (ours,) = listener.read([window], [listener.hear(window)], "en", beam=1)
    oracle = transformers.WhisperForConditionalGeneration.from_pretrained(TINY)
    features = torch.from_numpy(model_input(window.frames, 3000))[None]
    theirs = oracle.generate(features, language="en", return_timestamps=True)
    assert len(ours.phrases) > 1 and ours.tokens == theirs[0].tolist()


@pytest.mark.parametrize("name", ["de-thorsten-3", "fr-picovoice", "533-1066-0008"])
def test_the_language_is_detected(tiny, recordings, name):
    said, transcript = recordings[name], tiny.transcribe(recordings[name].path)
    assert transcript.language == said.language
    assert word_errors([said.text], [transcript.text]).word_error_rate < 25
    assert [each.flags for each in transcript.segments if each.flags] == []


def test_the_wrong_language_is_flagged(tiny, recordings):
    transcript = tiny.transcribe(recordings["de-thorsten-3"].path, source_lang="en")
    assert "language" in transcript.segments[0].flags


@pytest.mark.parametrize("lead", [0, 7.3])
def test_no_speech_is_lost_at_the_edges_of_windows(tiny, recordings, lead):
    clips = [recordings[f"1688-142285-000{number}"] for number in range(9)]
    samples = np.concatenate([np.zeros(int(16000 * lead), np.float32), *map(samples_of, clips)])
    errors = word_errors([" ".join(clip.text for clip in clips)], [tiny.transcribe(samples).text])
    assert errors.deletions <= 6 and errors.word_error_rate < 22


def test_speech_after_long_noise_has_its_time_and_the_noise_no_words(tiny, recordings):
    speech = samples_of(recordings["533-1066-0008"])
    samples = np.random.default_rng(0).normal(0, 0.003, 120 * 16000)
    samples[70 * 16000 :][: len(speech)] += speech
    transcript = tiny.transcribe(samples)
    assert "peaceful night" in transcript.text
    assert 69.5 < transcript.segments[0].start < 71 and 74 < transcript.segments[-1].end < 75.6


def test_noise_that_swells_like_a_voice_gets_no_words(tiny):
    time = np.arange(12 * 16000) / 16000
    noise = np.random.default_rng(0).normal(0, 0.1, len(time))
    keypad = 0.2 * (np.sin(2 * np.pi * 697 * time) + np.sin(2 * np.pi * 1209 * time)) * (time % 0.4 < 0.2)
    for samples in noise * (time % 2 < 0.5), noise * (1 + np.sin(6 * np.pi * time)), keypad:
        assert tiny.transcribe(samples).text == ""


def test_words_attend_to_their_sound_in_order(tiny, recordings):
    maps = headwise.attention_maps(tiny, recordings["533-1066-0008"].path)
    moments = maps.weights["cross", 2][2].argmax(1)  # one of the heads that OpenAI aligns words by
    assert "".join(maps.queries["cross"]).strip() == maps.output
    assert (moments.diff() >= 0).all() and moments[-1] - moments[0] > 30
