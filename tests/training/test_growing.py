"""A finished translator goes on when the same folder is given a larger budget, or more data."""

import json
import shutil
from unittest.mock import patch

import pytest

import headwise
from headwise import HeadwiseError
from headwise.tasks import growing
from headwise.tasks.translation.synthetic import synthetic_pairs

pytestmark = pytest.mark.usefixtures("no_curves")


@pytest.fixture(autouse=True)
def no_verdict(monkeypatch):
    """After so few steps, which of two models writes better is chance."""
    monkeypatch.setattr("headwise.tasks.translation.comparison.outcome", lambda row: "within noise")


@pytest.fixture(scope="module")
def train(corpus, toy):
    def run(out, steps, data=corpus, **changes):
        headwise.train(data, out, steps=steps, settings=toy | {"checkpoint_seconds": 0} | changes, threads=1)
        return json.loads((out / "training.json").read_text())

    return run


@pytest.fixture(scope="module")
def finished_once(train, tmp_path_factory):
    train(out := tmp_path_factory.mktemp("finished") / "model", 20)
    return out


@pytest.fixture
def finished(finished_once, tmp_path):
    return shutil.copytree(finished_once, tmp_path / "model")


def files(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def pairs(folder, count):
    names = [folder / "pairs.en", folder / "pairs.de"]
    for name, lines in zip(names, zip(*synthetic_pairs(count), strict=True), strict=True):
        name.write_text("\n".join(lines) + "\n", encoding="utf-8")
    return names


def test_a_larger_budget_trains_the_difference_and_keeps_the_old_model(train, finished, capsys):
    old = files(finished)
    result = train(finished, 60)["result"]
    assert result["steps"] == 40 and result["valid_loss"] < result["start_loss"]
    assert result["start_loss"] == pytest.approx(json.loads(old["training.json"])["result"]["valid_loss"])
    assert files(finished)["vocabulary.model"] == old["vocabulary.model"]
    assert files(finished / "earlier-1") == old and not (finished / growing.NEXT).exists()
    new = files(finished)
    train(finished, 60)
    assert files(finished) == new and "already holds the finished model" in capsys.readouterr().err
    record = train(finished, 70)
    assert (record["result"]["steps"], record["training"]["optimizer"]) == (10, "muon")
    assert (files(finished / "earlier-1"), files(finished / "earlier-2")) == (old, new)
    stages = [json.loads(stage["training.json"])["result"]["epochs"] for stage in (old, new)]
    assert record["result"]["earlier_epochs"] == pytest.approx(sum(stages))


def test_a_budget_that_suits_a_larger_shape_is_pointed_out(corpus, tmp_path, capsys):
    quick = {"valid_examples": 4, "vocab_size": 400}
    headwise.train(corpus, tmp_path, minutes=0.001, settings=quick, threads=1)
    headwise.train(corpus, tmp_path, minutes=0.002, settings=quick, threads=1)
    assert "this budget suits" not in capsys.readouterr().err
    stopped = patch("headwise.training.loop.Trainer.run", side_effect=KeyboardInterrupt)
    with stopped, pytest.raises(KeyboardInterrupt):
        headwise.train(corpus, tmp_path, minutes=60, settings=quick, threads=1)
    assert "this budget suits 3+2 layers of width 128" in capsys.readouterr().err


def test_more_data_takes_the_whole_budget(train, finished, tmp_path):
    record = train(finished, 20, pairs(tmp_path, 400))
    assert (record["data"]["read"], record["result"]["steps"], record["from"]) == (400, 20, None)
    assert "trained from scratch" in (finished / "README.md").read_text("utf-8")


def test_a_fine_tuned_model_that_goes_on_still_names_what_it_began_as(trained, corpus, tmp_path):
    for steps in 2, 4:
        headwise.train(corpus, tmp_path / "tuned", from_model=trained, steps=steps, threads=1)
    assert (tmp_path / "tuned" / "earlier-1").is_dir()
    assert f"trained further from {trained.name} with" in (tmp_path / "tuned" / "README.md").read_text(
        "utf-8"
    )


def test_a_stopped_run_is_described_by_the_budget_that_was_typed(train, finished, stop_at):
    stop_at(7, lambda: train(finished, 50))
    with pytest.raises(HeadwiseError, match=r"steps was 50 and is now 30\..* delete that folder"):
        train(finished, 30)
    shutil.rmtree(finished / growing.NEXT)
    assert train(finished, 30)["result"]["steps"] == 10


def test_anything_but_more_is_refused(train, finished, tmp_path):
    old = files(finished)
    with pytest.raises(HeadwiseError, match=r"steps was 20 and is now 10\. To train its model further"):
        train(finished, 10)
    with pytest.raises(HeadwiseError, match=r"dropout was 0.1 and is now 0.2"):
        train(finished, 30, dropout=0.2)
    with pytest.raises(HeadwiseError, match="the data differs"):
        train(finished, 30, pairs(tmp_path, 200))
    with pytest.raises(HeadwiseError, match="the data differs"):
        train(finished, 30, [name.rename(name.with_stem("other")) for name in pairs(tmp_path, 400)])
    with pytest.raises(HeadwiseError, match="source_lang was en"):
        train(finished, 30, pairs(tmp_path, 400)[::-1])
    assert files(finished) == old and not (finished / "earlier-1").exists()


def test_a_worse_model_is_set_aside_and_the_folder_stays_as_it_was(train, finished, monkeypatch):
    old = files(finished)
    monkeypatch.setattr("headwise.tasks.translation.comparison.outcome", lambda row: "worse")
    for _ in range(2):
        train(finished, 25)
    assert files(finished) == old
    assert sorted(path.name for path in finished.glob("*/")) == ["earlier-1", "rejected", "rejected-2"]
    assert files(finished / "rejected")["model.safetensors"] != old["model.safetensors"]


def test_a_stop_at_any_stage_leaves_a_finished_model_and_resumes(
    train, finished, tmp_path, stop_at, monkeypatch
):
    old, unbroken = files(finished), shutil.copytree(finished, tmp_path / "unbroken")
    stop_at(7, lambda: train(finished, 40))
    assert files(finished) == old

    def killed(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(growing, "remove", killed)  # once the new model is in place
        train(finished, 40)
    train(finished, 40), train(unbroken, 40)
    assert files(finished)["model.safetensors"] == files(unbroken)["model.safetensors"]
    assert sorted(path.name for path in finished.iterdir() if path.is_dir()) == ["earlier-1"]
    assert files(finished / "earlier-1") == old
