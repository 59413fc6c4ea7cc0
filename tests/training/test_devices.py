"""fp16 and Apple's GPU, as far as a CPU can stand in for them."""

import json
import math
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import torchgen
from safetensors.torch import load_file
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import headwise
from headwise import HeadwiseError, ModelConfig
from headwise.engine.hardware import choose_runtime
from headwise.model.transformer import Transformer
from headwise.tasks.translation.objective import pair_loss
from headwise.training import loss_scale, muon
from headwise.training.config import TrainingConfig
from headwise.training.devices import training_runtime
from headwise.training.ranks import Ranks
from headwise.training.updates import Updater

pytestmark = pytest.mark.usefixtures("no_curves")

RELEASED = Path(__file__).parents[1] / "promises" / "formats" / "1"
RUNS = json.loads((RELEASED / "runs.json").read_text(encoding="utf-8"))


class Pairs:
    """Five random pairs, whose loss is multiplied by `weight`."""

    def __init__(self, weight=1.0):
        self.weight, self.ids = weight, torch.randint(4, 50, (2, 5, 9), generator=torch.Generator())

    def batch(self, step):
        return np.arange(5), 45

    def loss(self, model, examples):
        loss, likelihood = pair_loss(model, *self.ids[:, examples], 0.1)
        return self.weight * loss, likelihood


def updater(precision, objective=None, **settings):
    torch.manual_seed(0)
    shape = {"d_model": 32, "d_ff": 32, "heads": 2, "encoder_layers": 1, "decoder_layers": 1}
    model = Transformer(ModelConfig(vocab_size=50, dropout=0.0, activation="silu", **shape))
    runtime = training_runtime("cpu", precision, None)
    return Updater(model, objective or Pairs(), TrainingConfig(**settings), runtime, Ranks(runtime.device))


def gradient(updater, step=0):
    loss, _ = updater.gradients(step)
    return loss, torch.cat([each.grad.flatten() for each in updater.model.parameters()])


def error(found, wanted):
    return float((found - wanted).norm() / wanted.norm())


@pytest.mark.parametrize(("capability", "precision"), [((7, 5), "fp16"), ((8, 0), "bf16")])
def test_a_gpu_before_ampere_trains_in_fp16_and_translates_in_fp32(monkeypatch, capability, precision):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    assert training_runtime("auto", "auto", None).precision == precision
    assert training_runtime("auto", "fp32", None).precision == "fp32"
    assert choose_runtime("auto", "auto", None, training=False).precision == precision.replace("fp16", "fp32")


def test_scaling_keeps_gradients_that_fp16_would_round_to_zero():
    _, wanted = gradient(updater("fp32", Pairs(1e-5)))
    scaled, unscaled = updater("fp16", Pairs(1e-5)), updater("fp16", Pairs(1e-5))
    unscaled.loss_scale = 1.0
    assert error(gradient(scaled)[1], wanted) < 0.005 < 0.1 < error(gradient(unscaled)[1], wanted)


def test_an_update_that_overflows_is_made_again_at_a_lower_scale():
    wanted_loss, wanted = gradient(updater("fp32", Pairs(1000)))
    half = updater("fp16", Pairs(1000))
    loss, found = gradient(half)
    assert 1 < half.loss_scale < loss_scale.FIRST_SCALE / 100
    assert loss == pytest.approx(wanted_loss, rel=1e-3) and 0 < error(found, wanted) < 0.005


def test_the_scale_grows_back():
    half = updater("fp16")
    half.loss_scale = 4.0
    for step in range(loss_scale.GROWTH_STEPS - 1, loss_scale.GROWTH_STEPS + 2):
        half.gradients(step)
    assert half.loss_scale == 8


def test_a_model_too_large_for_fp16_goes_on_in_fp32_even_after_a_stop():
    full, half, resumed = updater("fp32"), updater("fp16"), updater("fp16")
    for each in full, half:
        each.model.encoder.blocks[0].feed_forward.expand.weight.data *= 1e6
    assert_close(gradient(half), gradient(full), atol=0, rtol=0)
    resumed.load(half.changing(), dict(half.optimizer_state()))
    assert half.has_left_fp16 and resumed.has_left_fp16


def test_a_fault_that_fp32_has_too_is_not_blamed_on_fp16():
    half = updater("fp16", Pairs(math.nan))
    assert math.isnan(half.gradients(0)[0]) and half.loss_scale == loss_scale.FIRST_SCALE


def test_muon_orthogonalises_in_fp32(monkeypatch):
    types, half = set(), updater("fp16", optimizer="muon")
    monkeypatch.setattr(muon, "orthogonalize", lambda x: types.add(x.dtype) or x)
    half.gradients(0)
    half.step(1e-3)
    assert types == {torch.float32}


