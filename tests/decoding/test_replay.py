"""Recorded int8 decoding against the model as it is written."""

import multiprocessing
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from headwise import ModelConfig
from headwise.attention import register
from headwise.attention.softmax.multi_head import MultiHeadAttention
from headwise.decoding.backends.int8.fused_beam import fused_beam_search
from headwise.decoding.backends.int8.stepper import ReplayStepper
from headwise.decoding.beam import SearchConfig, Tokens, beam_search
from headwise.decoding.runner import Runner
from headwise.decoding.stepper import PADDING, PlainStepper
from headwise.engine.hardware import Runtime
from headwise.engine.int8 import matrix, scores
from headwise.engine.vector.targets import host_targets
from headwise.model.transformer import Transformer

pytestmark = pytest.mark.skipif(not host_targets(), reason="this processor has no int8 kernels")

V = 90
SMALL = {"vocab_size": V, "d_model": 32, "d_ff": 64, "heads": 2, "encoder_layers": 2, "decoder_layers": 2}
MODERN = {"norm": "rms", "norm_placement": "pre", "feed_forward": "gated", "activation": "silu"}
SHAPES = {
    "2017": {},
    "wide relu": {"d_ff": 2048},
    "t5": MODERN | {"positions": "t5-bias", "tie_embeddings": False, "share_embeddings": False},
    "bart": {"positions": "learned", "max_positions": 300, "embedding_norm": True, "output_bias": True},
    "mistral": MODERN
    | {"encoder_layers": 0, "positions": "rotary", "kv_heads": 1, "qk_norm": True}
    | {"decoder_mixer": "sliding-window(window=5), multi-head"},
    "alibi": {"encoder_layers": 0, "positions": "alibi"},
}


@register("mixer", "test-squashed")
class Squashed(MultiHeadAttention):
    def forward(self, x, span, state):
        return super().forward(x.tanh(), span, state)


def runner(precision, threads=1, **shape):
    torch.manual_seed(0)
    config = ModelConfig(**SMALL | shape)
    weights = {name: x + 0.05 * torch.randn_like(x) for name, x in Transformer(config).state_dict().items()}
    return Runner(config, weights, Runtime(torch.device("cpu"), precision, threads))


def sentences(*lengths):
    random = np.random.default_rng(0)
    return [random.integers(2, V, length).tolist() for length in lengths]


def walk(runner):
    """The logits along one path through everything that a stepper can do."""
    random, sources = np.random.default_rng(1), sentences(3, 280, 1) if runner.config.encoder_layers else None
    prompts = random.integers(0, V, (3, 140))  # several passes, and past the first workspace's positions
    prompts[0, :130] = prompts[2, :3] = PADDING
    with runner.start(sources, 6, 160) as stepper:
        seen = [stepper.advance(prompts)]
        for rows in [0, 0, 1, 1, 2, 2], [1, 0, 3, 3, 4, 5], [0, 0, 2, 3, 5, 4]:
            stepper.keep(np.array(rows))
            seen.append(stepper.advance(random.integers(0, V, (6, 1))))
        stepper.keep(np.array([1, 0, 5, 5]), np.array([0, 2]))
        seen.append(stepper.advance(random.integers(0, V, (4, 5)), every=True).flatten(0, 1))
        stepper.rewind(3)
        seen.append(stepper.advance(random.integers(0, V, (4, 2))))
        stepper.keep(np.arange(4), None, np.array([False, True, False, False]))
        seen.append(stepper.advance(random.integers(0, V, (4, 1)))[[0, 2, 3]])
        stepper.keep(np.array([2]), np.array([1]))
        seen += [stepper.advance(random.integers(0, V, (1, 1))) for _ in range(2)]
    return type(stepper), torch.cat(seen)


def worst_error(found, wanted):
    return float(((found - wanted).norm(dim=1) / wanted.norm(dim=1)).max())


@pytest.mark.parametrize("name", SHAPES)
def test_replay_follows_fp32_whatever_the_threads(name, eager_threads):
    (kind, found), (_, wanted) = (walk(runner(precision, **SHAPES[name])) for precision in ("int8", "fp32"))
    assert kind is ReplayStepper and worst_error(found, wanted) < 0.06
    assert torch.equal(walk(runner("int8", threads=2, **SHAPES[name]))[1], found)


