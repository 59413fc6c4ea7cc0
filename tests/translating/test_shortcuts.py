"""The guards' quick tests, against the slow forms that they spare, on seeded random text."""

import random
import re

import regex

from headwise.documents import ordinary_writing, sentences
from headwise.translating.guards import text as guards

PIECES = [*'aaabXé1.!,-/("家\t\n\xa0\ufdd4', *" " * 8, "the", "ddd", "yyyy", "Name", "abab", "a" * 25, "src"]


def texts(count=3000):
    chance = random.Random(0)
    return ["".join(chance.choices(PIECES, k=chance.randint(1, 9))) for _ in range(count)]


def test_a_bare_sentence_is_what_the_splitter_would_give(monkeypatch):
    bare = list(filter(sentences._is_bare_sentence, texts()))
    quick = [sentences.sentences((text,), "en") for text in bare]
    monkeypatch.setattr(sentences, "_is_bare_sentence", lambda _: False)
    assert len(bare) > 300 and quick == [sentences.sentences((text,), "en") for text in bare]


def test_plain_words_hide_no_identifier():
    quick = ordinary_writing._ORDINARY
    slow = regex.compile(quick.pattern.replace(ordinary_writing._PLAIN_WORDS, "(?!)"), quick.flags)
    assert slow.pattern != quick.pattern
    assert [quick.match(text).end() for text in texts()] == [slow.match(text).end() for text in texts()]


def test_every_stutter_is_found():
    found = [match and match[0] for match in map(guards._stutter, texts())]
    pattern = re.compile(r"(\S{1,12}?)\1{4,}")
    assert any(found) and found == [match and match[0] for match in map(pattern.search, texts())]
