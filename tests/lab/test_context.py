"""`headwise lab context`."""

import json
import re
from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from headwise import HeadwiseError
from headwise.engine.hardware import Runtime, choose_runtime
from headwise.lab.studies.context import WorkingContext
from headwise.lab.studies.context.questions import (
    DEPTHS,
    PEOPLE,
    TASKS,
    WORDS,
    draw,
    filler_sentences,
    written,
)
from headwise.lab.studies.context.reader import Reader, open_language_model
from headwise.lab.studies.findings import Heatmap
from headwise.lab.studies.runner import run_study
from headwise.model.transformer import Transformer
from headwise.pretrained.own import write_own


def words(texts):
    return [text.split() for text in texts]


def solve(text):
    """By reading the text, with no knowledge of how it was made."""
    if votes := re.findall(r"One vote went to (\w+)\.", text):
        return Counter(votes).most_common(1)[0][0]
    known = {}
    for sentence in text.split("."):
        if told := re.search(r"password of the (\w+) is (\w+)$", sentence):
            known[told[1]] = told[2]
        elif link := re.search(r"The (\w+) uses the same password as the (\w+)$", sentence):
            known[link[1]] = known.get(link[2])
    return known.get(text.split()[-2])


def with_shape(stored, **changes):
    torch.manual_seed(0)
    config = replace(stored.config, **changes)
    return replace(stored, config=config, weights=Transformer(config).state_dict())


@pytest.fixture(scope="module")
def model(random_lm, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    write_own(folder, with_shape(random_lm, positions="rotary", max_positions=256))
    return str(folder)


def planted(monkeypatch, model, out, sees):
    """The findings on a perfect reader of the words that `sees` keeps."""

    def scores(rows):
        answer = solve(" ".join(sees(rows[0][:-1])))
        return np.array([row[-1] == answer for row in rows], float)

    runner = SimpleNamespace(runtime=SimpleNamespace(precision="fp32"))
    reader = SimpleNamespace(encode=words, scores=scores, seconds=lambda _: 0, runner=runner)
    monkeypatch.setattr(WorkingContext, "_reader", lambda *_: reader)
    study = WorkingContext(model=model, lengths=(100, 200, 800), settings={"max_positions": "800"})
    done = run_study(study, out, in_process=True, report=False)
    assert not done.failures
    return done.findings


@pytest.mark.parametrize("task", TASKS)
def test_every_question_can_be_answered_from_its_text(task):
    for case in range(40):
        question, length = draw(task, case), 90 + 7 * case
        rows = written(question, case, length, words)
        assert length - 25 < len(rows[0]) <= length and [row[-1] for row in rows] == question.choices
        assert solve(" ".join(rows[0][:-1])) == question.choices[0]


def test_the_fact_is_at_its_depth_and_the_filler_gives_nothing_away():
    for case, depth in enumerate(DEPTHS):
        question = draw("needle", case)
        row = written(question, case, 2000, words)[0]
        assert row.index(f"{question.choices[0]}.") / len(row) == pytest.approx(depth, abs=0.03)
    filler = set(re.findall(r"\w+", " ".join(filler_sentences()).lower()))
    assert not filler & {*WORDS, *PEOPLE, "password", "vote"}
    assert min(len(sentence.split()) for sentence in filler_sentences()) >= 2
    assert written(draw("tracing", 0), 0, 30, words) is None


@pytest.mark.parametrize(
    ("changes", "precision", "tolerance"),
    [
        ({}, "fp32", 1e-3),
        ({}, "int8", 0.2),
        ({"decoder_mixer": "gated-delta-net"}, "fp32", 1e-3),
        ({"positions": "ntk-aware-dynamic(whole_text=true)"}, "fp32", 1e-3),  # which cannot use a cache
    ],
)
def test_scores_are_those_of_a_whole_pass(random_lm, changes, precision, tolerance):
    stored = with_shape(random_lm, max_positions=700, **changes)
    reader = Reader(stored, Runtime(torch.device("cpu"), precision, 1))
    rows = written(draw("retrieval", 1), 1, 700, reader.encode)
    whole, expected = Transformer(stored.config, stored.weights).eval(), []
    for row in map(torch.tensor, rows):
        with torch.no_grad():
            hidden = whole.decode(None, None, row[None, :-1], torch.ones(1, len(row) - 1, dtype=torch.bool))
            expected.append(
                float(whole.logits(hidden).double().log_softmax(1).gather(1, row[1:, None]).sum())
            )
    scores = reader.scores(rows)
    assert scores - scores[0] == pytest.approx(np.array(expected) - expected[0], abs=tolerance)


def test_it_finds_a_planted_window(monkeypatch, model, tmp_path):
    findings = planted(monkeypatch, model, tmp_path, lambda text: text[-300:])
    reach, *falls, middle = findings.verdicts
    assert reach.detail == "Needle: 200; retrieval: 200; tracing: 200; aggregation: 200."
    assert [verdict.outcome for verdict in falls] == ["supported"] * 4
    assert middle.outcome != "supported"  # the start is lost too
    needle = next(each for each in findings.exhibits if isinstance(each, Heatmap))
    assert needle.values == [[1, 1, 0]] * 3 + [[1, 1, 1]] * 2


def test_it_finds_a_planted_loss_in_the_middle(monkeypatch, model, tmp_path):
    findings = planted(monkeypatch, model, tmp_path, lambda t: t if len(t) < 300 else t[:99] + t[-99:])
    assert findings.verdicts[-1].outcome == "supported"


def test_a_perfect_reader_is_at_the_ceiling(monkeypatch, model, tmp_path):
    reach, *rest = planted(monkeypatch, model, tmp_path, lambda text: text).verdicts
    assert reach.detail.count("800") == 4 and {each.outcome for each in rest} == {"uninformative"}
    assert all(each.failed_checks[0].kind == "ceiling" for each in rest)


def test_a_random_model_is_at_chance_and_facts_that_do_not_fit_are_left_out(cli, model, tmp_path):
    code, out, _ = cli("lab", "context", model, "--scale", 0.5, "--threads", 1, "--json", "--out", tmp_path)
    outcomes = [verdict["outcome"] for verdict in json.loads(out)["verdicts"]]
    assert (code, outcomes) == (0, ["uninformative", "not measured", "not measured", "not measured"])
    assert "Needle, by length and depth" in (tmp_path / "report.html").read_text()


def test_what_cannot_be_measured_is_refused(model, trained, tmp_path):
    with pytest.raises(HeadwiseError, match=r"is 256 tokens\. To go past it"):
        WorkingContext(model=model, lengths=(257,))
    with pytest.raises(HeadwiseError, match="language model"):
        WorkingContext(model=str(trained))
    with pytest.raises(HeadwiseError, match="Even one fact"):
        run_study(WorkingContext(model=model, lengths=(20,)), tmp_path, precision="fp32", in_process=True)
    longer = WorkingContext(model=model, settings={"positions": "yarn(factor=4)"})
    assert longer.tested_lengths == [256, 512, 1024]


@pytest.mark.hub
def test_a_published_model_retrieves_from_a_short_text():
    stored = open_language_model("HuggingFaceTB/SmolLM2-135M-Instruct", {})
    reader = Reader(stored, choose_runtime("cpu", "auto", 1, training=False))
    best = [reader.scores(written(draw("needle", n), n, 100, reader.encode)).argmax() for n in range(5)]
    assert best == [0] * 5
