"""One translator for both ways, or for several pairs of languages."""

import json
from collections import Counter

import pytest

import headwise
from headwise import HeadwiseError
from headwise.data.corpus import open_corpora
from headwise.data.staging.pairs import stage_pair_files
from headwise.decoding.runner import Runner
from headwise.pretrained.opening import open_model
from headwise.tasks.translation.objective import PairObjective
from headwise.tasks.translation.synthetic import synthetic_pairs

pytestmark = pytest.mark.usefixtures("no_curves")
NUMBERS = {
    "en": ["one", "two", "three", "four", "five", "six"],
    "de": ["eins", "zwei", "drei", "vier", "fünf", "sechs"],
    "fr": ["un", "deux", "trois", "quatre", "cinq", "sept"],
}
COLOURS = {
    "en": ["red", "blue", "green", "black", "white", "yellow"],
    "fr": ["rouge", "bleu", "vert", "noir", "blanc", "jaune"],
}


def counting(folder, source, target, count, digits=NUMBERS):
    """Three digits in words, so that one source has another answer in each language."""
    files = [folder / f"{source}{target}.{language}" for language in (source, target)]
    for file in files:
        words = digits[file.suffix[1:]]
        lines = (f"{words[n // 36]} {words[n // 6 % 6]} {words[n % 6]}\n" for n in range(count))
        file.write_text("".join(lines), encoding="utf-8")
    return files


@pytest.fixture(scope="module")
def several(tmp_path_factory, toy):
    folder = tmp_path_factory.mktemp("several")
    data = [*counting(folder, "en", "de", 216), *counting(folder, "en", "fr", 216)]
    settings = toy | {"dropout": 0.0, "roughening": 0.0, "valid_examples": 16}
    headwise.train(data, folder / "model", both_directions=True, steps=300, settings=settings, quiet=True)
    return folder / "model"


@pytest.mark.parametrize(("source", "target"), [("en", "de"), ("de", "en"), ("en", "fr"), ("fr", "en")])
def test_the_flags_choose_among_its_directions(several, cli, source, target):
    asked, wanted = (" ".join(NUMBERS[language][n] for n in (3, 0, 4)) for language in (source, target))
    flags = "--source-lang", source, "--target-lang", target
    assert cli("translate", several, *flags, "--raw", stdin=asked.encode())[:2] == (0, wanted + "\n")
    assert f"{source} → {target}: BLEU" in (several / "README.md").read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def apart(tmp_path_factory, toy):
    """Its German is all of numbers and its French all of colours, so the source alone tells the language."""
    folder = tmp_path_factory.mktemp("apart")
    data = [*counting(folder, "en", "de", 216), *counting(folder, "en", "fr", 216, COLOURS)]
    settings = toy | {"dropout": 0.0, "roughening": 0.0, "valid_examples": 16}
    headwise.train(data, folder / "model", steps=200, settings=settings, quiet=True)
    return folder / "model"


@pytest.mark.parametrize(("subject", "asked", "other"), [(NUMBERS, "fr", "de"), (COLOURS, "de", "fr")])
@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_the_subject_does_not_choose_the_language(apart, subject, asked, other, precision):
    translator, texts = (
        headwise.load(apart, precision=precision),
        [" ".join(subject["en"][n:][:3]) for n in range(4)],
    )

    def words(language):
        results = translator.translate(texts, target_lang=language, raw=True)
        return {word for result in results for word in result.text.split()}

    assert words(other) == set(subject[other])
    assert words(asked).isdisjoint(subject[other])


def test_another_languages_word_is_written_where_a_source_or_a_glossary_has_it(apart, monkeypatch):
    translator = headwise.load(apart)
    result = translator.translate("red blue green", target_lang="fr", glossary={"blue": "zwei"})
    assert "zwei" in result.text.split()
    (two,), (three,) = open_model(apart).vocabulary.encode(["zwei", "drei"])
    barred, search = [], Runner.search

    def recording(self, sources, tokens, *rest):
        barred.append((len(sources), two in tokens.banned, three in tokens.banned))
        return search(self, sources, tokens, *rest)

    monkeypatch.setattr(Runner, "search", recording)
    translator.translate(["one two", "red zwei", "red one"], target_lang="fr", raw=True)
    assert sorted(barred) == [(1, False, True), (2, True, True)]


def test_its_attention_maps_are_of_what_it_translates(apart):
    translator, asked = headwise.load(apart, precision="fp32"), {"target_lang": "fr"}
    maps = headwise.attention_maps(translator, "one two three", **asked)
    assert maps.output == translator.translate("one two three", raw=True, **asked).text