def test_a_run_in_fp16_skips_nothing_and_resumes_exactly(corpus, toy, tmp_path, stop_at, monkeypatch):
    def train(name, precision="fp16"):
        headwise.train(corpus, tmp_path / name, steps=12, settings=toy, precision=precision, device="cpu")
        return json.loads((tmp_path / name / "training.json").read_bytes())["result"]

    # It overflows more than ten times at first, and again whenever it grows.
    monkeypatch.setattr("headwise.training.updates.FIRST_SCALE", 2.0**40)
    monkeypatch.setattr(loss_scale, "GROWTH_STEPS", 2)
    stop_at(7, lambda: train("stopped"))
    shutil.copytree(tmp_path / "stopped", tmp_path / "moved")
    result = train("unbroken")
    monkeypatch.setattr("headwise.training.updates.FIRST_SCALE", 1.0)  # the checkpoint's must be used
    train("stopped")
    weights = [load_file(tmp_path / name / "model.safetensors") for name in ("stopped", "unbroken")]
    assert_close(*weights, atol=0, rtol=0)
    assert result["skipped_steps"] == 0 and result["hardware"].endswith("fp16")
    assert train("moved", "fp32")["valid_loss"] == pytest.approx(result["valid_loss"], rel=0.01)


@pytest.mark.parametrize("name", RUNS)
def test_the_last_releases_checkpoints_resume_in_fp16(name, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(RELEASED, tmp_path / "copy"))
    wanted = json.loads(Path(f"models/{name}/training.json").read_bytes())["result"]
    options = {"steps": wanted["steps"], "device": "cpu", "precision": "fp16", "quiet": True}
    headwise.train(**RUNS[name]["arguments"], out=f"stopped/{name}", **options)
    found = json.loads(Path(f"stopped/{name}/training.json").read_bytes())["result"]
    assert found["hardware"].endswith("fp16")
    assert found["valid_loss"] == pytest.approx(wanted["valid_loss"], rel=0.01)


@pytest.fixture
def mac(monkeypatch):
    """PyTorch claims to see Apple's GPU, and refuses whatever is sent there."""
    if torch.backends.mps.is_available():
        pytest.skip("this is a Mac")
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)


def test_apples_gpu_only_trains(mac, monkeypatch):
    runtime = training_runtime("auto", "auto", None)
    assert (str(runtime), runtime.inference_device) == ("Apple's GPU, fp32", "cpu")
    translating = choose_runtime("auto", "auto", None, training=False)
    assert (translating.device.type, translating.precision) == ("cpu", "int8")
    with pytest.raises(HeadwiseError, match="only for `headwise train`"):
        choose_runtime("mps", "auto", None, training=False)
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert training_runtime("auto", "auto", None).device.type == "cpu"


def test_what_apples_gpu_refuses_is_trained_on_the_cpu(mac, corpus, toy, tmp_path, capsys):
    with pytest.raises(HeadwiseError, match=r"Apple's GPU cannot train this model \(.*\). Try --device cpu"):
        headwise.train(corpus, tmp_path, steps=2, settings=toy, device="mps")
    assert headwise.train(corpus, tmp_path, steps=2, settings=toy).translate("The dog sleeps.").text
    assert "Going on with the CPU" in capsys.readouterr().err


class Operators(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names, self.types = set(), set()

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        results = operator(*arguments, **options or {})
        self.names.add(str(operator).removesuffix(".default"))
        self.types |= {each.dtype for each in tree_leaves(results) if isinstance(each, torch.Tensor)}
        return results


@pytest.fixture(scope="module")
def missing_on_apples_gpu():
    """The operators that PyTorch's own table gives a kernel for the CPU, and none that serves there."""
    table = Path(torchgen.__file__).parent / "packaged/ATen/native/native_functions.yaml"
    entries = {entry.partition("(")[0]: entry for entry in table.read_text("utf-8").split("\n- func: ")[1:]}
    missing = set()
    for name, entry in entries.items():
        delegate = re.search(r"^  structured_delegate: (\S+)", entry, re.MULTILINE)
        kernels = " ".join(
            re.findall(r"^    ([\w, ]+):", entry + entries[delegate[1]] if delegate else entry, re.M)
        )
        if re.search(r"\bCPU\b", kernels) and not re.search(r"\bMPS\b|Composite", kernels):
            missing.add(f"aten.{name}")
    assert "aten._ctc_loss.Tensor" in missing and "aten.mm" not in missing
    return missing


@pytest.mark.parametrize("name", RUNS)
def test_each_tasks_updates_need_nothing_that_apples_gpu_lacks(
    name, missing_on_apples_gpu, tmp_path, monkeypatch
):
    def watched(method):
        def call(*arguments):
            with used, torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
                return method(*arguments)

        return call

    used = Operators()
    monkeypatch.chdir(RELEASED)
    monkeypatch.setattr("headwise.engine.twins.openmp_library", lambda: None)
    for method in "gradients", "step":
        monkeypatch.setattr(Updater, method, watched(getattr(Updater, method)))
    headwise.train(**RUNS[name]["arguments"], out=tmp_path, steps=1, device="cpu", precision="fp32")
    assert "aten._fused_adamw_" in used.names
    assert not used.names & missing_on_apples_gpu and torch.float64 not in used.types
