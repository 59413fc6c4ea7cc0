"""Two gloo ranks under torchrun, against one process."""

import os
import signal
import subprocess
import sys
import time

import pytest
from safetensors.torch import load_file
from torch.testing import assert_close

import headwise

# A larger epsilon keeps Adam from amplifying the rounding error of sums taken in another order, and a smooth
# activation keeps it from switching a ReLU on in one run only.
EXACT = {"steps": 4, "dropout": 0.0, "adam_eps": 1e-5, "activation": "silu", "micro_batch_tokens": 60}

SLOW_THEN_SILENT = """
import datetime, sys, time, torch
from headwise.training import ranks

ranks.MOST_SILENCE = datetime.timedelta(seconds=3)
with ranks.Ranks(torch.device("cpu")) as group:
    print(group.lead(lambda: time.sleep(4) or "The work was done."), file=sys.stderr)
    time.sleep(200 * group.leads)
    group.lead(lambda: None)
"""


def torchrun(corpus, out, settings):
    flags = [f"--set={key}={value}" for key, value in settings.items()]
    flags += ["--device=cpu", "--precision=fp32", "--threads=1"]
    return launch("-m", "headwise", "train", *corpus, "--out", out, *flags)


def launch(*command):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    loopback = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    environment = os.environ | ({"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {})
    return subprocess.Popen(
        [*launcher, *loopback, *command], stderr=subprocess.PIPE, text=True, env=environment
    )


def finish(process):
    _, report = process.communicate(timeout=300)
    assert process.returncode == 0, report
    return report


@pytest.mark.parametrize(
    "changes",
    [{}, {"sharded": True}, {"batch_tokens": 1}],
    ids=["DDP", "FSDP", "fewer sentences than ranks"],
)
def test_two_ranks_make_the_same_updates_as_one(corpus, toy, tmp_path, changes):
    settings = toy | EXACT | changes
    report = finish(torchrun(corpus, tmp_path / "two", settings))
    assert report.count("On 2 × ") == 1
    headwise.train(corpus, tmp_path / "one", settings=settings, device="cpu", precision="fp32", quiet=True)
    assert_close(
        *(load_file(tmp_path / name / "model.safetensors") for name in ("two", "one")), atol=3e-5, rtol=0
    )


@pytest.mark.hub
def test_sharded_ranks_save_on_sigterm_and_resume_exactly(corpus, toy, tmp_path):
    settings = toy | {"steps": 40, "sharded": True, "validate_every": 5}
    process = torchrun(corpus, tmp_path / "broken", settings)
    while not (tmp_path / "broken" / "metrics.jsonl").exists() and process.poll() is None:
        time.sleep(0.01)
    process.send_signal(signal.SIGTERM)
    assert "Stopped at step" in process.communicate(timeout=60)[1]
    assert "Resuming from step" in finish(torchrun(corpus, tmp_path / "broken", settings))
    finish(torchrun(corpus, tmp_path / "unbroken", settings))
    broken, unbroken = (
        (tmp_path / name / "model.safetensors").read_bytes() for name in ("broken", "unbroken")
    )
    assert broken == unbroken


@pytest.mark.hub
@pytest.mark.parametrize("sharded", [False, True], ids=["DDP", "FSDP"])
def test_a_language_model_with_idle_experts_trains_on_two_ranks_as_on_one(corpus, tmp_path, sharded):
    """A pass has 4 tokens for 12 experts, so that each rank leaves out others, and some get none at all."""
    experts = "experts(count=12, top_k=1, balance='bias'), experts(count=12, shared=1, strength=0)"
    shape = {"d_model": 16, "d_ff": 16, "heads": 2, "decoder_layers": 2, "feed_forward": experts}
    rows = {"max_length": 4, "batch_tokens": 12, "micro_batch_tokens": 4, "valid_tokens": 16}
    settings = EXACT | shape | rows | {"task": "lm", "sharded": sharded, "activation_checkpointing": True}
    settings |= {
        "optimizer": "adam",
        "initialization": "glorot",
    }  # Muon amplifies rounding in so thin a gradient
    finish(torchrun(corpus, tmp_path / "two", settings))
    headwise.train(corpus, tmp_path / "one", settings=settings, device="cpu", precision="fp32", quiet=True)
    assert_close(
        *(load_file(tmp_path / name / "model.safetensors") for name in ("two", "one")), atol=1e-4, rtol=0
    )


@pytest.mark.hub
@pytest.mark.parametrize("task", ["masked", "classification"])
def test_an_encoder_trains_on_two_ranks_as_on_one(corpus, tmp_path, task):
    lines, data = corpus[0].read_text().splitlines(), tmp_path / "a.tsv"
    data.write_text("text\tlabel\n" + "".join(f"{line}\t{len(line) % 2}\n" for line in lines))
    settings = EXACT | {"task": task, "d_model": 16, "d_ff": 16, "heads": 2, "encoder_layers": 1}
    settings |= {"optimizer": "adam", "initialization": "glorot", "batch_tokens": 200, "max_length": 32}
    settings["mask_share"] = 0.3 * (task == "masked")  # a classifier's masks are drawn as dropout is
    finish(torchrun([data], tmp_path / "two", settings))
    headwise.train(data, tmp_path / "one", settings=settings, device="cpu", precision="fp32", quiet=True)
    assert_close(
        *(load_file(tmp_path / name / "model.safetensors") for name in ("two", "one")), atol=1e-4, rtol=0
    )


def test_a_rank_waits_for_a_leader_at_work_but_not_for_a_silent_one(tmp_path):
    (script := tmp_path / "job.py").write_text(SLOW_THEN_SILENT, encoding="utf-8")
    _, report = launch(script).communicate(timeout=150)
    assert report.count("The work was done.") == 2 and "cannot be reached" in report


OVERFLOW_ON_ONE_RANK = """
import os, torch
from headwise.training.devices import training_runtime
from headwise.training.ranks import Ranks
from headwise.training.updates import Updater
from headwise.training.config import TrainingConfig
from headwise import ModelConfig, Transformer
import numpy as np

class Uneven:
    def batch(self, step):
        return np.arange(2), 2

    def loss(self, model, examples):
        weight = model.table("output")
        loss = torch.nn.functional.linear(torch.ones(1, 8), weight).float().sum() * 1000 ** int(examples[0])
        return loss, loss.detach()

runtime = training_runtime("cpu", "fp16", 1)
with Ranks(runtime.device) as ranks:
    shape = ModelConfig(vocab_size=8, d_model=8, d_ff=8, heads=1, encoder_layers=0, decoder_layers=1)
    model = Transformer(shape)
    updater = Updater(model, Uneven(), TrainingConfig(), runtime, ranks)
    updater.gradients(0)
    os.write(2, f"scale {updater.loss_scale}, gradient {model.table('output').grad.mean()}\\n".encode())
"""


@pytest.mark.hub
def test_ranks_agree_on_the_loss_scale_when_one_overflows(tmp_path):
    (tmp_path / "uneven.py").write_text(OVERFLOW_ON_ONE_RANK)
    # The second rank's gradient is 1,000 times the scale, and fp16 ends at 65,504.
    assert finish(launch(tmp_path / "uneven.py")).count("scale 64.0, gradient 500.5\n") == 2
