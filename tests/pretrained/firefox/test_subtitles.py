"""`transcribe --target-lang`, with no translator named."""

import json

import headwise


def test_each_recording_s_language_chooses_its_translator(stocked, student, toy_whisper, cli, monkeypatch):
    def heard(_, name, **__):
        return headwise.Transcript((headwise.Segment(0, 9, "A dog runs."),), name.removesuffix(".wav"), 9)

    monkeypatch.setattr(headwise.Transcriber, "transcribe", heard)
    code, out, errors = cli(
        "transcribe", toy_whisper, "ja.wav", "en.wav", "de.wav", "--target-lang", "de", "--json"
    )
    english, german = map(json.loads, out.rstrip("\n").split("\n"))
    assert code == 2 and "ja.wav is in ja, and was not translated" in errors
    assert english["text"].split() == headwise.load(student).translate("A dog runs.").text.split()
    assert (english["language"], german["text"]) == ("de", "A dog runs.")
