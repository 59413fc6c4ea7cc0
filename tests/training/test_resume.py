"""Stopping a run in every way that we can think of, and going on with it."""

import errno
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import headwise
from headwise import HeadwiseError
from headwise.training.run_folder import RunFolder
from headwise.training.updates import Updater

EXTRA = {
    "steps": 20,
    "checkpoint_seconds": 0,
    "validate_every": 6,
    "average_last": 3,
    "average_spacing": 0.25,
}


@pytest.fixture(scope="module")
def train(corpus, toy):
    def run(out, data=corpus, **changes):
        headwise.train(data, out, settings=toy | EXTRA | changes, device="cpu", threads=1)
        return (out / "model.safetensors").read_bytes()

    return run


@pytest.fixture(scope="module")
def unbroken(train, tmp_path_factory):
    return train(tmp_path_factory.mktemp("unbroken"))


@pytest.fixture(scope="module")
def stopped_once(train, tmp_path_factory):
    out, gradients = tmp_path_factory.mktemp("stopped"), Updater.gradients

    def signalled(self, step):
        if step == 12:
            signal.raise_signal(signal.SIGTERM)
        return gradients(self, step)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt, match="Stopped at step 13"):
        patch.setattr(Updater, "gradients", signalled)
        train(out)
    return out


@pytest.fixture
def stopped(stopped_once, tmp_path):
    """A run that SIGTERM stopped after 13 of its 20 steps."""
    return shutil.copytree(stopped_once, tmp_path / "model")


def contents(folder):
    return {
        path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.suffix != ".lock"
    }


def test_a_stopped_run_translates_and_resumes_to_the_same_weights(train, stopped, unbroken, capsys):
    assert headwise.load(stopped).translate("The dog sleeps.").text
    assert train(stopped, checkpoint_seconds=99) == unbroken
    assert "Resuming from step 13" in capsys.readouterr().err


@pytest.mark.hub
def test_kills_at_random_moments_change_nothing(corpus, toy, train, tmp_path):
    out, moments = tmp_path / "model", random.Random(0)
    settings = [f"--set={key}={value}" for key, value in (toy | EXTRA | {"steps": 60}).items()]
    command = [
        sys.executable,
        "-m",
        "headwise",
        "train",
        *corpus,
        "--out",
        out,
        "--device=cpu",
        "--threads=1",
    ]
    for sign in "training.json", "checkpoints/.step-*", "checkpoints/step-0000002*":
        with subprocess.Popen([*command, *settings], stderr=subprocess.DEVNULL) as process:
            while not any(out.glob(sign)) and process.poll() is None:
                time.sleep(0.001)
            time.sleep(moments.uniform(0, 0.01))
            process.kill()
        assert process.returncode == (1 if os.name == "nt" else -signal.SIGKILL)
    assert train(out, steps=60) == train(tmp_path / "unbroken", steps=60)
    assert not list(out.rglob("*.partial"))


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("model.safetensors", lambda path: os.truncate(path, 1000)),
        ("optimizer.safetensors", lambda path: path.write_bytes(path.read_bytes()[:-4] + b"oops")),
        ("state.json", Path.unlink),
        ("state.json", lambda path: path.write_text(path.read_text().replace('"step": 13', '"step": 15'))),
    ],
)
def test_a_damaged_checkpoint_is_reported_and_passed_over(train, stopped, unbroken, capsys, name, damage):
    damage(stopped / "checkpoints" / "step-00000013" / name)
    assert train(stopped) == unbroken
    report = capsys.readouterr().err
    assert str(Path("step-00000013", name)) in report
    assert "Resuming from step 12" in report


def test_with_no_intact_checkpoint_nothing_is_touched(train, stopped):
    for path in stopped.glob("checkpoints/step-*/model.safetensors"):
        path.write_bytes(b"")
    before = contents(stopped)
    with pytest.raises(HeadwiseError, match=r"No checkpoint is intact.*model.safetensors is damaged"):
        train(stopped)
    assert contents(stopped) == before


def test_damaged_tokens_are_encoded_again(train, stopped, unbroken):
    (stopped / "tokens" / "source.ids").write_bytes(b"junk")
    assert train(stopped) == unbroken


def test_a_full_disk_is_named_and_loses_nothing(train, stopped, unbroken, monkeypatch):
    def full(path, data):
        path.write_text("half")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch, pytest.raises(HeadwiseError, match=r"step-00000014.*No space left"):
        patch.setattr(Path, "write_bytes", full)
        train(stopped)
    assert train(stopped) == unbroken


def test_another_command_is_refused_by_its_difference(train, stopped, corpus):
    before = contents(stopped)
    with pytest.raises(HeadwiseError, match=r"dropout was 0.1 and is now 0.2; steps was 20 and is now 30"):
        train(stopped, dropout=0.2, steps=30)
    with pytest.raises(HeadwiseError, match=r"the data differs; source_lang was en and is now de"):
        train(stopped, corpus[::-1])
    assert contents(stopped) == before


def test_a_finished_run_is_left_alone(train, stopped, capsys):
    train(stopped)
    (stopped / "checkpoints").mkdir()
    (stopped / "checkpoints" / "mine.txt").write_text("made since")
    before = contents(stopped)
    train(stopped)
    assert contents(stopped) == before
    assert "already holds the finished model" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["thesis.tex", "config.json", "training.json"])
def test_someone_elses_folder_is_left_alone(train, tmp_path, name):
    (tmp_path / name).write_text('{"format_version": 1}')
    with pytest.raises(HeadwiseError, match=name):
        train(tmp_path)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(name, '{"format_version": 1}')]


def test_two_runs_cannot_share_a_folder(train, tmp_path):
    first = RunFolder(tmp_path)
    first.claim()
    with pytest.raises(HeadwiseError, match="Another run is training"):
        train(tmp_path)
    assert first.scratch.is_dir()
    first.release()