@pytest.mark.parametrize("shape", [{"decoder_mixer": "test-squashed"}, {"d_ff": 50}, {"cache": "paged"}])
def test_what_cannot_be_recorded_still_runs_in_int8(shape):
    quantized = runner("int8", **shape)
    (kind, found), (_, wanted) = walk(quantized), walk(runner("fp32", **shape))
    assert kind is PlainStepper and isinstance(quantized.model.table("output"), matrix.Matrix)
    assert 0 < worst_error(found, wanted) < 0.06


def test_without_kernels_it_runs_in_fp32_and_says_so(monkeypatch):
    monkeypatch.setattr(matrix, "checked_target", lambda: None)
    fallen = runner("int8")
    assert fallen.runtime.precision == "fp32" and "runs in fp32" in fallen.runtime.notice
    assert torch.equal(walk(fallen)[1], walk(runner("fp32"))[1])


def test_a_mechanism_that_refuses_int8_runs_in_fp32_and_says_why():
    fallen = runner("int8", decoder_mixer="reformer").runtime
    assert fallen.precision == "fp32" and "buckets" in fallen.notice


@pytest.mark.parametrize("beam", [1, 4])
def test_a_result_is_the_same_in_any_batch_and_beside_other_threads(beam, eager_threads):
    model, sources = runner("int8", threads=2), sentences(1, 150, *range(2, 120, 2))

    def search(batch):
        return model.search(batch, Tokens([0], 1, V, [0]), SearchConfig(beam=beam, max_length_ratio=0), beam)

    with ThreadPoolExecutor(3) as pool:
        alone = [found for (found,) in pool.map(search, [[source] for source in sources[:9]])]
    assert search(sources)[:9] == alone


@pytest.mark.parametrize("seed", range(12))
def test_fused_search_equals_the_plain_one(seed):
    random = np.random.default_rng(seed)
    vocab_size, beam = (6, V)[seed % 2], (1, 2, 4, 7)[seed // 2 % 4]  # in a small one, many outputs end
    model, sources = runner("int8", vocab_size=vocab_size, tie_embeddings=False), [[2], [3, 4, 5], [5, 2]] * 2
    config = SearchConfig(beam=beam, length_penalty=2 * random.random(), min_length=int(random.integers(3)))
    tokens = Tokens([0, 3][: random.integers(1, 3)], 1, vocab_size, [0])
    arguments, results = (tokens, random.integers(1, 14, 6), config, int(random.integers(beam)) + 1), []
    for search in beam_search, fused_beam_search:
        with model.start(sources, 6 * beam, 15) as stepper:
            results.append(search(stepper, *arguments))
    assert results[0] == results[1] and all(results[0])


def test_nothing_out_of_bounds_reaches_a_kernel():
    model = runner("int8", **SHAPES["bart"] | {"max_positions": 20})
    for sources in [[V]], [[-1]], [[2], []]:
        with pytest.raises(IndexError), model.start(sources, 2, 4):
            pass
    for tokens in [[V]], [[2] * 21]:
        with pytest.raises(IndexError), model.start([[2]], 1, 4) as stepper:
            stepper.advance(np.array(tokens))


def test_damaged_weights_give_no_translation():
    model = Transformer(ModelConfig(**SMALL))
    weights = model.state_dict()
    weights["decoder.blocks.0.feed_forward.expand.weight"][3, 3] = torch.nan
    damaged = Runner(model.config, weights, Runtime(torch.device("cpu"), "int8", 1))
    assert damaged.search(sentences(4), Tokens([0], 1, V), SearchConfig()) == [[]]


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_a_forked_child_decodes_as_its_parent_did(eager_threads):
    model, threads = runner("int8", threads=2), torch.get_num_threads()

    def search():
        torch.ones(1 << 17).exp()  # large enough for PyTorch's pool, as a new workspace's tables are
        return model.search(sentences(9), Tokens([0], 1, V), SearchConfig())

    torch.set_num_threads(2)
    wanted = search()
    child = multiprocessing.get_context("fork").Process(target=lambda: sys.exit(search() != wanted))
    child.start()
    torch.set_num_threads(threads)
    child.join(30)
    child.kill()
    assert child.exitcode == 0


def test_an_interrupt_leaves_the_model_sound(monkeypatch):
    def search(model, beam):
        return model.search(sentences(5), Tokens([0], 1, V), SearchConfig(beam=beam, no_repeat_ngram=99))

    def interrupt(*_):
        raise KeyboardInterrupt

    model = runner("int8")
    search(model, 2)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(scores.Ranker, "program", interrupt)
        search(model, 3)
    assert search(model, 3) == search(runner("int8"), 3)
