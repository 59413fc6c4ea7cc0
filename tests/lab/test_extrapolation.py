"""`headwise lab extrapolation`."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from headwise import HeadwiseError
from headwise.engine.hardware import Runtime
from headwise.lab.studies.answers import TEST, UNASKED
from headwise.lab.studies.corpora import Text
from headwise.lab.studies.extrapolation import FACTORS, SECRETS, WORDS, Extrapolation, with_secrets
from headwise.lab.studies.runner import run_study
from headwise.lab.studies.study import PREPARED, Result, Results, Run
from headwise.model.transformer import Transformer
from headwise.tasks.translation.synthetic import synthetic_pairs

CPU = Runtime(torch.device("cpu"), "fp32", 1)
TINY = {"d_model": "16", "d_ff": "16", "heads": "2", "decoder_layers": "1"}


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    file = tmp_path_factory.mktemp("text") / "text.txt"
    file.write_text("\n".join(english for english, _ in synthetic_pairs(3000)))
    return str(file)


@pytest.fixture(scope="module")
def finished(text, tmp_path_factory):
    out, study = tmp_path_factory.mktemp("out"), Extrapolation(data=(text,), length=16, settings=TINY)
    return study, out, run_study(study, out, scale=0.003, in_process=True)


class Finder:
    """Takes a model's place, and answers from exactly the last `reach` tokens."""

    def __init__(self, reach, first_id):
        self.reach, self.first_id = reach, first_id

    def table(self, use):
        return torch.empty(0)

    def decode(self, source, source_real, fed, real, context):
        answers = []
        for row in (fed - self.first_id).tolist():
            for at, token in enumerate(row):
                seen = [divmod(each - SECRETS - WORDS, WORDS) for each in row[max(at - self.reach, 0) : at]]
                answers.append(dict(seen).get(token, 0) if token >= 0 else 0)
        return self.first_id + SECRETS + torch.tensor(answers)

    def logits(self, answers):
        return F.one_hot(answers, self.first_id + SECRETS + WORDS).float()


@pytest.mark.parametrize("trained", [16, 17, 23, 64])
def test_longer_rows_differ_only_in_their_middles(trained):
    short, long = (
        with_secrets(np.zeros((50, length + 1), int), np.random.default_rng(0), trained, 10)
        for length in (trained, 4 * trained)
    )
    half = trained // 2
    assert (short[:, 0, :half] == long[:, 0, :half]).all() and (short[..., -half:] == long[..., -half:]).all()
    assert ((long[:, 0, :half] > 0).sum(1) == SECRETS).all() and not long[:, 0, half:-half].any()
    assert ((long[:, 1] >= 10).sum(1) == SECRETS).all()  # only the answers can be foreseen
    assert (long[:, 1][np.roll(long[:, 0], -1, 1) == 10] == UNASKED).all()


def test_it_runs_every_scheme_and_calls_them_untrained(finished):
    study, out, done = finished
    assert not done.failures
    readings = {name: each for result in done.results for name, each in result["readings"].items()}
    assert readings.keys() == {*study.schemes, *study.extensions, "nope, scaled", "drope, scaled"}
    for name in study.extensions:  # a factor of 1 changes nothing
        assert readings[name]["loss"][0] == pytest.approx(readings["rotary"]["loss"][0], abs=1e-6)
        assert readings[name]["loss"][-1] != readings["rotary"]["loss"][-1]
    assert {verdict.outcome for verdict in done.findings.verdicts} == {"uninformative", "untrained"}
    assert "Secrets found, as trained" in (out / "report.html").read_text()


def test_a_model_that_looks_only_nearby_has_one_loss_at_every_length(finished):
    study, out, _ = finished
    corpus, study = Text(out / PREPARED), replace(study, scale=0.02)
    torch.manual_seed(0)
    shape = study._shape("alibi", corpus)
    near, far = Transformer(replace(shape, decoder_mixer="sliding-window(window=1)")), Transformer(shape)
    losses = [[study.read(model.eval(), f, corpus, TEST, CPU)[0] for f in FACTORS] for model in (near, far)]
    assert np.ptp(losses[0]) < 1e-5 < 1e-3 < np.ptp(losses[1])


