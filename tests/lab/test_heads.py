"""The study of heads: its measures against brute force and planted heads, and the model that it saves."""

import json
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import headwise
from headwise import HeadwiseError
from headwise.engine.hardware import Runtime
from headwise.lab.studies.cases import Case, HeldOutCases
from headwise.lab.studies.heads import Heads
from headwise.lab.studies.heads.importance import (
    at_random,
    by_importance,
    masking,
    removals,
    sensitivities,
    units_of,
)
from headwise.lab.studies.heads.roles import roles
from headwise.lab.studies.heads.smaller import save_smaller
from headwise.lab.studies.heads.write_up import POSITIONAL
from headwise.lab.studies.runner import run_study
from headwise.lab.studies.study import Results
from headwise.lab.studies.subject import Subject
from headwise.model.pruning import pruned
from headwise.model.transformer import Transformer
from headwise.pretrained.opening import open_model
from headwise.pretrained.own import write_own
from headwise.pretrained.stored import SpecialTokens

CPU = Runtime(torch.device("cpu"), "fp32", 1)
LM = {"decoder_layers": 2, "d_model": 64, "heads": 4}
CLASSIFIER = LM | {"decoder_layers": 0, "encoder_layers": 2, "labels": 2, "tie_embeddings": True}


def reshaped(random_lm, **changes):
    torch.manual_seed(0)
    config = replace(random_lm.config, **changes)
    stored = replace(random_lm, config=config, weights=Transformer(config).state_dict(), chat=None)
    if config.labels:
        tokens = SpecialTokens(start=(), source_start=(1,), eos=0, pad=0)
        return replace(stored, task="classification", details={"labels": ["no", "yes"]}, tokens=tokens)
    return stored


def saved(stored, folder):
    folder.mkdir()
    write_own(folder, stored)
    return str(folder)


def subject_of(stored):
    rows = [torch.randperm(90)[:length].add(2).tolist() for length in (9, 5, 12, 7)]
    has_encoder = bool(stored.config.encoder_layers)
    cases = [Case([*row[2:], 0] * has_encoder, [0, *row[:-1]], row) for row in rows]
    return Subject(stored, HeldOutCases(fitting=cases, test=cases, frame=(0, 1)), CPU), cases


def study(model, out, *data, scale=0.02, **options):
    heads = Heads(model=str(model), data=tuple(map(str, data)), **options)
    conclusion = run_study(heads, out, scale=scale, in_process=True, report=False)
    assert not conclusion.failures
    return conclusion


def outcomes(conclusion):
    return [verdict.outcome for verdict in conclusion.findings.verdicts]


@pytest.mark.parametrize(
    "changes", [{}, {"encoder_layers": 1}, {"kv_heads": 2}, {"decoder_mixer": "multi-head, lstm"}], ids=str
)
def test_importance_is_the_mean_absolute_slope_of_each_case(random_lm, changes):
    subject, cases = subject_of(reshaped(random_lm, **LM | changes, activation="gelu"))  # with no kinks
    off, *units = units_of(subject)

    def loss(case, unit, gate):
        (batch,), context = subject.batches([case]), masking(subject, [off])
        context.head_mask.setdefault(unit.place, torch.ones(4))[unit.heads] = gate
        return F.cross_entropy(
            subject.logits(batch, context).double(), torch.tensor(case.gold), reduction="sum"
        )

    with torch.no_grad():
        slopes = [
            [(loss(case, unit, 1.01) - loss(case, unit, 0.99)) / 0.02 for case in cases] for unit in units
        ]
    found = sensitivities(subject, cases, units, [off])
    assert_close(torch.tensor(found).double(), torch.tensor(slopes).abs().mean(1), atol=1e-3, rtol=0.01)


def test_planted_heads_are_the_last_to_go(random_lm):
    stored, planted = reshaped(random_lm, **LM), {0: 2, 1: 1}
    for layer, head in planted.items():
        gains = torch.full([4], 0.01).index_fill(0, torch.tensor(head), 1)
        stored.weights[f"decoder.blocks.{layer}.mixer.output.weight"].mul_(gains.repeat_interleave(16))
    subject, cases = subject_of(stored)
    units = units_of(subject)
    importances, order = by_importance(subject, cases, units, 0.9)
    assert {unit.layer: unit.heads[0] for unit in units if unit not in order} == planted
    assert sorted(round(score, 1) for score in importances) == [0] * 6 + [1] * 2
    assert all(list(map(len, removals(at_random(units, seed)).values())) == [3, 3] for seed in range(5))


