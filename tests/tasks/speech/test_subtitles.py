import html
import random

import jiwer
import pytest
import srt
import webvtt

import headwise
from headwise import Segment, Transcript
from headwise.tasks.speech.scoring import word_errors, words_of
from headwise.translating.backend import Backend, Candidate

LONG = "The quick brown fox jumps over the lazy dog, " * 5 + "and rests."
SEGMENTS = (
    Segment(0.0, 2.5, "Tom & Jerry say <b> --> 3"),
    Segment(3.0, 5.0, "", flags=("untranscribed",), notes=("No words.",)),
    Segment(3599.9996, 3620.0, LONG, flags=("unsure",), notes=("Hm.",)),
)
TRANSCRIPT = Transcript(SEGMENTS, "en", 4000.0)


def test_other_libraries_read_the_subtitles():
    subrip, web = list(srt.parse(TRANSCRIPT.srt())), webvtt.from_string(TRANSCRIPT.vtt()).captions
    assert [cue.index for cue in subrip] == [1, 2, 3, 4] and len(web) == 4
    assert subrip[0].content == "Tom & Jerry say ‹b> → 3" and html.unescape(web[0].text) == SEGMENTS[0].text
    assert " ".join(cue.content for cue in subrip[1:]).split() == LONG.split()
    assert (web[1].start, web[-1].end) == ("01:00:00.000", "01:00:20.000")
    assert [cue.end for cue in subrip[1:-1]] == [cue.start for cue in subrip[2:]]
    assert all(len(cue.lines) <= 2 and max(map(len, cue.lines)) <= 48 for cue in web)


def test_a_script_without_spaces_gets_none():
    assert Transcript((Segment(0, 1, "你好。"), Segment(1, 2, "再见")), "zh", 2).text == "你好。再见"


def test_translation_takes_whole_sentences_through_the_guards():
    class Careless(Backend):
        def translate(self, texts, options):
            given.extend(texts)
            return [[Candidate(text.upper().replace("12", "99"))] for text in texts]

    given = []
    said = "We walked all the way", "to the station.", "It took 12 minutes.", "Tom & Jerry came too."
    segments = [Segment(2 * at, 2 * at + 2, text) for at, text in enumerate(said)]
    segments += [Segment(9, 10, "", flags=("untranscribed",), notes=("No words.",))]
    result = Transcript(tuple(segments), "en", 10).translated(headwise.Translator(Careless()), "German")
    assert "We walked all the way to the station." in given and result.language == "de"
    assert [(each.start, each.end) for each in result.segments] == [
        (each.start, each.end) for each in segments
    ]
    assert result.text.startswith("WE WALKED ALL THE WAY TO THE STATION.") and "TOM & JERRY" in result.text
    assert ["number" in " ".join(each.flags) for each in result.segments] == [
        False,
        False,
        True,
        False,
        False,
    ]
    assert TRANSCRIPT.translated(headwise.Translator(Careless()), "en-GB") is TRANSCRIPT


def test_the_word_error_rate_is_jiwer_s():
    chance = random.Random(0)
    said, written = (
        [" ".join(chance.choices("abcde", k=chance.randrange(least, 12))) for _ in range(50)]
        for least in (1, 0)
    )
    ours = word_errors(said, written)
    assert ours.word_error_rate == pytest.approx(100 * jiwer.wer(said, written))
    assert ours.deletions - ours.insertions == ours.words - len(" ".join(written).split())
    assert ours.interval[0] < ours.word_error_rate < ours.interval[1]


def test_what_a_word_is():
    assert words_of("“Don’t, Straße-7!” 'tis 你好ok नमस्ते") == [
        "don't",
        "strasse",
        "7",
        "tis",
        "你",
        "好",
        "ok",
        "नमस्ते",
    ]
