"""Runs in which the model revises its own data: it back-translates, and drops misaligned pairs."""

import json
import random
import shutil
from statistics import fmean

import numpy as np
import pytest
import torch

import headwise
from headwise import HeadwiseError
from headwise.tasks.translation import back_translation, misalignment, revising
from headwise.tasks.translation.back_translation import BackTranslator, open_monolingual
from headwise.tasks.translation.objective import PairObjective
from headwise.tasks.translation.synthetic import synthetic_pairs
from headwise.training.updates import Updater

pytestmark = pytest.mark.usefixtures("no_curves")


def write(path, lines):
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return path


@pytest.fixture
def german(tmp_path):
    return write(tmp_path / "text.de", [target for _, target in synthetic_pairs(500)])


@pytest.fixture
def train(corpus, toy, german, monkeypatch):
    monkeypatch.setattr(revising, "SHORTEST_ROUND", 10)

    def run(out, both_directions=False, **changes):
        settings = toy | {"steps": 60, "checkpoint_seconds": 0} | changes
        uses = {"monolingual": german, "both_directions": both_directions}
        headwise.train(corpus, out, **uses, settings=settings, threads=1, quiet=True)
        return (out / "model.safetensors").read_bytes()

    return run


def test_made_pairs_are_tagged_have_real_targets_and_are_learnt_from(train, tmp_path, german, monkeypatch):
    made, seen, pairs, loss = [], set(), BackTranslator.pairs, PairObjective.loss

    def making(self, weights, rows):
        made.extend(found := pairs(self, weights, rows))
        return found

    def recording(self, model, examples):
        seen.update(tuple(row[row != self.frame.pad].tolist()) for row in examples[:, 0])
        return loss(self, model, examples)

    monkeypatch.setattr(BackTranslator, "pairs", making)
    monkeypatch.setattr(PairObjective, "loss", recording)
    train(tmp_path / "model", steps=250, checkpoint_seconds=20)
    translator = headwise.load(tmp_path / "model")
    vocabulary = translator.backend.stored.vocabulary
    sources = {tuple(source) for source, _ in made}
    assert len(sources) > 20 and len(seen & sources) > 0.7 * len(sources)
    assert {vocabulary.pieces()[source[0]] for source, _ in made} == {"<placeholder0>"}
    assert set(vocabulary.decode([target for _, target in made])) <= set(
        german.read_text("utf-8").splitlines()
    )
    assert (translator.source_langs, translator.target_langs) == (("en",), ("de",))
    # The corpus is the text's first 300 lines, and six of them are held out.
    assert json.loads((tmp_path / "model" / "training.json").read_text())["tokens"]["monolingual"] == 494


@pytest.mark.parametrize("both_directions", [False, True])
def test_the_writer_is_a_frozen_mean_and_the_reverse_goes_on_only_if_it_is_offered(
    train, tmp_path, monkeypatch, both_directions
):
    tables, writers, reversed_shares, pairs, loss = [], [], [], BackTranslator.pairs, PairObjective.loss

    def making(self, weights, rows):
        writers.append(weights["tables.target.weight"].clone())
        return pairs(self, weights, rows)

    def recording(self, model, examples):
        tables.append(model.table("target").detach().clone())
        reversed_shares.append((examples[:, 0, 0] == self.streams[1].frame.before_source[0]).mean())
        return loss(self, model, examples)

    monkeypatch.setattr(Updater, "warm_up", lambda _: None)
    monkeypatch.setattr(BackTranslator, "pairs", making)
    monkeypatch.setattr(PairObjective, "loss", recording)
    train(tmp_path / "model", both_directions, steps=100, checkpoint_seconds=20, roughening=0.0)
    assert len(writers) > 2
    snapshots = tables[33:41]
    for writer in writers:
        torch.testing.assert_close(writer, torch.stack(snapshots).mean(0))
    assert fmean(reversed_shares[:40]) == pytest.approx(0.8, abs=0.07)
    assert (reversed_shares[-1] > 0) == both_directions


def test_if_no_pairs_are_made_the_rest_of_the_run_goes_to_the_real_ones(train, tmp_path, monkeypatch):
    has_reversed, loss = [], PairObjective.loss

    def recording(self, model, examples):
        has_reversed.append(self.streams[1].frame.before_source[0] in examples[:, 0, 0])
        return loss(self, model, examples)

    monkeypatch.setattr(BackTranslator, "pairs", lambda *_: [])
    monkeypatch.setattr(PairObjective, "loss", recording)
    train(tmp_path / "model", checkpoint_seconds=20)
    assert has_reversed[10] and not any(has_reversed[-30:])


