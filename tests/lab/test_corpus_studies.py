"""The studies that train: each runs, finds an effect that is planted, and finds none where there is none."""

import json
import math
import re
from dataclasses import asdict
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from headwise import HeadwiseError, ModelConfig, registry
from headwise.attention.softmax.multi_head import MultiHeadAttention
from headwise.engine.hardware import Runtime
from headwise.lab.studies import ablation, runner
from headwise.lab.studies.ablation import Ablation
from headwise.lab.studies.compare import Compare
from headwise.lab.studies.corpora import Text
from headwise.lab.studies.corpus_study import shape_from
from headwise.lab.studies.fitting import training_config
from headwise.lab.studies.hybrid import Hybrid, schedule
from headwise.lab.studies.scaling import Scaling
from headwise.lab.studies.scaling_law import Law
from headwise.lab.studies.study import Result, Results, Run
from headwise.model.costs import cache_bytes
from headwise.model.transformer import Transformer
from headwise.tasks.translation.synthetic import synthetic_pairs
from headwise.training.config import TrainingConfig

CPU = Runtime(torch.device("cpu"), "fp32", 1)
CORPUS = SimpleNamespace(vocab_size=512)
SMALL_TEXT = ["max_length=16", "batch_tokens=64", "valid_tokens=128", "vocab_size=300"]
SMALL_PAIRS = ["d_model=32", "d_ff=32", "batch_tokens=40", "valid_examples=1", "vocab_size=400"]


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    path = tmp_path_factory.mktemp("text") / "text.txt"
    path.write_text("\n".join(english for english, _ in synthetic_pairs(1000)))
    return path


@pytest.fixture
def lab(cli, tmp_path, monkeypatch):
    """Runs a study from the command line, with no workers or page, and gives its JSON."""
    monkeypatch.setattr(runner, "run_study", partial(runner.run_study, in_process=True, report=False))

    def run(*arguments, data=(), settings=()):
        flags = [part for each in data for part in ("--data", each)]
        flags += [part for each in settings for part in ("--set", each)]
        code, out, err = cli(
            "lab", *arguments, *flags, "--out", tmp_path / "out", "--json", "--device", "cpu"
        )
        assert code == 0, err
        return json.loads(out)

    return run


def main_runs(document):
    return [run for run in document["runs"] if run["stage"] == "main"]


def test_a_mechanism_against_itself_has_no_winner_and_against_a_blind_one_it_wins(lab, text):
    arms = "multi-head", "multi-head", "decoder_mixer=sliding-window(window=1); feed_forward=none"
    settings = [*SMALL_TEXT, "d_model=32", "decoder_layers=1", "batch_tokens=256", "valid_tokens=1024"]
    document = lab("compare", *arms, "--scale", 0.04, "--learning-rate", 0.03, data=[text], settings=settings)
    itself, blind = document["verdicts"]
    assert itself["outcome"] == "no difference shown" and "+0.0%" in itself["detail"]
    assert blind["claim"] == f"multi-head beats {arms[2]}."
    assert {run["values"]["tokens"] for run in main_runs(document)} == {60 * 256}
    assert {run["values"]["tokens"] for run in document["runs"] if run["stage"] == "control"} == {30 * 256}
    speeds = [run["values"] for run in document["runs"] if run["stage"] == "speed"]
    assert speeds[0]["cache"] == 16 * 2 * 32 * 4  # keys and values, in fp32
    assert speeds[2]["long_cache"] == speeds[2]["cache"] and min(each["decoding"] for each in speeds) > 0


def test_the_translators_get_the_same_batches(lab, corpus):
    document = lab(
        "compare", "--scale", 0.002, "--seeds", 1, "--learning-rate", 0.01, data=corpus, settings=SMALL_PAIRS
    )
    runs = main_runs(document)
    assert [run["values"]["model"]["decoder_mixer"] for run in runs] == [
        "multi-head",
        "lstm",
        "gated-convolution",
    ]
    assert len({run["values"]["tokens"] for run in runs}) == 1
    assert [each["outcome"] for each in document["verdicts"]] == ["uninformative"] * 2 + ["untrained"] * 3


