"""Budgets, averaging, accumulation and divergence, through `headwise.train`."""

import json

import pytest
import torch
from safetensors.torch import load_file
from torch.testing import assert_close

import headwise
from headwise.model.transformer import Transformer
from headwise.tasks.translation.objective import PairObjective, PairValidator
from headwise.training import loop


@pytest.fixture
def run(corpus, toy, tmp_path):
    def train(name="model", **settings):
        headwise.train(corpus, tmp_path / name, settings=toy | settings, precision="fp32", quiet=True)
        record = json.loads((tmp_path / name / "training.json").read_text())
        return load_file(tmp_path / name / "model.safetensors"), record["result"]

    return train


def test_the_paper_recipe_is_adam_on_the_papers_schedule_and_loss(run, monkeypatch):
    """Replays the batches with PyTorch's own Adam and loss, then averages the last five by hand."""
    batches, loss, configs = [], PairObjective.loss, []

    def recording(self, model, examples):
        batches.append(self.sides(examples))
        configs.append(model.config)
        return loss(self, model, examples)

    monkeypatch.setattr(PairObjective, "loss", recording)
    # A key's bias has no gradient but rounding error, which Adam would amplify.
    weights, result = run(
        recipe="paper", steps=8, average_spacing=1 / 8, dropout=0.0, warmup_steps=50, attention_bias=False
    )
    assert result["weights_from_steps"] == [4, 5, 6, 7, 8]

    torch.manual_seed(1)
    model, history = Transformer(configs[0]), []
    adam = torch.optim.Adam(model.parameters(), betas=(0.9, 0.98), eps=1e-9)
    for n, (source, target) in enumerate(batches[-8:], 1):
        shifted, size = torch.cat([torch.zeros_like(target[:, :1]), target[:, :-1]], 1), configs[0].vocab_size
        logits = model.logits(model.decode(source, source != 1, shifted, target != 1))
        adam.zero_grad()
        torch.nn.functional.cross_entropy(
            logits, target[target != 1], label_smoothing=0.1 * size / (size - 1)
        ).backward()
        adam.param_groups[0]["lr"] = 32**-0.5 * min(n**-0.5, n * 50**-1.5)
        adam.step()
        history.append({name: tensor.clone() for name, tensor in model.state_dict().items()})
    assert_close(
        weights, {name: sum(each[name] for each in history[-5:]) / 5 for name in weights}, atol=2e-5, rtol=0
    )


def test_accumulating_and_running_out_of_memory_leave_the_update_unchanged(run, monkeypatch):
    same = {"steps": 3, "dropout": 0.0, "adam_eps": 1e-5}
    whole, _ = run("whole", **same)
    assert_close(run("in-passes", micro_batch_tokens=45, **same)[0], whole, atol=1e-4, rtol=0)
    loss, room = PairObjective.loss, 5

    def cramped(self, model, examples):
        if len(examples) > room:
            raise torch.OutOfMemoryError
        return loss(self, model, examples)

    monkeypatch.setattr(PairObjective, "loss", cramped)
    assert_close(run("cramped", **same)[0], whole, atol=1e-4, rtol=0)
    room = 0
    with pytest.raises(headwise.HeadwiseError, match="ran out of memory"):
        run("hopeless", **same)


def test_with_no_budget_it_stops_on_a_plateau_and_keeps_the_best(run, monkeypatch):
    losses, seen = iter([5, 4, 4.5, 3, 3.5, 3.0, 3.2, 3]), []

    def validate(_, weights):
        seen.append({name: tensor.clone() for name, tensor in weights.items()})
        return {"loss": next(losses), "bleu": 0, "chrf": 0}

    monkeypatch.setattr(PairValidator, "validate", validate)
    weights, result = run(validate_every=2)
    assert (result["steps"], result["weights_from_steps"]) == (14, [8])
    assert_close(weights, seen[3], atol=0, rtol=0)


def test_minutes_include_validation(run, monkeypatch):
    """On a made-up clock, where an update takes a second and a validation ten."""
    now, loss, validate = [0.0], PairObjective.loss, PairValidator.validate

    def taking(seconds, function):
        def slowed(*arguments):
            now[0] += seconds
            return function(*arguments)

        return slowed

    monkeypatch.setattr(loop, "monotonic", lambda: now[0])
    monkeypatch.setattr(PairObjective, "loss", taking(1, loss))
    monkeypatch.setattr(PairValidator, "validate", taking(10, validate))
    _, result = run(minutes=1)
    assert (result["seconds"], result["steps"]) == (60, 40)
    _, result = run("longer", minutes=5)  # four were planned, but only the first and the last are affordable
    assert (result["seconds"], result["steps"]) == (300, 280)


def test_a_nan_update_is_skipped_and_counted(run, monkeypatch):
    calls, loss = iter(range(100)), PairObjective.loss

    def spoilt_once(*arguments):
        smoothed, likelihood = loss(*arguments)
        return smoothed * (torch.nan if next(calls) == 4 else 1), likelihood

    monkeypatch.setattr(PairObjective, "loss", spoilt_once)
    weights, result = run(steps=6)
    assert result["skipped_steps"] == 1
    assert all(tensor.isfinite().all() for tensor in weights.values())


@pytest.mark.parametrize(("rate", "steps"), [(1e30, 50), (1e30, 2), (1e3, 50)])
def test_divergence_stops_with_its_reason_and_leaves_no_model(run, tmp_path, rate, steps):
    with pytest.raises(headwise.HeadwiseError, match=r"diverged.*lower learning_rate"):
        run(steps=steps, learning_rate=rate)
    assert not (tmp_path / "model" / "model.safetensors").exists()
    assert run(steps=2)[1]["steps"] == 2  # nothing there was worth keeping, so the folder can be used again


def test_bf16_learns_as_fp32_does(corpus, toy, tmp_path):
    losses = []
    for precision in "fp32", "bf16":
        headwise.train(corpus, tmp_path / precision, steps=20, settings=toy, precision=precision, quiet=True)
        losses.append(
            json.loads((tmp_path / precision / "training.json").read_text())["result"]["valid_loss"]
        )
        translator = headwise.load(tmp_path / precision, precision=precision)
        assert translator.translate("The dog sleeps.").score < 0
    assert 0 < abs(losses[0] - losses[1]) < 0.1


@pytest.mark.parametrize(
    ("last", "warning"), [(3, "rose from 2.00 to 3.00"), (9, "no better than an untrained")]
)
def test_a_budget_that_ends_badly_says_so(corpus, toy, tmp_path, monkeypatch, capsys, last, warning):
    losses = iter([2, last])
    monkeypatch.setattr(PairValidator, "validate", lambda *_: {"loss": next(losses), "bleu": 0, "chrf": 0})
    headwise.train(corpus, tmp_path, steps=4, settings=toy)
    assert warning in capsys.readouterr().err