def rounds_of(train, out, monkeypatch, **changes):
    """The step and the number of sentences of each round, and the target tokens of each update."""
    rounds, tokens, batch = [], [], PairObjective.batch

    def copying(self, weights, rows):
        rounds.append((len(tokens), len(rows)))
        return [self.forward.around(target[:-1], target[:-1]) for _, target in self.text.lists(rows)]

    def recording(self, step):
        tokens.append((found := batch(self, step))[1])
        return found

    monkeypatch.setattr(Updater, "warm_up", lambda _: None)
    monkeypatch.setattr(BackTranslator, "pairs", copying)
    monkeypatch.setattr(PairObjective, "batch", recording)
    train(out, checkpoint_seconds=20, roughening=0.0, **changes)
    return rounds, tokens


def test_a_last_round_writes_only_for_the_updates_that_are_left(train, tmp_path, monkeypatch):
    rounds, _ = rounds_of(train, tmp_path / "model", monkeypatch, steps=35)
    steps, sentences = zip(*rounds, strict=True)
    assert steps == (14, 24, 34) and sentences[2] < 0.3 * sentences[1]


def test_a_small_text_is_written_once_and_leaves_the_batch_to_the_pairs(train, tmp_path, monkeypatch, german):
    write(german, [target for _, target in synthetic_pairs(500)][-3:])
    monkeypatch.setattr(revising, "SHORTEST_ROUND", 30)
    rounds, tokens = rounds_of(train, tmp_path / "model", monkeypatch, batch_tokens=200)
    assert rounds == [(24, 3)]
    assert fmean(tokens[24:]) > 180


def test_writing_begins_early_once_the_reverse_has_had_its_epochs(train, tmp_path, monkeypatch):
    monkeypatch.setattr(back_translation, "FIRST_EPOCHS", 0.5)
    rounds, tokens = rounds_of(train, tmp_path / "model", monkeypatch)
    corpus_tokens = json.loads((tmp_path / "model" / "training.json").read_text())["tokens"]["target"] / 2
    assert 0.8 * sum(tokens[: rounds[0][0]]) == pytest.approx(0.5 * corpus_tokens, rel=0.2)


def test_text_in_the_sources_language_is_refused_whatever_its_name(corpus, toy, tmp_path):
    english, german = (
        write(tmp_path / f"{n}.txt", side) for n, side in enumerate(zip(*synthetic_pairs(500), strict=True))
    )
    with pytest.raises(HeadwiseError, match=r"0\.txt seems to be in the sources' language"):
        headwise.train(corpus, tmp_path / "model", monolingual=[german, english], steps=1, settings=toy)


def test_an_empty_monolingual_file_is_named(train, tmp_path, german):
    write(german, ["", " "])
    with pytest.raises(HeadwiseError, match=r"text\.de has no sentences for --monolingual"):
        train(tmp_path / "model")


@pytest.mark.parametrize("step", [22, 45])  # among the writer's snapshots, and among the made pairs
def test_back_translation_resumes_to_the_same_weights_and_only_with_the_same_text(
    train, tmp_path, stop_at, german, step
):
    out = tmp_path / "stopped"
    stop_at(step, lambda: train(out))
    shutil.rmtree(sorted((out / "checkpoints").glob("step-*"))[-1])  # as if it had been killed
    text = german.read_text("utf-8")
    german.write_text(text + "Noch ein Satz.\n", "utf-8")
    with pytest.raises(HeadwiseError, match="the text given to --monolingual differs"):
        train(out)
    german.write_text(text, "utf-8")
    assert train(out) == train(tmp_path / "unbroken")


def test_monolingual_text_is_read_by_sentences_and_must_be_in_the_target_language(tmp_path):
    sentences = [target for _, target in synthetic_pairs(30)]
    text = open_monolingual(
        [str(write(tmp_path / "book.txt", [" ".join(sentences[:28]), "", " ".join(sentences[28:])]))],
        "de",
        "utf-8",
    )
    assert [target for _, target in text.pairs()] == sentences
    with pytest.raises(HeadwiseError, match="says that it is en"):
        open_monolingual([str(write(tmp_path / "book.en", ["A dog."]))], "de", "utf-8")
    with pytest.raises(HeadwiseError, match="is not plain text"):
        open_monolingual([str(write(tmp_path / "page.html", ["<p>Hund</p>"]))], "de", "utf-8")