def test_a_planted_head_is_seen_to_attend_to_the_previous_token(random_lm):
    stored = reshaped(random_lm, **LM, positions="t5-bias")
    biases = stored.weights["decoder.positions.weight"]  # [distance, head]
    biases[1, 3] = biases[0, 0] = 30
    for layer in roles(*subject_of(stored)):
        shares = layer["shares"]
        assert shares["the previous token"][3] == shares["itself"][0] == 1
        assert max(shares["the previous token"][:3]) < POSITIONAL
        assert shares["confidence"][0] == pytest.approx(1)
        assert shares["special tokens"][3] == pytest.approx(4 / 29)  # each text's first word


@pytest.fixture(scope="module")
def translator_study(trained, corpus, tmp_path_factory):
    out = tmp_path_factory.mktemp("heads") / "out"
    return study(trained, out, *corpus, scale=0.1, remove=0.25), out


def test_the_saved_translator_is_the_masked_one(translator_study, trained, corpus, cli):
    conclusion, out = translator_study
    (ranked,) = conclusion.results.where(arm="by importance")
    stacks = {"bidirectional": "encoder", "causal": "decoder", "cross": "cross"}
    off = [(stacks[form], layer, head) for form, layer, (head,) in ranked["removed"]]
    whole, smaller = (headwise.load(each, precision="fp32") for each in (trained, out / "model"))
    assert len(off) == 3
    for text in corpus[0].read_text().splitlines()[:3]:
        assert smaller.translate(text, raw=True).text == headwise.attention_maps(whole, text, off=off).output
    code, output, _ = cli("info", out / "model")
    assert code == 0 and "multi-head(without=[" in output


def test_the_report_has_curves_and_timings(translator_study):
    conclusion, out = translator_study
    assert all(check.passed for check in conclusion.findings.checks) and len(conclusion.findings.checks) == 2
    bleu = next(each for each in conclusion.findings.exhibits if each.title.startswith("BLEU"))
    assert all(series.y[0] > getattr(series.y[-1], "mean", series.y[-1]) for series in bleu.series)
    assert len(conclusion.results.where(stage="timing")) == 2
    halves = HeldOutCases.read(out)
    assert not {tuple(case.source) for case in halves.fitting} & {tuple(case.source) for case in halves.test}


def test_verdicts_follow_planted_results(translator_study):
    def verdicts(importance_bleu, smaller_seconds, without=None):
        changed = []
        for result in translator_study[0].results:
            values, run = json.loads(json.dumps(result.values)), result.run
            for point in values.get("curve", ()):
                point["bleu"] = importance_bleu if run.arm == "by importance" else 20 + run.seed
            if run.stage == "timing":
                values = {"hardware": "", "seconds": [[1, 1.02, 0.98], [smaller_seconds] * 3]}
            changed += [replace(result, values=values)] * (run.arm != without)
        found = Heads(model="model").findings(Results(changed)).verdicts
        return found[0].outcome, found[-1].outcome

    assert verdicts(30, 0.8) == ("supported",) * 2
    assert verdicts(26, 1.0)[0] == "uninformative"  # above their mean, as one of them might be
    assert verdicts(23, 1.0) == ("uninformative",) * 2  # both too noisy to say that there is no gain
    assert verdicts(15, 1.2) == ("contradicted",) * 2
    assert verdicts(30, 0.8, without="at random") == ("not measured", "supported")
    assert verdicts(30, 0.8, without="by importance") == ("not measured",) * 2


def test_a_language_model_at_chance_is_not_judged_and_still_pruned(random_lm, tmp_path):
    conclusion = study(saved(reshaped(random_lm, **LM, kv_heads=2), tmp_path / "model"), tmp_path / "out")
    assert outcomes(conclusion)[:2] == ["uninformative"] * 2
    assert headwise.load(tmp_path / "out" / "model", precision="fp32").generate("a", max_tokens=2).tokens


