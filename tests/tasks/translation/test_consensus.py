"""Minimum Bayes risk, and ensembles."""

import random
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
from sacrebleu.metrics import CHRF

import headwise
from headwise import HeadwiseError
from headwise.decoding.beam import SearchConfig, Tokens
from headwise.decoding.drawing import EPSILON, draw_samples
from headwise.model.transformer import Transformer
from headwise.pretrained.own import write_own
from headwise.tasks.translation.consensus import pooled_chrf

TEXTS = ["The woman washes a red car.", "Two children play in the snow.", "A zebra ponders."]


def random_texts(chance, count):
    return ["".join(chance.choices("ab ß😀", k=chance.choice([0, 1, 4, 9, 30]))) for _ in range(count)]


def pooled_by_counters(candidate, samples):
    def grams(text, n):
        text = "".join(text.split())
        return Counter(text[start : start + n] for start in range(len(text) - n + 1))

    shares = []
    for n in range(1, 7):
        own, pool = grams(candidate, n), sum((grams(each, n) for each in samples), Counter())
        if own and pool:
            matches = sum(min(count, pool[gram] / len(samples)) for gram, count in own.items())
            shares.append((matches / own.total(), matches * len(samples) / pool.total()))
    precision, recall = np.mean(shares, 0) if shares else (0, 0)
    return 200 * precision * recall / (precision + recall) if precision else 0


def test_pooled_chrf_is_sacrebleus_for_one_sample_and_a_plain_count_for_many():
    chance = random.Random(0)
    for _ in range(60):
        candidates, samples = random_texts(chance, 5), random_texts(chance, 4) * 2 + random_texts(chance, 1)
        theirs = [CHRF(beta=1).sentence_score(each, samples[:1]).score for each in candidates]
        assert pooled_chrf(candidates, samples[:1]) == pytest.approx(theirs)
        assert pooled_chrf(candidates, samples) == pytest.approx(
            [pooled_by_counters(c, samples) for c in candidates]
        )


def test_samples_follow_the_models_chances_above_epsilon():
    chances = np.array([0.5, 0.3, 0.2 - EPSILON / 2, EPSILON / 2])  # the first token is the end

    class Constant:
        def best(self, tokens, k, banned):
            return np.tile(np.log(chances), (len(tokens), 1)), np.tile(np.arange(4), (len(tokens), 1))

        def keep(self, *_):
            pass

    sources, config = [[n] for n in range(20)], SearchConfig(beam=100, min_length=0, length_penalty=0)
    found = draw_samples(Constant(), sources, Tokens([0], 0, 4), np.full(20, 40), config)
    assert [len(each) for each in found] == [100] * 20
    drawn = np.bincount([token for each in found for one in each for token in [*one.tokens, 0]], minlength=4)
    assert drawn[3] == 0 and drawn[:3] / drawn.sum() == pytest.approx(
        chances[:3] / chances[:3].sum(), abs=0.025
    )
    assert found[0][-1].score == pytest.approx(np.log(chances)[[*found[0][-1].tokens, 0]].sum())


def test_mbr_does_not_depend_on_the_batch_and_is_guarded(trained, cli):
    translator, plain = headwise.load(trained, settings={"mbr": 8}), headwise.load(trained)
    together = translator.translate(TEXTS, n_best=2)
    assert together == [translator.translate(text, n_best=2) for text in TEXTS]
    assert together[0].text == plain.translate(TEXTS[0]).text
    code, out, _ = cli("translate", trained, "--mbr", 8, stdin=b"The dog sees {name}.\n")
    assert code == 0 and "{name}" in out
    assert "at most 256" in cli("translate", trained, "--mbr", 999)[2]


@pytest.fixture
def members(random_model, tmp_path):
    models = {"a": random_model(), "b": random_model(d_model=48, decoder_layers=1)}
    for name, model in models.items():
        (tmp_path / name).mkdir()
        write_own(tmp_path / name, model)
    return list(models.values()), f"{tmp_path / 'a'}+{tmp_path / 'b'}"


def test_an_ensemble_takes_the_token_with_the_highest_mean_probability(members):
    (first, second), name = members
    source, written, score = torch.tensor([[*first.vocabulary.encode(TEXTS[:1])[0], 2]]), [0], 0.0
    for _ in range(4):
        outputs = (
            Transformer(m.config, m.weights).eval()(torch.tensor([written]), source=source)
            for m in (first, second)
        )
        mean = sum(output.logits[0, -1].softmax(-1) for output in outputs).detach() / 2
        mean[[*first.tokens.banned, *([2] if len(written) == 1 else [])]] = 0
        written, score = [*written, int(mean.argmax())], score + float(mean.max().log())
    found = headwise.load(name, precision="fp32", settings={"length_penalty": 0}).translate(
        TEXTS[0], beam=1, raw=True
    )
    assert (found.text, found.score) == (
        first.vocabulary.decode([written])[0].strip(),
        pytest.approx(score, abs=1e-4),
    )


def test_a_model_with_itself_is_that_model_in_int8_with_terms_and_tags(trained, cli, corpus):
    alone, twice = headwise.load(trained), headwise.load(f"{trained}+{trained}")
    assert {member.name for member in twice.backend.runner.backend.members} == {
        alone.backend.runner.backend.name
    }
    texts = [*TEXTS[:2], "The <b>dog</b> sleeps."]
    for options in {}, {"glossary": {"dog": "Vogel"}}:
        assert [r.text for r in twice.translate(texts, **options)] == [
            r.text for r in alone.translate(texts, **options)
        ]
    assert cli("evaluate", f"{trained}+{trained}", *corpus, "--beam", 1)[0] == 0
    assert "is an ensemble" in cli("info", f"{trained}+{trained}")[2]


def test_members_must_share_a_vocabulary_and_languages(members, trained, tmp_path):
    (first, _), name = members
    with pytest.raises(HeadwiseError, match="different vocabularies"):
        headwise.load(f"{name}+{trained}")
    write_own(tmp_path / "b", replace(first, languages=replace(first.languages, routes=())))
    with pytest.raises(HeadwiseError, match="translates en → de, but"):
        headwise.load(name)


@pytest.mark.usefixtures("no_curves")
def test_an_ensemble_with_mbr_can_teach(trained, corpus, toy, tmp_path):
    (valid := tmp_path / "valid.tsv").write_text("The dog sleeps.\tDer Hund schläft.\n", "utf-8")
    options = {"valid": valid, "steps": 2, "settings": toy | {"teacher_mbr": 4}, "quiet": True}
    headwise.train(corpus[0], tmp_path / "student", teacher=f"{trained}+{trained}", **options)
    card = (tmp_path / "student" / "README.md").read_text(encoding="utf-8")
    assert "distilled from model+model" in card and "teacher_mbr = 4" in card