@pytest.mark.parametrize("shuffled", [0, 1000])
def test_shuffled_targets_are_found_and_listed_and_a_clean_corpus_is_kept(tmp_path, toy, shuffled):
    sources, targets = map(list, zip(*synthetic_pairs(3000), strict=True))
    sources[5] += " and so on" * 20  # it is too long in tokens, which shifts the rows after it
    targets[5] += " und so fort" * 20
    spoilt = random.Random(0).sample(range(10, 3000), shuffled)
    for line, target in zip(spoilt, [targets[line] for line in spoilt[1:] + spoilt[:1]], strict=True):
        targets[line] = target
    data = [write(tmp_path / "pairs.en", sources), write(tmp_path / "pairs.de", targets)]
    settings = toy | {"d_model": 64, "d_ff": 128, "dropout": 0.0, "batch_tokens": 400, "max_length": 60}
    headwise.train(data, tmp_path / "model", steps=720, settings=settings, threads=1, quiet=True)
    listing = tmp_path / "model" / "misaligned.txt"
    listed = set(listing.read_text().split()) if listing.exists() else set()
    wanted = {f"pairs.en:{line + 1}" for line in spoilt}
    assert len(listed - wanted) <= 0.1 * shuffled and len(wanted - listed) <= 0.15 * shuffled


@pytest.mark.parametrize("way", ["both_directions", "monolingual"])
def test_what_is_listed_as_misaligned_is_dropped_from_both_directions(
    tmp_path, toy, german, monkeypatch, way
):
    sources, targets = map(list, zip(*synthetic_pairs(300), strict=True))
    sources[5] += " and so on" * 20
    data = [write(tmp_path / "pairs.en", sources), write(tmp_path / "pairs.de", targets)]
    # The reverse lacks the pair that has this target, so its rows differ from the forward direction's.
    valid = write(tmp_path / "valid.tsv", [f"Something else.\t{targets[2]}"])
    judged, batches, batch = [], [], PairObjective.batch

    def evidence(model, pairs, rows, frame, runtime):
        judged.append(frame)
        return np.where(rows % 3, 5.0, -1.0)

    def recording(self, step):
        batches.append([self.streams[0].frame.within(*pair) for pair in self.mixture.pairs(step)])
        return batch(self, step)

    monkeypatch.setattr(revising, "FIRST_CHECK", 1)
    monkeypatch.setattr(misalignment, "evidence", evidence)
    monkeypatch.setattr(misalignment, "threshold", lambda _: 0.0)
    monkeypatch.setattr(BackTranslator, "pairs", lambda *_: [])
    monkeypatch.setattr(PairObjective, "batch", recording)
    settings = toy | {"roughening": 0.0, "batch_tokens": 2000, "max_length": 60}
    uses = {way: german if way == "monolingual" else True}
    translator = headwise.train(
        data, tmp_path / "model", valid=valid, steps=40, settings=settings, threads=1, quiet=True, **uses
    )
    listed = (tmp_path / "model" / "misaligned.txt").read_text().split()
    dropped = {side[int(place.partition(":")[2]) - 1] for place in listed for side in (sources, targets)}
    decode = translator.backend.stored.vocabulary.decode
    learnt = set(decode([target for pairs in batches[-15:] for _, target in pairs]))
    assert len(listed) == 100 and len(set(judged)) == 1
    assert not learnt & dropped and learnt >= set(targets) - dropped - {targets[5]}


def test_a_trained_model_finds_them_before_it_learns_them(tmp_path, trained, corpus):
    sources, targets = (path.read_text("utf-8").splitlines() for path in corpus)
    targets[:60] = targets[1:60] + targets[:1]
    data = [write(tmp_path / "pairs.en", sources), write(tmp_path / "pairs.de", targets)]
    valid = write(tmp_path / "valid.tsv", ["The dog sleeps.\tDer Hund schläft."])
    settings = {"drop_misaligned": True, "batch_tokens": 1000}
    headwise.train(
        data, tmp_path / "model", from_model=trained, valid=valid, steps=20, settings=settings, quiet=True
    )
    lines = [
        int(place.partition(":")[2]) for place in (tmp_path / "model" / "misaligned.txt").read_text().split()
    ]
    assert sum(line <= 60 for line in lines) > 45 and sum(line > 60 for line in lines) < 10
