"""The study of parallel decoding: its verdicts on made-up results, and one small run from end to end."""

import pytest

from headwise import HeadwiseError
from headwise.lab.studies.parallel import Parallel, race
from headwise.lab.studies.runner import run_study
from headwise.lab.studies.study import Result, Results, Run


def verdicts(teacher, ten_passes, one_pass):
    def scores(way):
        bleu = {None: teacher, 10: ten_passes}.get(way.passes, one_pass)
        wobble = [(-1) ** part * 0.1 * (way.passes or 0) / 10 for part in range(race.PARTS)]
        seconds = [(way.passes or 5) * (1 + turn * (way.passes or 0) / 1000) for turn in range(race.ROUNDS)]
        timing = {"alone": seconds, "bulk": seconds, "passes": way.passes, "same_as_greedy": 1.0}
        return {"bleu": bleu, "parts": [bleu + each for each in wobble], **timing}

    raced = {"ways": {str(way): scores(way) for way in race.WAYS}, "sentences": 1000, "precision": "int8"}
    results = [Result(Run(race.ORDINARY), {"tokens": 1}), Result(Run("all", stage="race"), raced)]
    return [each.outcome for each in Parallel().findings(Results(results)).verdicts]


def test_verdicts_follow_the_evidence():
    assert verdicts(37, 36, 25)[:3] == ["supported", "supported", "supported"]
    assert verdicts(37, 33, 25)[0] == "contradicted"
    assert verdicts(37, 36, 36)[0] == "uninformative"  # it cannot tell ten passes from one
    assert set(verdicts(99.9, 99.5, 90)[:4]) == {"uninformative"}


def test_it_keeps_the_budget_to_itself():
    with pytest.raises(HeadwiseError, match="chooses steps itself"):
        Parallel(settings={"steps": "5"})


@pytest.mark.hub
def test_a_small_study_runs_and_leaves_its_models(tmp_path, monkeypatch):
    monkeypatch.setattr("headwise.lab.studies.parallel._SYNTHETIC_PAIRS", 1500)
    monkeypatch.setattr(race, "ROUNDS", 2)
    shape = {"d_model": 64, "d_ff": 64, "encoder_layers": 1, "decoder_layers": 2, "vocab_size": 1000}
    study = Parallel(settings=shape | {"batch_tokens": 400})
    conclusion = run_study(study, tmp_path, scale=0.15, device="cpu", in_process=True)
    assert not conclusion.failures
    ways = conclusion.results.where(stage="race").first["ways"]
    greedy, jacobi = ways["ordinary, greedy"], ways["ordinary, Jacobi 4"]
    assert jacobi["same_as_greedy"] == 1 and jacobi["passes"] <= greedy["passes"] and greedy["bleu"] > 20
    assert (tmp_path / "prepared" / "mask-predict" / "model.safetensors").is_file()