@pytest.mark.parametrize(
    ("task", "arms"),
    [
        ("translation", ("transformer", "lstm", "convs2s")),
        ("lm", ("transformer", "mamba", "multi-query", "lstm", "alibi", "experts")),
        ("lm", ("gpt2", "3*linear, multi-head")),
    ],
)
def test_arms_are_matched_in_parameters(task, arms):
    study = Compare(arms=arms, task=task)
    shapes = [shape_from(study.settings_of(Run(arm), CORPUS), CORPUS) for arm in arms]
    sizes = [sum(each.numel() for each in Transformer(shape).parameters()) for shape in shapes]
    assert max(sizes) / min(sizes) < 1.03
    assert task == "translation" or len({shape.decoder_layers for shape in shapes}) == 1


def test_an_arm_that_asks_for_a_depth_is_the_only_one_to_get_it():
    designs = Compare(arms=("transformer", "decoder_layers=4"), task="lm").designs()
    assert [each["decoder_layers"] for each in designs.values()] == [2, 4]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["compare", "mamba"], "from 2 to 32 arms"),
        (["compare", "transformer", "mamab"], "Did you mean 'mamba'"),
        (["compare", "transformer", "convs2s"], "needs --task translation"),
        (["compare", "transformer", "batch_tokens=9"], "All arms share batch_tokens"),
        (["compare", "transformer", "linformer", "--data", "TEXT"], "'linformer'.*no causal form"),
        (["compare", "transformer", "paged"], "is a cache"),
        (["compare", "transformer", "sliding-window", "--data", "TEXT"], "window=256. hides nothing"),
        (["compare", "transformer", "flash", "--data", "TEXT", "--set", "max_length=8"], "with itself"),
        (
            ["hybrid", "--cheap", "sliding-window(window=64)", "--data", "TEXT", "--set", "max_length=64"],
            "from rows of 64 tokens",
        ),
        (["recall", "--pairs", "4", "--head-width", "8", "--mixer", "sliding-window"], "raise --pairs"),
        (["compare", "--set", "steps=9"], "Use --scale"),
        (["compare", "--set", "beam=2"], "no use in this study"),
        (["compare", "--seeds", "0"], "--seeds must be"),
        (["compare", "--learning-rate", "nan"], "above 0"),
        (["ablation", "--row", "F"], "no row 'F'"),
        (["ablation", "--set", "positions=nope"], "this study's control"),
        (["recall", "--seeds", "0"], "--seeds must be"),
        (["hybrid", "--set", "decoder_layers=1"], "from 2 to 64"),
        (["hybrid", "--cheap", "2*mamba"], "names one layer"),
        (["hybrid", "--data", "TEXT", "--set", "max_length=9999"], "Give more text"),
        (["hybrid", "--data", "absent.txt"], "absent.txt"),
        (["scaling", "--width", "16"], "at least four"),
        (["scaling", "--set", "d_model=8"], "use --width"),
    ],
)
def test_refusals_come_before_any_training(cli, tmp_path, text, arguments, message):
    arguments = [text if each == "TEXT" else each for each in arguments]
    code, _, err = cli("lab", *arguments, "--out", tmp_path / "out")
    assert code == 2 and re.search(message, err) and not (tmp_path / "out").exists()


def test_a_study_refuses_a_mixer_that_leaks_in_training(text, tmp_path):
    class Leaks(MultiHeadAttention):
        def forward(self, x, span, state):
            return super().forward(x.roll(-1, 1) if self.training else x, span, state)

    with registry.registered("mixer", Leaks) as entry, pytest.raises(HeadwiseError, match="sees the future"):
        study = Compare(task="lm", arms=(entry.name, "transformer"), data=(str(text),))
        runner.run_study(study, tmp_path / "out", device="cpu", in_process=True)
    assert not (tmp_path / "out").exists()


def test_the_ablation_leaves_out_a_row_that_is_the_base():
    arms = {run.arm for run in Ablation(settings={"dropout": 0.0, "norm_placement": "pre"}).grid(Results())}
    assert set(ablation.ROWS) - arms == {"D: dropout 0", "pre-norm"}


def verdicts_on(study, loss, noise=0.002, timed=None, **figures):
    """As if each run had this loss, give or take the noise, and each timing these values."""
    generator, results = np.random.default_rng(0), []
    for run in study.grid(Results()):
        if run.stage in ("main", "control"):
            values = {"parameters": 1000, "tokens": 1000, "flops": 1e9, "bleu": 20.0, "curve": []}
            values |= {"model": asdict(ModelConfig()), "training": asdict(TrainingConfig())}
            values |= {name: figure(run) for name, figure in figures.items()}
            values["loss"] = loss(run) * math.exp(noise * generator.normal())
            values["corpus"] = {"name": "text", "chance": 9.0, "tokens": 2000}
            results.append(Result(run, values))
        elif run.stage == "speed" and timed:
            results.append(Result(run, timed))
    return {verdict.claim: verdict for verdict in study.findings(Results(results)).verdicts}


