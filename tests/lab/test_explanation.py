"""The study of attention as explanation, on hand-set models whose weights do, and do not, explain them."""

import sys
from dataclasses import replace
from random import Random

import numpy as np
import pytest
import torch
from scipy.spatial.distance import jensenshannon
from scipy.stats import kendalltau
from torch.testing import assert_close

from headwise import HeadwiseError
from headwise.engine.hardware import Runtime
from headwise.engine.span import Context
from headwise.lab.studies.cases import Case, HeldOutCases
from headwise.lab.studies.explanation import Explanation, write_up
from headwise.lab.studies.explanation.measures import HIDDEN, divergence, kendall
from headwise.lab.studies.explanation.tap import TappedSubject
from headwise.lab.studies.judging import Budget
from headwise.lab.studies.runner import run_study
from headwise.lab.studies.subject import Subject
from headwise.model.transformer import Transformer
from headwise.pretrained.opening import open_model
from headwise.pretrained.own import write_own
from headwise.pretrained.stored import SpecialTokens

CPU = Runtime(torch.device("cpu"), "fp32", 1)
LETTERS = "abcdefgh"


def study(model, out, *data, scale):
    explanation = Explanation(model=str(model), data=tuple(map(str, data)))
    conclusion = run_study(explanation, out, scale=scale, in_process=True, report=False)
    assert not conclusion.failures
    return conclusion


def planted(random_lm, folder, faithful):
    """One head gives x nine tenths of its weight, and the other letters less the later they come.

    If it is `faithful`, x alone votes yes, and the output is the vote. If not, the head writes nothing.
    """
    shape = {"decoder_layers": 0, "encoder_layers": 1, "labels": 2, "tie_embeddings": True, "norm": "rms"}
    shape |= {"positions": "nope", "feed_forward": "none", "scale_embeddings": False, "attention_scale": 1.0}
    config = replace(random_lm.config, **shape)
    weights = {name: torch.zeros_like(each) for name, each in Transformer(config).state_dict().items()}
    table, layer = weights["tables.target.weight"], "encoder.blocks.0.mixer"
    (ids,) = random_lm.vocabulary.encode([f"x{LETTERS}"])
    table[:, 0], table[:, 1], table[:, 2] = -5, -1, 4  # its score, its vote, and ballast for the norm
    table[ids, 0], table[ids[0], 1] = torch.tensor([3.5, *(-0.3 * n for n in range(8))]), 1
    weights[f"{layer}.query_key_value.bias"][0] = 1
    weights[f"{layer}.query_key_value.weight"][[16, 32], [0, 1]] = 1
    weights[f"{layer}.output.weight"][3, 0] = faithful
    weights[f"{layer}_norm.weight"][:] = 1
    weights["label_head.output.weight"][1, 3] = 3
    tokens, details = SpecialTokens(start=(), source_start=(1,), eos=0, pad=0), {"labels": ["no", "yes"]}
    stored = replace(random_lm, task="classification", config=config, weights=weights, chat=None)
    folder.mkdir()
    write_own(folder, replace(stored, tokens=tokens, details=details))
    texts = ("".join(Random(n).sample([*Random(-n).sample(LETTERS, 6), "x"], 7)) for n in range(40))
    (folder / "texts.txt").write_text("\n".join(texts))
    return study(folder, folder / "out", folder / "texts.txt", scale=0.25)


def outcome(conclusion, start):
    (verdict,) = (each for each in conclusion.findings.verdicts if each.claim.startswith(start))
    return verdict.outcome


def test_weights_that_are_the_reason_are_found_to_be(random_lm, tmp_path):
    conclusion = planted(random_lm, tmp_path / "model", faithful=True)
    assert outcome(conclusion, "Attention ranks tokens unlike") == "contradicted"
    assert outcome(conclusion, "Erasing the largest") == "supported"
    assert outcome(conclusion, "For most cases, very different") == "contradicted"
    (agreement,) = conclusion.results.where(arm="agreement")
    assert min(taus[0] for name in ("leaving out", "the gradient's length") for taus in agreement[name]) > 0.9
    assert not any(any(each["agrees"]) for each in conclusion.results.where(arm="uniform"))


