"""`headwise lab recall`."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from headwise import HeadwiseError
from headwise.engine.hardware import Runtime
from headwise.lab.studies import recall
from headwise.lab.studies.answers import UNASKED
from headwise.lab.studies.recall import Recall, RecallObjective, draw_rows, guessing
from headwise.lab.studies.runner import run_study
from headwise.lab.studies.study import Results


class Notebook(torch.nn.Module):
    """Takes a trained model's place, and remembers exactly the last `room` pairs."""

    def __init__(self, room):
        super().__init__()
        self.room = room

    def table(self, use):
        return torch.empty(0)

    def decode(self, source, source_real, fed, real, context):
        pairs, answers = fed.shape[1] // 3, []
        for row in fed.tolist():
            listed = list(zip(row[: 2 * pairs : 2], row[1 : 2 * pairs : 2], strict=True))
            kept = dict(listed[max(pairs - self.room, 0) :])
            answers += [kept.get(token, 0) for token in row]
        return torch.tensor(answers)

    def logits(self, answers):
        return F.one_hot(answers, 128).float()


@pytest.mark.parametrize("seed", range(5))
def test_each_answer_is_the_value_that_followed_its_key(seed):
    pairs = 3 + 7 * seed
    for fed, gold in draw_rows(np.random.default_rng(seed), 100, pairs, 64):
        listed = dict(fed[: 2 * pairs].reshape(pairs, 2))
        assert len(listed) == pairs and max(listed) < 64 <= min(listed.values())
        assert list(gold) == [UNASKED] * 2 * pairs + [listed[key] for key in fed[2 * pairs :]]


def test_guessing_is_what_the_commonest_value_scores():
    rows = draw_rows(np.random.default_rng(0), 40000, 8, 8)
    scored = np.mean([gold[16:] == np.bincount(fed[1:16:2]).argmax() for fed, gold in rows])
    assert guessing(rows) == pytest.approx(scored, abs=0.01)


def test_lists_start_short_and_all_lengths_come_by_half_way():
    objective = RecallObjective(1, 100, [4, 8, 16], 64)
    pairs = [objective.batch(step)[0].shape[2] // 3 for step in range(100)]
    assert set(pairs[:16]) == {2} and set(pairs[50:54]) == {2, 4, 8, 16}
    assert (objective.batch(7)[0] == RecallObjective(1, 100, [4, 8, 16], 64).batch(7)[0]).all()


def test_it_finds_a_planted_capacity(monkeypatch, tmp_path):
    def fit(shape, objective, config, runtime):
        rooms = {"multi-head": 99, "linear": shape.d_k // 2, "delta-net": shape.d_k // 2, "lstm": 0}
        rooms[recall.CONTROL] = 8
        return Notebook(rooms[shape.decoder_mixer.rpartition(" ")[2]]), None

    monkeypatch.setattr(recall, "fit", fit)
    monkeypatch.setattr(recall, "fit_seconds", lambda *_: 0)
    study = Recall(mixers=("multi-head", "linear", "delta-net", "lstm"))
    done = run_study(study, tmp_path, scale=0.05, in_process=True, report=False)
    assert not done.failures
    outcomes = [verdict.outcome for verdict in done.findings.verdicts]
    assert outcomes == ["supported", "supported", "no difference shown", "untrained"]
    assert "lstm" in done.findings.verdicts[-1].detail and "lstm" not in done.findings.verdicts[0].detail
    for width in study.head_widths:
        linear, *_ = done.results.where(stage="main", arm="linear", head_width=width)
        assert linear["accuracy"] == pytest.approx([min(1, width / 2 / n) for n in study.counts], abs=0.07)
        assert (linear["state_bytes"], linear["grows"]) == (4 * width * (width + 1), False)
        full, *_ = done.results.where(stage="main", arm="multi-head", head_width=width)
        assert (full["state_bytes"], full["grows"]) == (4 * 2 * width * 2 * study.pairs, True)
    only_sweeps = study.findings(done.results.where(stage="sweep"))
    assert {verdict.outcome for verdict in only_sweeps.verdicts} == {"not measured"}

    def failed(change):
        """The checks that the first verdict fails, when each run's accuracies are changed."""
        changed = (replace(r, values=r.values | {"accuracy": change(r)}) for r in done.results)
        return [check.kind for check in study.findings(Results(changed)).verdicts[0].failed_checks]

    assert failed(lambda r: r["accuracy"] if r.run.stage == "control" else [0.99] * 4) == ["ceiling"]
    assert failed(lambda r: [0.3] * 4 if r.run.stage == "control" else r["accuracy"]) == ["control"]


def test_attention_learns_the_task_and_a_narrow_window_cannot():
    study = Recall(mixers=("multi-head", "sliding-window(window=3)"), pairs=4, scale=0.1)
    runtime = Runtime(torch.device("cpu"), "fp32", 1)
    runs = [run for run in study.grid(Results()) if (run.stage, run.seed) == ("main", 1)]
    runs = [run for run in runs if run.config["head_width"] == 16]
    full, narrow = (study.measure(run, runtime, None)["accuracy"][0] for run in runs)
    assert full > 0.9 and narrow < 0.4


def test_the_command_takes_a_pattern_of_mixers(cli, tmp_path):
    code, out, _ = cli(
        *("lab", "recall", "--mixer", "linear, sliding-window(window=4)", "--head-width", 4, "--pairs", 4),
        *("--set", "d_model=16", "--scale", 0.001, "--threads", 1, "--json", "--out", tmp_path),
    )
    assert code == 0 and json.loads(out)["verdicts"][-1]["outcome"] == "untrained"
    assert "sliding-window(window=4) (untrained)" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pairs": 3}, "--pairs must be from 4"),
        ({"head_widths": (0,)}, "--head-width must be"),
        ({"settings": {"d_k": "4"}}, "sets d_k itself"),
        ({"mixers": ("delta-nett",)}, "nothing was started.*delta-net"),
        ({"mixers": ("linformer",)}, "nothing was started"),
    ],
)
def test_an_impossible_grid_is_refused(options, message, tmp_path):
    with pytest.raises(HeadwiseError, match=message):
        run_study(Recall(**options), tmp_path, in_process=True)