def planted(*given, **more):
    return {claim: verdict.outcome for claim, verdict in verdicts_on(*given, **more).items()}


def faults(verdict):
    """The remedy for each kind of check that failed."""
    assert verdict.outcome == "uninformative"
    return {check.kind: check.remedy for check in verdict.failed_checks}


def test_translators_that_have_all_mastered_the_text_are_not_ranked():
    def loss(run):
        return {"transformer": 1.0, "lstm": 0.8, "convs2s": 0.9}[run.arm] * (
            1.2 if run.stage == "control" else 1
        )

    assert list(planted(Compare(), loss)) == ["lstm beats transformer.", "convs2s beats transformer."]
    mastered = verdicts_on(Compare(), loss, bleu=lambda _: 99.0)
    assert list(mastered) == ["Does lstm differ from transformer?", "Does convs2s differ from transformer?"]
    assert all("real text with --data" in faults(verdict)["ceiling"] for verdict in mastered.values())


def test_a_comparison_that_cannot_see_half_of_the_training_says_nothing():
    verdicts = verdicts_on(Compare(), lambda run: 3.0 if run.arm == "transformer" else 2.0)
    assert [faults(each) for each in verdicts.values()] == [{"control": "Give real pairs with --data."}] * 2
    verdicts = verdicts_on(Compare(data=("pairs.tsv",)), lambda run: 3.0 if run.arm == "transformer" else 2.0)
    assert [faults(verdict) for verdict in verdicts.values()] == [
        {"control": "Try --scale 4, with another --out."}
    ] * 2


def test_the_ablation_runs(lab, corpus):
    rows = [part for row in ("B: d_k ÷ 4", "C: d_model ÷ 2", "no √d_k scaling") for part in ("--row", row)]
    settings = [*SMALL_PAIRS, "encoder_layers=1", "decoder_layers=1"]
    flags = ["--scale", 0.005, "--seeds", 1, "--learning-rate", 0.01]
    runs = main_runs(lab("ablation", *rows, *flags, data=corpus, settings=settings))
    assert [run["values"]["training"]["learning_rate"] for run in runs] == [0.01, 0.01, 0.0141, 0.01, 0.01]
    assert len({run["values"]["loss"] for run in runs}) == 5 and runs[-1]["arm"] == "no positions"


def test_an_arm_that_lost_a_seed_is_said_to_have():
    study = ablation.Ablation()
    whole = study.grid
    object.__setattr__(study, "grid", lambda _: [r for r in whole(_) if (r.arm, r.seed) != ("pre-norm", 2)])
    assert planted(study, lambda _: 1.0)["pre-norm finished 2 of 3 seeds."] == "measured"


def test_at_full_size_the_rows_are_the_papers():
    base = {"encoder_layers": 6, "decoder_layers": 6, "d_model": 512, "d_ff": 2048}
    study, corpus = Ablation(settings=base), SimpleNamespace(vocab_size=41000)
    millions = {}
    for arm in ablation.ROWS:
        with torch.device("meta"):
            model = Transformer(shape_from(study.settings_of(Run(arm), corpus), corpus), {})
        millions[arm] = round(sum(each.numel() for each in model.parameters()) / 1e6)
    published = [65, 58, 60, 36, 50, 80, 28, 168, 53, 90]  # its vocabulary is not stated; 41,000 fits
    assert [size for arm, size in millions.items() if arm[0] in "bBC"] == published


def published(run):
    return math.log(ablation.ROWS[run.arm].perplexity or {"no positions": 9.0}.get(run.arm, 4.92))