def test_weights_that_do_nothing_are_found_out(random_lm, tmp_path, monkeypatch):
    conclusion = planted(random_lm, tmp_path / "model", faithful=False)
    # No weights matter to this model, so it is no test of whether they explain.
    assert {check.kind for check in conclusion.findings.checks if not check.passed} == {"control", "floor"}
    assert {each.outcome for each in conclusion.findings.verdicts} == {"uninformative", "measured"}
    # With the checks of a model whose weights do matter, the same figures give their verdicts.
    monkeypatch.setattr(sys.modules[write_up.__module__], "_checks", lambda *_: [])
    findings = write_up(conclusion.results, "model", "texts", Budget(1))
    conclusion = replace(conclusion, findings=findings)
    assert outcome(conclusion, "Attention ranks tokens unlike") == "supported"
    assert outcome(conclusion, "Erasing the largest") == "no difference shown"
    assert outcome(conclusion, "For most cases, very different") == "supported"
    for shared in conclusion.results.where(arm="one adversary for all"):
        assert min(shared["divergence"]) > 0.9


def test_the_statistics_are_scipys():
    rng = np.random.default_rng(0)
    for size in range(4, 30):
        a, b = rng.integers(5, size=(2, size)) + np.eye(2, size)  # with ties
        assert kendall(a, b) == pytest.approx(kendalltau(a, b).statistic)
        p, q = torch.from_numpy(a / a.sum()), torch.from_numpy(b / b.sum())
        assert divergence(p, q).item() == pytest.approx(jensenshannon(a, b, base=2) ** 2)


def test_a_tap_reads_the_choosing_row_and_changes_only_that(trained):
    stored = open_model(trained)
    cases = [Case([20, 21, 22, 23, 3], [2, 30, 31], [32]), Case([24, 25, 26, 3], [2], [33])]
    halves, context = HeldOutCases(fitting=cases, test=cases, frame=(0, 1)), Context()
    plain, tapped, context.maps = Subject(stored, halves, CPU), TappedSubject(stored, halves, CPU), {}
    (batch,) = plain.batches(cases)
    with torch.no_grad():
        whole = tapped.run(batch)
        assert_close(whole.logits, plain.logits(batch, context))
        rows = context.maps["cross", 0][[0, 1], :, [2, 0]]  # [B, H, S]
        assert_close(whole.weights[0], rows.mean(1))
        erased = tapped.run(batch, lambda _, scores, __: scores + HIDDEN * torch.eye(5)[1], [0])
    assert_close(erased.weights[0], torch.nn.functional.normalize(rows * (1 - torch.eye(5)[1]), 1, 2).mean(1))
    assert erased.distance(whole).min() > 0


def test_a_translator(trained, corpus, tmp_path):
    conclusion = study(trained, tmp_path / "out", *corpus, scale=0.06)
    for free in conclusion.results.where(arm="an adversary for each case"):
        assert all(free["agrees"]) and max(free["moved"]) <= 0.05 and max(free["divergence"]) > 0
    assert len(conclusion.findings.verdicts) == 7


def language_model(random_lm, folder, **changes):
    torch.manual_seed(0)
    config = replace(random_lm.config, decoder_layers=3, heads=4, kv_heads=2, **changes)
    folder.mkdir()
    write_own(folder, replace(random_lm, config=config, weights=Transformer(config).state_dict()))
    return folder


def test_a_hybrid_language_model_has_only_its_attention_examined(random_lm, tmp_path):
    mixers = "sliding-window(window=4), lstm, multi-head(without=[0, 1])"
    model = language_model(random_lm, tmp_path / "model", decoder_mixer=mixers)
    (agreement,) = study(model, tmp_path / "out", scale=0.01).results.where(arm="agreement")
    assert agreement["layers"] == [0, 2]


def test_a_model_with_no_weights_to_read_is_refused(random_lm, tmp_path):
    with pytest.raises(HeadwiseError, match="no weights to examine"):
        study(
            language_model(random_lm, tmp_path / "model", decoder_mixer="lstm"), tmp_path / "out", scale=0.01
        )