def test_it_finds_a_planted_reach(finished):
    study, out, _ = finished
    corpus, study = Text(out / PREPARED), replace(study, scale=0.04)
    found = [study.read(Finder(32, corpus.vocab_size), f, corpus, TEST, CPU)[1] for f in FACTORS]
    assert found[:2] == [1, 1] and max(found[2:]) < 2 / WORDS


FLAT, RISING = [3, 3, 3.05, 3.05], [3, 3.5, 4, 5]
ALWAYS, NEVER, FALLING = [1] * 4, [1 / WORDS] * 4, [1, 0.6, 0.3, 0.2]


def verdicts_on(planted):
    """From each reading's loss and secrets found, at each length."""
    noise = np.random.default_rng(0)

    def result(seed):
        readings = {
            name: {"loss": list(loss + noise.normal(0, 0.005, 4)), "found": found}
            for name, (loss, found) in planted.items()
        }
        return Result(Run("all", seed=seed), {"readings": readings, "chance": 6, "text": "a book"})

    return Extrapolation().findings(Results(map(result, (1, 2, 3)))).verdicts


def test_verdicts_follow_planted_results():
    planted = {
        "sinusoidal": (RISING, ALWAYS),
        "alibi": (FLAT, ALWAYS),
        "rotary": (RISING, FALLING),
        "ntk-aware": ([3, 4, 5, 6], ALWAYS),
        "yarn": (FLAT, NEVER),
        "nope": (RISING, ALWAYS),
        "drope": ([6] * 4, ALWAYS),
        "drope, scaled": (FLAT, ALWAYS),
    }
    assert [verdict.outcome for verdict in verdicts_on(planted)] == [
        *("contradicted", "supported", "contradicted", "supported", "no difference shown"),
        *("uninformative", "uninformative", "measured", "untrained"),
    ]


@pytest.mark.parametrize(
    ("rotary", "yarn", "failed"),
    [(FALLING, FALLING, []), (FALLING, [1, 1, 0.98, 0.9], ["ceiling"]), (ALWAYS, FALLING, ["control"])],
)
def test_drope_is_not_judged_on_secrets_that_every_model_finds(rotary, yarn, failed):
    planted = {"rotary": (RISING, rotary), "yarn": (FLAT, yarn), "drope, scaled": (FLAT, ALWAYS)}
    (verdict,) = (each for each in verdicts_on(planted) if each.claim.startswith("DroPE"))
    assert [check.kind for check in verdict.failed_checks] == failed
    assert verdict.outcome == ("uninformative" if failed else "supported")


def test_nothing_is_said_to_extrapolate_where_even_rotary_positions_do():
    alibi, _ = verdicts_on({"alibi": (FLAT, ALWAYS), "rotary": ([3] * 4, ALWAYS)})
    assert (alibi.outcome, alibi.failed_checks[0].kind) == ("uninformative", "control")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"length": 8}, "--length must be from 16"),
        ({"length": 8192}, "could be held out"),
        ({"settings": {"positions": "alibi"}}, "sets positions itself"),
        ({"schemes": ("alibi",), "extensions": ("yarn",)}, "add --positions rotary"),
        ({"schemes": ("alibbi",)}, "nothing was started.*alibi"),
        ({"schemes": ("rotary",), "extensions": ("alibi",)}, "nothing was started.*factor"),
        ({"schemes": ("rotary",), "extensions": ("yarn(factor=2)",)}, "Leave out its factor"),
    ],
)
def test_an_impossible_grid_is_refused(options, message, text, tmp_path):
    with pytest.raises(HeadwiseError, match=message):
        run_study(Extrapolation(**{"data": (text,), "length": 16} | options), tmp_path, in_process=True)