def test_the_ablation_finds_the_papers_effects_when_they_are_planted():
    outcomes = planted(Ablation(), published)
    assert outcomes["The rows come in the paper's order."] == outcomes["Dropout helps."] == "supported"
    assert outcomes["One head is worse than several."] == "supported"
    assert outcomes["Label smoothing worsens perplexity."] == "supported"
    assert outcomes["Learned positions do as well as sinusoids."] == "supported"
    opposite = planted(Ablation(), lambda run: 3 if run.arm == "no positions" else 4 - published(run))
    assert opposite["Dropout helps."] == "contradicted"
    level = planted(Ablation(), lambda run: 3 if run.arm == "no positions" else 2)
    assert level["One head is worse than several."] == level["Dropout helps."] == "no difference shown"
    lost = planted(Ablation(), lambda run: 9.2 if run.arm == "pre-norm" else published(run))
    assert lost["pre-norm has learnt too little to compare."] == "untrained"
    assert lost["Pre-norm trains more easily than post-norm."] == "uninformative"


def test_an_ablation_that_cannot_tell_whether_a_model_has_positions_contradicts_nothing():
    verdicts = verdicts_on(Ablation(), lambda run: 1.4 if run.arm == "A: 1 head" else 2.0)
    assert {verdict.outcome for verdict in verdicts.values()} == {"uninformative"}
    heads = verdicts["One head is worse than several."]
    assert "-30." in heads.detail and "--data" in faults(heads)["control"]


def test_a_row_that_noise_would_hide_asks_for_the_seeds_that_show_it():
    def verdict(seeds):
        study = Ablation(rows=("A",), seeds=seeds)
        found = verdicts_on(study, lambda run: 4 if run.arm == "no positions" else 2, noise=0.03)
        assert len(found) == 3  # two on heads, and the control
        return found["One head is worse than several."]

    seeds = int(re.search(r"--seeds (\d+)", faults(verdict(3))["sensitivity"])[1])
    assert (
        verdict(2 * seeds).outcome == "no difference shown"
    )  # twice, since three seeds may flatter the noise


def test_dropout_is_not_judged_on_text_that_is_seen_once():
    verdicts = verdicts_on(Ablation(data=("pairs.tsv",), rows=("D",)), published)
    assert faults(verdicts["Dropout helps."]) == {"floor": "--scale 8 would do."}
    assert verdicts["Label smoothing worsens perplexity."].outcome == "supported"


def test_hybrid_schedules():
    assert schedule(8, 2) == [False, False, False, True] * 2
    assert list(Hybrid().counts.values()) == [4, 3, 2, 1, 0]
    assert list(Hybrid(settings={"decoder_layers": 8}).counts.values()) == [8, 6, 4, 2, 1, 0]


def test_the_hybrid_study_runs(lab, text):
    settings = [*SMALL_TEXT, "decoder_layers=2", "d_model=16"]
    document = lab(
        "hybrid", "--scale", 0.002, "--seeds", 1, "--learning-rate", 0.01, data=[text], settings=settings
    )
    full, half, none = (run["values"]["long_cache"] for run in document["runs"] if run["stage"] == "speed")
    assert half == (full + none) / 2 and none < full / 100


def hybrid_verdicts(copying, room=16):
    """Any full layer lowers the loss. Rows have 256 tokens, and the state has room for so many vectors."""
    timed = {"training": 1, "decoding": 1, "length": 256, "cache": room * 512 * 4, "long_cache": 0}
    full = Hybrid().counts
    found = verdicts_on(
        Hybrid(),
        lambda run: 3.0 if full[run.arm] else 3.3,
        timed=timed,
        copying=lambda run: copying(full[run.arm]),
    )
    return list(found.values())


def test_the_hybrid_study_finds_planted_effects():
    verdicts = hybrid_verdicts(lambda full: 0.8 * bool(full))
    assert [each.outcome for each in verdicts] == ["no difference shown", "supported", "supported"]


def test_a_hybrid_that_copies_a_little_has_not_restored_copying():
    assert hybrid_verdicts(lambda full: {4: 0.8, 0: 0.05}.get(full, 0.06))[2].outcome == "contradicted"


def test_a_claim_about_bleu_is_not_judged_at_no_bleu():
    def bleu(run):
        return 0.3 if "smoothing" in run.arm else 0.1

    verdicts = verdicts_on(
        Ablation(rows=("D",)), lambda run: 3.5 if "positions" in run.arm else 3.0, bleu=bleu
    )
    (verdict,) = (each for claim, each in verdicts.items() if "BLEU" in claim)
    assert set(faults(verdict)) == {"floor"}