def test_adapting_frees_the_words_of_its_new_pairs_and_no_others(apart, tmp_path):
    def barred(folder):
        stored = open_model(folder)
        return {stored.vocabulary.decode([[piece]])[0] for piece in stored.languages.foreign["fr"]}

    data = counting(tmp_path, "en", "fr", 60, COLOURS | {"fr": [*COLOURS["fr"][:5], "zwei"]})
    settings = {"valid_examples": 4}
    headwise.train(data, tmp_path / "tuned", from_model=apart, steps=2, settings=settings, quiet=True)
    folder = tmp_path / "tuned"
    assert barred(apart) - barred(folder) == {"zwei"} and "drei" in barred(folder)


def test_a_direction_that_it_never_learnt_is_refused(several):
    translator = headwise.load(several)
    with pytest.raises(HeadwiseError, match="does not translate from de into fr"):
        translator.translate("eins", source_lang="de", target_lang="fr")
    with pytest.raises(HeadwiseError, match="needs --target-lang"):
        translator.translate("one", source_lang="en")


def test_it_is_not_exported_without_its_marks(several, cli, tmp_path):
    code, _, error = cli("export", several, "--format", "transformers", "--out", tmp_path / "out")
    assert code == 2 and "writes several languages" in error


def test_a_small_pair_is_sampled_up_by_the_root_of_its_size(tmp_path, toy, monkeypatch):
    data = [*counting(tmp_path, "en", "de", 216), *counting(tmp_path, "en", "fr", 25)]
    marks, loss = Counter(), PairObjective.loss

    def recording(self, model, examples):
        marks.update(examples[:, 0, 0].tolist())
        return loss(self, model, examples)

    monkeypatch.setattr(PairObjective, "loss", recording)
    headwise.train(data, tmp_path / "model", steps=30, settings=toy | {"roughening": 0.0}, quiet=True)
    (_, german), (_, french) = marks.most_common()
    assert german / french == pytest.approx((212 / 24) ** 0.5, rel=0.25)


def test_the_reverse_never_trains_on_a_validation_source(tmp_path):
    (table := tmp_path / "pairs.tsv").write_text("en\tde\nHi.\tHallo.\nYes.\tJa.\n")
    (valid := tmp_path / "valid.tsv").write_text("en\tde\nHello.\thallo.\n")
    (staged,) = stage_pair_files([str(table)], [str(valid)], "utf-8", tmp_path).each
    assert len(staged.train) == 2 and list(staged.reversed().train) == [("Ja.", "Yes.")]


def test_files_are_gathered_by_their_languages(tmp_path):
    (table := tmp_path / "more.tsv").write_text("fr\ten\nchat\tcat\n")
    (unnamed := tmp_path / "unnamed.tsv").write_text("a dog\tein Hund\n")
    german, french = counting(tmp_path, "en", "de", 2), counting(tmp_path, "en", "fr", 1)
    paths = list(map(str, [*german, *french, table, *german]))
    first, second = open_corpora(paths)
    assert (first.languages, len(list(first.pairs()))) == (("en", "de"), 4)
    assert list(second.pairs()) == [("one one one", "un un un"), ("cat", "chat")]
    with pytest.raises(HeadwiseError, match=r"unnamed\.tsv does not say which"):
        open_corpora([*paths, str(unnamed)])
    with pytest.raises(HeadwiseError, match="says that it is fr, but the target language is de"):
        open_corpora(paths, target_lang="de")
    with pytest.raises(HeadwiseError, match="says that it is de, but the source language is en"):
        open_corpora(list(map(str, [*german, *german[::-1]])))


def test_data_reports_all_pairs_and_takes_validation_for_one(tmp_path, cli):
    data = [*counting(tmp_path, "en", "de", 100), *counting(tmp_path, "en", "fr", 50)]
    (valid := tmp_path / "valid.tsv").write_text("en\tfr\none one two\tun un deux\n")
    report = json.loads(cli("data", *data, "--valid", valid, "--json")[1])
    assert (report["target_lang"], report["read"], report["valid"]) == ("de, fr", 150, 3)
    assert report["dropped_places"]["overlap"] == [f"{data[2]}:2"]


def test_both_directions_needs_the_languages_and_a_base_that_has_them(tmp_path, corpus, trained):
    (table := tmp_path / "pairs.tsv").write_text(
        "".join(f"{a}\t{b}\n" for a, b in synthetic_pairs(20)), "utf-8"
    )
    with pytest.raises(HeadwiseError, match="must know their languages"):
        headwise.train(table, tmp_path / "model", both_directions=True, steps=1)
    with pytest.raises(HeadwiseError, match="does not translate from de into en"):
        headwise.train(corpus, tmp_path / "model", from_model=trained, both_directions=True, steps=1)


def test_a_model_of_several_directions_is_adapted_and_compared_in_each(several, tmp_path):
    data = counting(tmp_path, "en", "fr", 64)
    headwise.train(data, tmp_path / "tuned", from_model=several, both_directions=True, steps=2, quiet=True)
    rows = json.loads((tmp_path / "tuned" / "training.json").read_text())["result"]["comparison"]["sets"]
    assert [row["name"] for row in rows] == ["en → fr, in the domain", "fr → en, in the domain"]