def test_a_classifier_takes_a_table_or_plain_lines(random_lm, tmp_path):
    model = saved(reshaped(random_lm, **CLASSIFIER), tmp_path / "model")
    (tmp_path / "a.csv").write_text(
        "text,label\n" + "".join(f"text {n},{['no', 'yes'][n % 2]}\n" for n in range(8))
    )
    (tmp_path / "b.txt").write_text("".join(f"text {n}\n\n" for n in range(8)))
    table, lines = (study(model, tmp_path / name[0], tmp_path / name) for name in ("a.csv", "b.txt"))
    assert "no labels" in lines.findings.method and "no labels" not in table.findings.method
    assert [whole["accuracy"] for whole in lines.results.where(arm="whole model")] == [[1, 1, 1]]
    assert headwise.load(tmp_path / "a" / "model", precision="fp32").classify("text").label in ("no", "yes")


def test_a_mechanism_whose_heads_cannot_be_removed_is_still_ranked(random_lm, tmp_path):
    model = saved(reshaped(random_lm, **LM, decoder_mixer="sink-logits"), tmp_path / "model")
    conclusion = study(model, tmp_path / "out")
    assert "sink-logits has weights" in conclusion.findings.verdicts[-1].detail
    assert not (tmp_path / "out" / "model").exists() and not conclusion.results.where(stage="timing")


def test_a_model_that_is_in_the_way_is_left_alone(random_lm, tmp_path):
    subject, cases = subject_of(reshaped(random_lm, **LM))
    saved(subject.stored, tmp_path / "model")
    with pytest.raises(HeadwiseError, match="move it away"):
        save_smaller(subject, cases, units_of(subject)[:2], tmp_path / "model")
    assert open_model(tmp_path / "model").config == subject.stored.config


@pytest.mark.parametrize(
    ("changes", "arguments", "message"),
    [
        (LM, ["--remove", "30"], "above 0 and below 1"),
        (LM, ["--target-lang", "de"], "Only a translator"),
        (LM, ["--precision", "int8"], "needs gradients"),
        (LM, ["--data", "missing.txt"], "missing.txt"),
        (LM, ["--data", "short.txt"], "at least 4 different cases"),
        ({}, [], "no softmax attention layer with a head to spare"),
        (CLASSIFIER, ["--data", "labels.csv"], "label 'maybe'"),
    ],
)
def test_refusals_leave_nothing(random_lm, tmp_path, monkeypatch, cli, changes, arguments, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "short.txt").write_text("Too short.")
    (tmp_path / "labels.csv").write_text("text,label\nfine,yes\nhm,maybe\n")
    code, _, error = cli(
        "lab", "heads", saved(reshaped(random_lm, **changes), tmp_path / "model"), *arguments
    )
    assert code == 2 and message in error
    assert not (tmp_path / "lab-heads").exists()


@pytest.mark.hub
def test_a_pruned_t5_is_transformers_with_those_heads_silenced():
    from transformers import T5ForConditionalGeneration

    stored, theirs = (
        open_model("google-t5/t5-small"),
        T5ForConditionalGeneration.from_pretrained("google-t5/t5-small"),
    )
    layers = {
        ("bidirectional", 0): theirs.encoder.block[0].layer[0].SelfAttention,
        ("causal", 3): theirs.decoder.block[3].layer[0].SelfAttention,
        ("cross", 5): theirs.decoder.block[5].layer[1].EncDecAttention,
    }
    for layer in layers.values():
        layer.o.weight.data.view(512, 8, 64)[:, [0, 2, 5]] = 0
    config, weights = pruned(stored.config, stored.weights, dict.fromkeys(layers, (0, 2, 5)))
    subject, cases = subject_of(replace(stored, config=config, weights=weights))
    (batch,) = subject.batches(cases[:1])
    with torch.no_grad():
        wanted = theirs(input_ids=batch.source, decoder_input_ids=batch.fed).logits[0]
        assert_close(subject.logits(batch), wanted, atol=1e-3, rtol=0)