def test_a_hybrid_is_not_judged_on_rows_that_fit_in_a_fixed_state():
    for verdict in hybrid_verdicts(lambda full: 0.8 * bool(full), room=132):
        assert "--set max_length=512" in faults(verdict)["ceiling"]
    assert {"control", "ceiling"} == set(faults(hybrid_verdicts(lambda _: 0.99)[0]))
    assert {"control", "floor"} == set(faults(hybrid_verdicts(lambda _: 0.01)[0]))


def test_the_default_hybrids_passages_overflow_its_state():
    cheap = shape_from(settings := Hybrid().designs()["4 cheap : 0 full"], CORPUS)
    assert cache_bytes(cheap, settings["max_length"]) < 4 * cheap.d_model * settings["max_length"] // 2


class Copier(torch.nn.Module):
    """Guesses, until it has seen `reach` tokens. Then it is sure of the one that far back."""

    def __init__(self, reach):
        super().__init__()
        self.reach, self.config = reach, ModelConfig()

    def table(self, _):
        return torch.zeros(1)

    def decode(self, _, __, tokens, real, context):
        logits = 99.0 * torch.nn.functional.one_hot(tokens.roll(self.reach - 1, 1), 300)
        logits[:, : self.reach] = 0
        return logits[real]

    def loss(self, logits, gold, _):
        return (torch.nn.functional.cross_entropy(logits, gold, reduction="sum"),) * 2


def test_the_copying_score_tells_a_copier_from_a_guesser(text, tmp_path):
    Text.write((str(text),), "utf-8", 300, tmp_path)
    corpus, config = (
        Text(tmp_path),
        training_config(2, 1, 16, max_length=16, batch_tokens=64, valid_tokens=256),
    )
    guesser, copier = (corpus.scores(Copier(reach), config, "test", CPU) for reach in (16, 8))
    assert guesser["loss"] == pytest.approx(math.log(300)) and guesser["copying"] == pytest.approx(
        0, abs=1e-5
    )
    assert copier["copying"] == pytest.approx(1, abs=1e-5)


def test_the_scaling_study_runs(lab, text):
    widths = [part for width in (8, 16, 24, 32) for part in ("--width", width)]
    flags, settings = (
        ["--scale", 0.001, "--seeds", 1, "--learning-rate", 0.01],
        [*SMALL_TEXT, "decoder_layers=1"],
    )
    document = lab("scaling", *widths, *flags, data=[text], settings=settings)
    last = {run["arm"]: run["values"] for run in main_runs(document)}
    dense, sparse = last["width 24"], last["width 24, experts"]
    assert sparse["flops"] == pytest.approx(dense["flops"], rel=0.02)
    assert sparse["parameters"] > 1.5 * dense["parameters"] and len(main_runs(document)) == 14


def scaling_verdicts(law, held_out=1.0):
    sizes = {
        "parameters": lambda run: 30 * run.config["width"] ** 2,
        "tokens": lambda run: 512 * run.config["steps"],
    }

    def loss(run):
        factor = 0.93 if run.config["experts"] else held_out if run.config["width"] == 64 else 1
        return factor * law.loss(*(size(run) for size in sizes.values()))

    return list(verdicts_on(Scaling(), loss, noise=0.001, **sizes).values())


@pytest.mark.parametrize(("held_out", "outcome"), [(1.0, "supported"), (0.9, "contradicted")])
def test_scaling_checks_its_law_on_a_size_that_it_has_not_seen(held_out, outcome):
    verdicts = scaling_verdicts(Law(1.5, 30.0, 0.4, 60.0, 0.35), held_out)
    assert [each.outcome for each in verdicts] == [outcome, "measured", "supported", "supported"]


def test_a_law_gets_no_credit_where_a_guess_of_no_change_would_pass():
    prediction, *_ = scaling_verdicts(Law(1.5, 3.0, 0.4, 60.0, 0.35))
    assert "--width 128" in faults(prediction)["control"]


def test_changed_data_is_another_study(text, tmp_path):
    copy = tmp_path / "copy.txt"
    copy.write_bytes(text.read_bytes())
    assert Hybrid(data=(str(copy),)).identity() == Hybrid(data=(str(text),)).identity()
    copy.write_text("other")
    assert Hybrid(data=(str(copy),)).identity() != Hybrid(data=(str(text),)).identity()
    with pytest.raises(HeadwiseError, match="lm or translation"):
        Compare(task="parsing")
