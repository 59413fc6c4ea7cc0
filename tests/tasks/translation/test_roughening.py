"""Pairs that are altered to be like real text, and titles that are read in their usual case."""

import re
from collections import Counter
from dataclasses import replace
from random import Random

import numpy as np
import pytest
import torch

from headwise import HeadwiseError
from headwise.data.tokens import Frame, TokenPairs
from headwise.data.vocabulary import LearnedVocabulary
from headwise.engine.hardware import Runtime
from headwise.tasks.settings import gather
from headwise.tasks.translation.backend import open_translator
from headwise.tasks.translation.casing import in_usual_case, label_as_word, raised
from headwise.tasks.translation.lexicon import Lexicon
from headwise.tasks.translation.recipes import make_plan
from headwise.tasks.translation.roughening import Roughener, roughen
from headwise.tasks.translation.synthetic import synthetic_pairs
from headwise.translating.backend import Options

CPU = Runtime(torch.device("cpu"), "fp32", 1)
PAIRS = list(synthetic_pairs(1500))


@pytest.fixture(scope="module")
def lexicon():
    return Lexicon(PAIRS)


@pytest.fixture(scope="module")
def vocabulary():
    return LearnedVocabulary.learn([text for pair in PAIRS for text in pair], 1000)


def test_links_follow_a_known_dictionary_whatever_the_order():
    """Each source word has one or two target words, and the target runs backwards."""
    chance = Random(0)
    dictionary = {f"s{n}": f"t{n}" if n % 3 else f"t{n} u{n}" for n in range(120)}
    sources = [chance.sample(list(dictionary), 6) for _ in range(2000)]
    pairs = [(" ".join(words), " ".join(map(dictionary.get, words[::-1]))) for words in sources]
    lexicon = Lexicon(pairs)
    found = {
        (ours[link.source], theirs[link.target])
        for ours, theirs in pairs
        for link in lexicon.links(ours, theirs)
    }
    assert found <= set(dictionary.items()) and len(found) == 115  # less the five commonest


def test_a_link_holds_the_syllable_that_many_words_share():
    chance = Random(0)
    dictionary = {f"s{n}": f"t{n}" if n < 100 else f"shared t{n}" for n in range(110)}
    sources = [
        chance.sample(list(dictionary)[:100], 5) + chance.sample(list(dictionary)[50:], 1)
        for _ in range(2000)
    ]
    pairs = [(" ".join(words), " ".join(map(dictionary.get, words))) for words in sources]
    lexicon = Lexicon(pairs + [(f"s{n}", f"t{n}") for n in range(50)] * 300)
    found = {
        (ours[link.source], theirs[link.target])
        for ours, theirs in pairs
        for link in lexicon.links(ours, theirs)
    }
    assert found <= set(dictionary.items()) and ("s105", "shared t105") in found


def test_stand_ins_and_numbers_are_on_both_sides_and_a_stop_goes_from_both(lexicon):
    chance, seen = Random(0), Counter()
    for pair in PAIRS:
        source, target = roughen(*pair, lexicon, chance)[0]
        stand_ins = re.findall(r"\bX\d\b", source)
        assert (
            stand_ins
            == [f"X{n + 1}" for n in range(len(stand_ins))]
            == sorted(re.findall(r"\bX\d\b", target))
        )
        numbers = re.findall(r"\b\d+\b", source)
        assert sorted(numbers) == sorted(re.findall(r"\b\d+\b", target))
        assert source.endswith(".") == target.endswith(".")
        seen.update(stand_in=bool(stand_ins), number=bool(numbers), bare=source[-1].isalnum())
        seen.update(respelt=source != pair[0] and target == pair[1])
    assert min(seen.values()) > 30


def test_any_text_can_be_roughened():
    odd = [
        ("", "."),
        ("...", "…"),
        ("犬が走る。", "A dog runs."),
        ("İİİ ß", "İİİ ß"),
        ("a", "a"),
        ("12 X1", "X1 12"),
    ]
    for pairs in odd, odd[:2]:
        lexicon, chance = Lexicon(pairs * 3), Random(0)
        for pair in pairs * 50:
            source, target = roughen(*pair, lexicon, chance)[0]
            assert bool(source) == bool(pair[0]) and target


