"""A sliding window in the int8 engine uses its old entries' memory again, and no result shows it."""

import re
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from headwise import HeadwiseError, ModelConfig
from headwise.attention.stores import MAX_REWIND
from headwise.decoding.runner import Runner
from headwise.decoding.stepper import PADDING
from headwise.engine.hardware import Runtime
from headwise.engine.int8.window import Window
from headwise.engine.vector.targets import host_targets
from headwise.model.transformer import Transformer

pytestmark = pytest.mark.skipif(not host_targets(), reason="this processor has no int8 kernels")

V = 50


def runner(mixers, **shape):
    torch.manual_seed(0)
    small = {"vocab_size": V, "d_model": 32, "d_ff": 64, "heads": 2, "encoder_layers": 0, "decoder_layers": 3}
    config = ModelConfig(**small | shape, positions="rotary", decoder_mixer=mixers, max_positions=1 << 17)
    return Runner(config, Transformer(config).state_dict(), Runtime(torch.device("cpu"), "int8", 1))


def wander(model, seed):
    """The logits along a random path of uneven prompts, steps, reorders and rewinds."""
    random, seen = np.random.default_rng(seed), []
    with model.start(None, 3, 4000) as stepper:
        for _ in range(40):
            tokens = random.integers(0, V, (3, random.integers(MAX_REWIND, 90)))
            tokens[random.integers(3), : random.integers(tokens.shape[1] - MAX_REWIND + 1)] = PADDING
            seen.append(stepper.advance(tokens))
            for _ in range(random.integers(8)):
                stepper.keep(random.integers(3, size=3) if random.random() < 0.2 else np.arange(3))
                seen.append(stepper.advance(random.integers(0, V, (3, 1))))
            stepper.rewind(int(random.integers(MAX_REWIND + 1)))
        return torch.cat(seen), [
            len(set(window.pages)) < len(window.pages) for window in stepper.space.windows
        ]


def test_it_gives_the_same_bits_as_keeping_everything(monkeypatch):
    model = runner("sliding-window(window=5), multi-head, sliding-window(window=300)")
    found = [wander(model, seed) for seed in range(3)]
    monkeypatch.setattr(Window, "make_room", lambda *_: None)
    for seed, (logits, reused) in enumerate(found):
        wanted, reused_anyway = wander(model, seed)
        assert torch.equal(logits, wanted) and reused == [True, True] and not any(reused_anyway)


@pytest.mark.parametrize("count", [600, 1000])
def test_stepping_back_to_what_is_gone_is_refused(count):
    with runner("sliding-window(window=5)").start(None, 1, 1000) as stepper:
        for _ in range(10):
            stepper.advance(np.ones((1, 100), np.int64))
        with pytest.raises(HeadwiseError, match="can take back 16"):
            stepper.rewind(count)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_is_flat_over_a_hundred_thousand_tokens():
    def resident():
        return 1024 * int(re.search(r"VmRSS:\s*(\d+)", Path("/proc/self/status").read_text())[1])

    model, random = runner("sliding-window(window=64)", d_k=64, d_v=64), np.random.default_rng(0)
    with model.start(None, 1, 101_000) as stepper:
        sizes = []
        for _ in range(400):
            for count in 247, 1, 1, 1:
                stepper.advance(random.integers(0, V, (1, count)))
            sizes.append(resident())
    assert sizes[-1] - sizes[10] < 10e6  # keeping every entry would take 158 MB
