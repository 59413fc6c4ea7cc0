import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from torch.testing import assert_close

import headwise
from headwise.model.transformer import Transformer
from headwise.tasks.translation.objective import pair_loss
from headwise.training.devices import training_runtime

pytestmark = pytest.mark.gpu

RELEASED = Path(__file__).parents[1] / "promises" / "formats" / "1"
RUNS = json.loads((RELEASED / "runs.json").read_text(encoding="utf-8"))


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-3), ("bf16", 0.05), ("fp16", 0.01)])
@pytest.mark.parametrize(
    "parts", [{}, {"positions": "rotary", "kv_heads": 2}, {"positions": "t5-bias"}], ids=str
)
def test_loss_and_gradients_match_the_cpus(device, precision, tolerance, parts):
    torch.manual_seed(0)
    config = headwise.ModelConfig.preset("tiny", dropout=0.0, activation="silu", **parts)
    model, results = Transformer(config), []
    source, target = torch.randint(4, 4000, (2, 5, 12))
    source[0, 7:], target[1, 3:] = 1, 1
    for place in ("cpu", "fp32"), (device, precision):
        runtime = training_runtime(*place, None)
        with runtime.autocast():
            loss, _ = pair_loss(*(each.to(runtime.device) for each in (model, source, target)), 0.1)
        gradients = torch.autograd.grad(loss, list(model.parameters()))
        results.append([loss.item(), torch.cat([each.flatten() for each in gradients]).cpu()])
    (wanted_loss, wanted), (found_loss, found) = results
    assert found_loss == pytest.approx(wanted_loss, rel=tolerance / 10)
    assert (found - wanted).norm() < tolerance * wanted.norm()


@pytest.mark.parametrize("precision", ["auto", "fp16"])
@pytest.mark.parametrize("compiled", [False, True])
def test_training_learns_and_its_model_runs_on_a_cpu(device, corpus, toy, tmp_path, compiled, precision):
    settings = toy | {"d_model": 64, "d_ff": 128, "dropout": 0.0, "batch_tokens": 400, "compile": compiled}
    options = {"steps": 300, "device": device, "precision": precision, "quiet": True}
    on_gpu = headwise.train(corpus, tmp_path, settings=settings, **options)
    result = json.loads((tmp_path / "training.json").read_bytes())["result"]
    assert result["skipped_steps"] == 0 and "and then fp32" not in result["hardware"]
    sources, references = (file.read_text(encoding="utf-8").splitlines() for file in corpus)
    for translator in on_gpu, headwise.load(tmp_path, device="cpu"):
        outputs = [result.text for result in translator.translate(sources, raw=True)]
        assert sum(map(str.__eq__, outputs, references)) > len(sources) / 2


@pytest.mark.parametrize("precision", ["auto", "fp16"])
def test_a_stopped_run_ends_exactly_as_an_unbroken_one(device, corpus, toy, tmp_path, stop_at, precision):
    def train(name):
        headwise.train(corpus, tmp_path / name, steps=20, settings=toy, device=device, precision=precision)

    stop_at(10, lambda: train("stopped"))
    train("stopped")
    train("unbroken")
    assert_close(*(load_file(path) for path in tmp_path.glob("*/model.safetensors")), atol=0, rtol=0)


@pytest.mark.parametrize("name", RUNS)
def test_each_task_goes_on_from_a_cpus_checkpoint_to_the_cpus_weights(device, name, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(RELEASED, tmp_path / "copy"))
    steps = json.loads(Path(f"models/{name}/training.json").read_bytes())["result"]["steps"]
    options = {"steps": steps, "device": device, "precision": "fp32", "quiet": True}
    headwise.train(**RUNS[name]["arguments"], out=f"stopped/{name}", **options)
    assert_close(
        *(load_file(f"{kind}/{name}/model.safetensors") for kind in ("stopped", "models")), atol=2e-3, rtol=0
    )


@pytest.mark.parametrize("name", RUNS)
def test_each_task_learns_in_the_default_precision(device, name, tmp_path, monkeypatch):
    monkeypatch.chdir(RELEASED)
    arguments = RUNS[name]["arguments"]
    wide = {} if "from_model" in arguments else {"d_model": 32, "d_ff": 32}
    arguments = arguments | {"settings": arguments["settings"] | wide}
    headwise.train(**arguments, out=tmp_path, steps=40, device=device, quiet=True)
    result = json.loads((tmp_path / "training.json").read_bytes())["result"]
    first = json.loads((tmp_path / "metrics.jsonl").read_text().splitlines()[0])
    assert result["valid_loss"] < (result["start_loss"] or first["loss"])
    assert result["skipped_steps"] == 0


def test_training_goes_on_with_no_c_compiler(device, corpus, tmp_path):
    """Triton needs one. The model is large enough to be compiled by default, and to use FlexAttention."""
    missing, caches = str(tmp_path / "missing"), str(tmp_path / "caches")
    bare = {"CC": missing, "CXX": missing, "TRITON_CACHE_DIR": caches, "TORCHINDUCTOR_CACHE_DIR": caches}
    settings = ["decoder_mixer=soft-cap", "d_model=64", "heads=4", "max_length=1024", "batch_tokens=2048"]
    command = [sys.executable, "-m", "headwise", "train", corpus[0], "--task=lm", "--out", tmp_path / "model"]
    command += ["--steps=3", f"--device={device}", *(f"--set={each}" for each in settings)]
    subprocess.run(command, env=os.environ | bare, check=True)
    assert headwise.load(tmp_path / "model", device="cpu").score("The dog sleeps.").loss > 0