def test_a_batch_keeps_its_frames_and_limit_and_repeats_with_its_seed(vocabulary, tmp_path):
    frame = Frame(before_source=(21,))
    pairs = TokenPairs.write(PAIRS, vocabulary, tmp_path / "tokens", 24, frame)
    batch, alter = pairs.lists(np.arange(400)), Roughener(pairs, frame, vocabulary, 0.5, 24)
    altered = alter(batch, Random(1))
    assert altered == alter(batch, Random(1)) != alter(batch, Random(2))
    assert 0.4 < np.mean([pair in altered for pair in batch]) < 0.75
    for source, target in altered:
        assert (source[0], source[-1], target[-1]) == (21, 2, 2) and max(len(source), len(target)) <= 24


@pytest.mark.parametrize(
    ("written", "read"),
    [
        ("The Old Man Sleeps in the Garden", "The old man sleeps in the garden"),
        ("The Dog Follows Okonkwo.", "The dog follows Okonkwo."),
        ("The Dog follows the Man.", "The Dog follows the Man."),
        ("Der Hund sieht die Katze.", "Der Hund sieht die Katze."),
        ("Der Hund und die Katze", "Der Hund und die Katze"),
        ("The Dog", "The Dog"),
        ("I saw Mr. Green in New York.", "I saw Mr. Green in New York."),
        ("Hello Mary Green", "Hello Mary Green"),
        ("Men Follow A Dog and Vitamin A", "Men follow a dog and Vitamin A"),
    ],
)
def test_only_the_known_words_of_a_title_are_lowered(vocabulary, written, read):
    assert in_usual_case(written, vocabulary) == read


def test_a_word_is_lowered_though_the_targets_have_it_more_often_with_a_capital():
    texts = [text for pair in PAIRS for text in pair] + ["Man sieht Mann und Mantel."] * 3000
    vocabulary = LearnedVocabulary.learn(texts, 1000)
    assert len(vocabulary.encode(["Man"])[0]) == 1
    assert in_usual_case("The Old Man Sleeps", vocabulary) == "The old man sleeps"


def test_a_title_is_translated_as_its_sentence_unless_raw(random_model, vocabulary):
    model = replace(random_model(vocab_size=len(vocabulary)), vocabulary=vocabulary)
    backend = open_translator(model, CPU).backend
    for raw in False, True:
        title, sentence = backend.translate(["The Old Man Sleeps", "The old man sleeps"], Options(raw=raw))
        assert (title[0].score == pytest.approx(sentence[0].score)) != raw


def test_only_a_whole_known_word_is_lowered_as_a_label(vocabulary):
    labels = ["Garden", "Garden:", "Garten", "Okonkwo", "Gardenia", "Man", "Garden Path"]
    assert [label_as_word(text, vocabulary, "en") for text in labels] == ["garden", "garden:", *labels[2:]]
    assert label_as_word("Garden", vocabulary, "de-CH") == "Garden"


def test_a_capital_is_the_languages_own():
    words = {"tr": "iptal", "it": "invia", "nl": "ijs", "ka": "გაუქმება"}
    assert [raised(word, language) for language, word in words.items()] == [
        "İptal",
        "Invia",
        "IJs",
        "გაუქმება",
    ]


def test_a_lone_word_is_translated_in_lower_case_and_gets_its_capital_back(random_model, vocabulary):
    model = replace(random_model(vocab_size=len(vocabulary)), vocabulary=vocabulary)
    label, word = open_translator(model, CPU).backend.translate(
        ["Garden", "garden"], Options(beam=4, n_best=4)
    )
    assert [each.text.lower() for each in label] == [each.text.lower() for each in word]
    plain = [n for n, each in enumerate(word) if each.text.split()[0].islower()]
    assert plain and all(label[n].text[0].isupper() for n in plain)


def test_a_published_vocabulary_cannot_be_roughened(random_model):
    base = replace(random_model(), vocabulary=random_model(encoder_layers=0).vocabulary)
    with pytest.raises(HeadwiseError, match="roughening needs a vocabulary that headwise learnt"):
        make_plan(gather(None, {"roughening": 0.2}), 10**6, CPU, 1, base)
