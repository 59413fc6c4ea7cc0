"""A Whisper of random weights, which writes nonsense by the rules."""

import json
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import pytest
import srt
import torch

import headwise
from headwise import HeadwiseError


@pytest.fixture(scope="module")
def transcriber(toy_whisper):
    return headwise.load(toy_whisper, device="cpu", precision="fp32")


@pytest.fixture
def run(cli, toy_whisper, babble, write_sound, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_sound(tmp_path / "a.wav", babble(5))
    write_sound(tmp_path / "b.flac", babble(1), codec="flac")
    return lambda *arguments, command="transcribe": cli(
        command, toy_whisper, *arguments, "--precision", "fp32"
    )


def test_int8_follows_fp32(toy_whisper, transcriber, babble):
    def logits(listener):
        windows = transcriber.first_window(babble(5)), transcriber.first_window(babble(1))
        with listener.runner.start(list(map(listener.hear, windows)), 2, 4) as stepper:
            return stepper.advance(np.array([[*listener.prompt("en"), 5]] * 2), every=True)

    fast = headwise.load(toy_whisper, device="cpu", precision="int8").listener
    exact, rounded = logits(transcriber.listener), logits(fast)
    assert fast.runner.backend.name == "int8"
    assert (exact - rounded).norm() < 0.05 * exact.norm()
    assert (exact - rounded).norm() < 0.5 * (exact - exact.flip(0)).norm()  # so the sound is what it heard


def test_threads_and_batches_change_nothing(toy_whisper, babble, monkeypatch):
    samples, threads = babble(40), torch.get_num_threads()
    alone = headwise.load(toy_whisper, device="cpu", precision="int8", threads=1).transcribe(
        samples, source_lang="en", beam=2
    )
    times = [time for each in alone.segments for time in (each.start, each.end)]
    assert alone.text and all(a <= b for a, b in pairwise([0, *times, 40]))
    monkeypatch.setattr("headwise.tasks.speech.transcriber.BATCH", 1)
    shared = headwise.load(toy_whisper, device="cpu", precision="int8", threads=2)
    with ThreadPoolExecutor(2) as callers:
        both = list(callers.map(lambda _: shared.transcribe(samples, source_lang="en", beam=2), range(2)))
    torch.set_num_threads(threads)
    assert both == [alone, alone]


def test_a_model_of_english_alone_is_told_no_language(toy_whisper, tmp_path, babble):
    folder = shutil.copytree(toy_whisper, tmp_path / "english")
    (folder / "generation_config.json").write_text('{"is_multilingual": false}')
    for precision in "fp32", "int8":
        english = headwise.load(folder, device="cpu", precision=precision)
        assert len(english.listener.prompt("en")) == 1 and english.transcribe(babble(9)).language == "en"
    with pytest.raises(HeadwiseError, match="does not know the language 'de'"):
        english.transcribe(babble(2), source_lang="German")


def test_samples(transcriber):
    for length in 0, 1, 399, 20_000:
        assert transcriber.transcribe(np.zeros(length)) == headwise.Transcript((), None, length / 16000)
    for wrong in np.zeros((2, 99)), np.zeros(99, np.int16), np.full(99, np.nan), b"RIFF":
        with pytest.raises(HeadwiseError, match="one channel"):
            transcriber.transcribe(wrong)


def test_each_format(run, transcriber, tmp_path):
    wanted = transcriber.transcribe("a.wav")
    assert wanted.text and run("a.wav")[1].split() == wanted.text.split()
    assert run("a.wav", "--format", "vtt")[1] == wanted.vtt()
    assert run("a.wav", "-o", "a.srt")[0] == 0 and (tmp_path / "a.srt").read_bytes().decode() == wanted.srt()
    first, second = map(json.loads, run("a.wav", "b.flac", "--json")[1].rstrip("\n").split("\n"))
    assert (first["text"], first["seconds"], second["file"]) == (wanted.text, 5, "b.flac")
    assert run("a.wav", "--fail-on-flags")[0] == 1  # random weights are unsure


def test_a_bad_file_is_named_and_the_rest_go_on(run, tmp_path):
    (tmp_path / "empty.mp3").touch()
    (tmp_path / "notes.wav").write_text("No sound here.")
    bad = "empty.mp3", "notes.wav", "absent.ogg"
    code, _, errors = run(*bad, "a.wav", "b.flac", "-o", "out/", "--format", "srt")
    assert code == 2 and all(
        any(name in line for line in errors.splitlines() if "Error" in line) for name in bad
    )
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["a.srt", "b.srt"]


def test_translated_subtitles(run, monkeypatch):
    said = headwise.Transcript((headwise.Segment(1, 3, "The dog sleeps."),), "en", 5)
    monkeypatch.setattr(headwise.Transcriber, "transcribe", lambda *_, **__: said)
    code, out, _ = run("a.wav", "--format", "srt", "--target-lang", "de", "--translator", "pseudo")
    (cue,) = srt.parse(out)
    wanted = headwise.load("pseudo").translate("The dog sleeps.").text
    assert (code, cue.content, cue.end.seconds) == (0, wanted, 3) and wanted != said.text


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["-o", "kept.txt"], "already exists"),
        (["-o", "a.wav", "--overwrite", "--format", "txt"], "one of the recordings"),
        (["-o", "a.docx"], "gives no format"),
        (["-o", "a.srt", "--json"], "Choose one format"),
        (["b.flac", "-o", "all.srt"], "Give -o a folder"),
        (["b.flac", "--format", "srt"], "Name a folder"),
        (["a.mp3", "-o", "out/"], "both be written"),
        (["--source-lang", "ja"], "does not know the language"),
        (["--target-lang", "xq1"], "no known language"),
        (["--translator", "pseudo"], "needs --target-lang"),
        (["--beam", "0"], "must be from 1"),
    ],
)
def test_refusals(run, tmp_path, arguments, complaint):
    (tmp_path / "kept.txt").write_text("mine")
    code, out, errors = run("a.wav", *arguments)
    assert (code, out) == (2, "") and complaint in errors and (tmp_path / "kept.txt").read_text() == "mine"


def test_the_missing_extra_is_named(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    code, _, errors = run("a.wav")
    assert code == 2 and "pip install '.[speech]'" in errors


def test_other_commands_point_to_transcribe(run, cli, toy_whisper):
    for command, *arguments in ["translate", "-"], ["generate", "Hello"], ["predict"]:
        code, _, errors = run(*arguments, command=command)
        assert code == 2 and "headwise transcribe" in errors
    assert "de, en, fr" in cli("info", toy_whisper)[1]


def test_evaluate(run, transcriber, tmp_path):
    said = transcriber.transcribe("a.wav", source_lang="fr").text
    rows = {"file": "a.wav", "text": f"{said} und mehr", "language": "fr"}
    (tmp_path / "test.jsonl").write_text(json.dumps(rows))
    scores = json.loads(run("test.jsonl", "--json", command="evaluate")[1])
    assert (scores["deletions"], scores["word_error_rate"]) == (2, pytest.approx(200 / scores["words"]))
    (tmp_path / "test.tsv").write_text("path\tvotes\tsentence\na.wav\t2\tHello there\nlost.wav\t1\tGoodbye\n")
    code, _, errors = run("test.tsv", command="evaluate")
    assert code == 2 and "test.tsv, line 3, names" in errors
