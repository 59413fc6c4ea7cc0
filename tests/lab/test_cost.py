"""`headwise lab cost`. No test judges a time."""

import math

import pytest

from headwise import HeadwiseError
from headwise.lab.passes import Pass, layer_of, trial_of
from headwise.lab.studies import cost
from headwise.lab.studies.cost import MILLION, TABLE_1, Cost, crossover, path_length
from headwise.lab.studies.runner import run_study
from headwise.lab.studies.study import Result, Results, Run
from headwise.lab.studies.training_pass import TrainingPass


@pytest.mark.parametrize("length", [2, 17, 18, 40])
@pytest.mark.parametrize(
    ("layer", "reach"),
    [("multi-head", 99), ("local(radius=4)", 4), ("gated-convolution", 2), ("gated-convolution(taps=5)", 4)],
)
def test_a_path_is_the_distance_over_a_layers_reach(layer, reach, length):
    assert path_length(trial_of(layer, 16, 1, length), length) == math.ceil((length - 1) / reach)


def test_a_layer_that_mixes_nothing_has_no_path():
    assert path_length(trial_of("sliding-window(window=1)", 16, 2, 8), 8) is None


def test_peak_memory_tells_scores_that_are_held_from_those_that_are_not():
    def sizes(choice):
        return Pass(layer_of(trial_of(choice, 8, 1, 2048), "causal"), 2048).sizes()

    (fused, state), (held, _) = sizes("multi-head"), sizes("t5-bias")
    assert 4 * 2048 * 3 * 8 <= fused < 4 * 2048**2 / 4 and held >= 4 * 2048**2
    assert state == 4 * 2 * 8 * 2049


def test_training_holds_more_than_reading_and_leaves_the_layer_as_it_was():
    layer = layer_of(trial_of("deepseek-sparse(top_k=32)", 32, 2, 256, positions="rotary"), "causal")
    reading, training = (kind(layer, 256).sizes()[0] for kind in (Pass, TrainingPass))
    assert training > 1.5 * reading
    assert not layer.training and all(weight.grad is None for weight in layer.parameters())


def test_crossover():
    lengths = [16, 32, 64, 128]
    assert crossover(lengths, [n / 50 for n in lengths]) == pytest.approx(50)
    assert crossover(lengths, [2, 0.5, 0.5, 2]) == pytest.approx(64 * 2**0.5)
    assert (crossover(lengths, [2] * 4), crossover(lengths, [2, 2, 2, 0.5])) == (0, math.inf)


@pytest.mark.parametrize(
    ("lstm", "outcome", "crossings"),
    [
        (3, "supported", "190 for d = 64; 770 for d = 256"),
        (0.3, "contradicted", "19 for d = 64; 77 for d = 256"),
    ],
)
def test_it_finds_a_planted_crossover(lstm, outcome, crossings):
    study = Cost(widths=(64, 256))

    def timed(width, seed):
        """Table 1's own formulas, for each token."""
        figures = {}
        for name in TABLE_1:
            times = [n * width if name == "multi-head" else lstm * width**2 for n in study.lengths]
            figures[name] = {"alone": times, "batched": times, "peak": study.lengths}
        return Result(Run(f"width {width}", {"width": width}, seed, "times"), figures)

    findings = study.findings(Results(timed(width, seed) for width in study.widths for seed in (1, 2, 3)))
    growth, *races = findings.verdicts
    assert growth.outcome == "supported" and "All are within" in growth.detail
    assert [row[2].mean for row in findings.exhibits[0].rows] == pytest.approx([2, 1, 1, 1])
    assert [(race.outcome, crossings in race.detail) for race in races] == [(outcome, True)] * 2


def test_times_that_are_all_overhead_decide_nothing():
    study = Cost(widths=(64,))
    times = {name: [(2 if name == "lstm" else 1) / n for n in study.lengths] for name in TABLE_1}
    figures = {name: {"alone": each, "batched": each, "peak": study.lengths} for name, each in times.items()}
    findings = study.findings(
        Results(Result(Run("w", {"width": 64}, s, "times"), figures) for s in (1, 2, 3))
    )
    assert {verdict.outcome for verdict in findings.verdicts} == {"uninformative"}
    assert [(check.kind, check.passed) for check in findings.checks] == [("control", False), ("floor", False)]


def test_it_runs_with_a_layer_of_the_users(monkeypatch, tmp_path):
    monkeypatch.setattr(cost, "PATH_LENGTHS", (16, 96))
    study = Cost(mixers=("sliding-window(window=8)",), widths=(64,))
    done = run_study(study, tmp_path, scale=0.001, in_process=True)
    assert not done.failures and done.findings.verdicts[-1].outcome == "supported"
    full, window = done.results.where(stage="catalogue")
    keys_and_values = 4 * 2 * 1024 * 12
    assert (full["cache_at_a_million"], full["cache_grows"]) == (keys_and_values * MILLION, True)
    assert (window["cache_at_a_million"], window["cache_grows"]) == (keys_and_values * 8, False)
    assert full["flops_at_a_million"] - window["flops_at_a_million"] == 2 * 2 * 1024 * 12 * (MILLION - 8)
    assert all(result.run.alone for result in done.results if result.run.stage != "paths")
    assert all(
        row[-1] > row[2] > 0 for row in done.findings.exhibits[-1].rows
    )  # training's peak, and reading's
    assert "Table 1, measured" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"widths": (100,)}, "multiple of 64"),
        ({"mixers": ("linformer",)}, "no causal form"),
        ({"mixers": ("experts",)}, "is a feed-forward"),
    ],
)
def test_an_impossible_grid_is_refused(options, message, tmp_path):
    with pytest.raises(HeadwiseError, match=message):
        run_study(Cost(**options), tmp_path, in_process=True)
