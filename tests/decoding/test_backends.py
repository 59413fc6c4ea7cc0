"""Which backend each model takes; and the CUDA stepper on a CPU, with a `Recording` in place of a graph."""

import contextlib
from dataclasses import replace
from itertools import chain
from random import Random

import numpy as np
import pytest
import torch
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from headwise import HeadwiseError, ModelConfig
from headwise.attention import Mixer
from headwise.attention.softmax.multi_head import MultiHeadAttention
from headwise.decoding.backends import choose_backend, cuda
from headwise.decoding.backends.cuda import CudaBackend
from headwise.decoding.backends.int8 import workspace
from headwise.decoding.beam import SearchConfig, Tokens, beam_search
from headwise.decoding.loading import place_model
from headwise.decoding.sampling import prefill
from headwise.decoding.stepper import PADDING, PlainStepper
from headwise.engine.fast_paths import NoFastPath
from headwise.engine.hardware import Runtime
from headwise.engine.int8 import recording
from headwise.engine.vector.targets import host_targets
from headwise.lab.conformance.specimen import Trial
from headwise.model.transformer import Transformer
from headwise.registry import entries, layers, registered

LLAMA = {"encoder_layers": 0, "positions": "rotary", "kv_heads": 2, "qk_norm": True, "norm": "rms"}
LANGUAGE_MODELS = {
    "llama": LLAMA | {"feed_forward": "gated", "norm_placement": "pre"},
    "gpt-2": {"encoder_layers": 0, "positions": "learned", "d_k": 8, "d_v": 4},
    "window": {"encoder_layers": 0, "positions": "alibi", "decoder_mixer": "sliding-window(window=5)"},
    "pruned": {"encoder_layers": 0, "positions": "t5-bias", "decoder_mixer": "multi-head(without=[1]), nope"},
}

REPLAYED_IN_INT8 = {
    *("multi-head", "scaled-dot-product", "multi-query", "grouped-query", "qk-norm", "cross-layer"),
    *("local", "sliding-window", "dense", "gated", "learned", "nope", "t5-bias", "alibi", "drope"),
    *("sinusoidal", "sinusoidal-halves", "sinusoidal-marian", "rotary", "rotary-llama3", "yarn"),
    *("position-interpolation", "ntk-aware", "ntk-aware-dynamic", "sinusoidal-firefox", "ssru"),
    "rotary-normed",
}
GRAPHED = REPLAYED_IN_INT8 - {"ssru"} | {
    *("additive", "multiplicative", "multiplicative-local", "relative", "flash", "differential"),
    *("sparse-transformer", "big-bird", "soft-cap", "sink-logits", "output-gate", "drope-scaled"),
}


class Recording(TorchDispatchMode):
    """Like a graph, it repeats the same operations on the same memory, and runs no model code."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        self.calls.append((operation, arguments, options or {}, operation(*arguments, **options or {})))
        return self.calls[-1][-1]

    def replay(self):
        for operation, arguments, options, results in self.calls:
            for old, new in zip(*map(tree_leaves, (results, operation(*arguments, **options))), strict=True):
                if old.data_ptr() != new.data_ptr():
                    old.copy_(new)


@pytest.fixture(autouse=True)
def captures(monkeypatch):
    made = []

    def capture(step, device, sibling):
        if device.type == "meta":
            return None, None
        with Recording() as graph:
            hidden = step()
        made.append(graph)
        return graph, hidden

    monkeypatch.setattr(cuda, "capture", capture)
    return made


def build(precision="fp32", **changes):
    torch.manual_seed(0)
    shape = {
        "vocab_size": 20,
        "encoder_layers": 1,
        "decoder_layers": 2,
        "d_model": 16,
        "d_ff": 16,
        "heads": 4,
    }
    config = ModelConfig(**shape | {"tie_embeddings": False} | changes)
    runtime = Runtime(torch.device("cpu"), precision, 1)
    return place_model(config, Transformer(config).state_dict(), runtime), runtime


@pytest.mark.parametrize("kind", LANGUAGE_MODELS)
def test_prompts_steps_reordering_and_rewinding_match(kind):
    compare_with_plain_steps(CudaBackend(*build(**LANGUAGE_MODELS[kind])))


@pytest.mark.parametrize(
    "entry", [entry for entry in entries() if not entry.plugin], ids=lambda entry: entry.name
)
def test_each_mechanism_takes_the_paths_named_for_it(entry, monkeypatch):
    """The three steps that are checked on loading are too few to show a fault in a block or a window."""
    trial = Trial.of(entry, f"{entry.name}({entry.card.small[0] if entry.card else ''})", {})
    depth = max(len(layers(trial.settings.get("decoder_mixer", "multi-head"))), 2)
    shape = {"vocab_size": 20, "d_ff": 32, "encoder_layers": int("causal" not in trial.forms)}
    own_cache = {"cache": trial.choice} if entry.kind == "cache" else {}
    model, runtime = build(**trial.settings | shape | own_cache | {"decoder_layers": depth})
    if host_targets():
        chosen = choose_backend(model.config, model.state_dict(), replace(runtime, precision="int8"))
        assert chosen.name == ("int8" if entry.name in REPLAYED_IN_INT8 else "plain")
    if entry.name == "flash":  # its CPU form branches on the data and its CUDA form does not: no recording
        monkeypatch.undo()
    if entry.name in GRAPHED:
        backend = CudaBackend(model, runtime)
        if "causal" in trial.forms:
            compare_with_plain_steps(backend)
    elif not own_cache:
        with pytest.raises(NoFastPath):
            CudaBackend(model, runtime)


@pytest.mark.skipif(not host_targets(), reason="this processor has no int8 kernels")
@pytest.mark.parametrize("seed", range(24))
def test_any_model_is_traced_or_gives_the_signal(seed, monkeypatch):
    monkeypatch.setattr(recording, "Program", lambda *_: None)  # compiling would take seconds
    monkeypatch.setattr(workspace, "Ranker", lambda *_: None)
    choice = Random(seed).choice
    entry = choice([entry for entry in entries() if not entry.plugin])
    sizes = {"d_model": [8, 32, 32, 48], "d_ff": [8, 32, 32], "kv_heads": [None, 2], "d_v": [None, None, 8]}
    flags = "qk_norm", "share_embeddings", "tie_embeddings", "embedding_norm", "output_bias", "attention_bias"
    settings = {
        name: choice(values) for name, values in (sizes | dict.fromkeys(flags, (False, True))).items()
    }
    trial = Trial.of(entry, f"{entry.name}({choice(entry.card.small) if entry.card else ''})", {})
    depth = max(len(layers(trial.settings.get("decoder_mixer", "multi-head"))), 2)
    try:
        model, runtime = build(**trial.settings | settings | {"decoder_layers": depth})
    except HeadwiseError:
        model, runtime = build(**settings)  # the mechanism does not take these settings
    chosen = choose_backend(model.config, model.state_dict(), replace(runtime, precision="int8"))
    assert chosen.name == "plain" or (model.config.d_model % 16 == 0 and model.config.d_ff % 16 == 0)
    with contextlib.suppress(NoFastPath):
        CudaBackend(model, runtime)


@pytest.mark.parametrize("error", [AttributeError, TypeError, ValueError, RuntimeError])
def test_a_bug_is_not_taken_for_a_model_that_does_not_fit(error, monkeypatch):
    def broken(*_):
        raise error

    model, runtime = build()
    monkeypatch.setattr(MultiHeadAttention, "forward", broken)
    with pytest.raises(error):
        CudaBackend(model, runtime)
    if host_targets():
        with pytest.raises(error):
            choose_backend(model.config, model.state_dict(), replace(runtime, precision="int8"))


@pytest.mark.skipif(not host_targets(), reason="this processor has no int8 kernels")
@pytest.mark.parametrize("threads", [1, 2])
def test_a_recurrences_state_follows_its_beam_in_int8(threads, eager_threads):
    model, runtime = build(decoder_mixer="ssru", positions="sinusoidal-firefox", d_model=64)
    runtime, random = replace(runtime, precision="int8", threads=threads), np.random.default_rng(0)
    backend = choose_backend(model.config, model.state_dict(), runtime)
    for _ in range(2):  # the second batch meets what the first left in the slots
        source = [random.integers(20, size=7).tolist()]
        with backend.start(source, 3, 40) as stepper:
            texts = random.integers(20, size=(1, 5))
            stepper.advance(texts)
            for count in 1, 4, 1, 1:
                kept, tokens = random.integers(len(texts), size=3), random.integers(20, size=(3, count))
                stepper.keep(kept)
                texts, found = np.hstack([texts[kept], tokens]), stepper.advance(tokens)
                wanted = PlainStepper(model, replace(runtime, precision="fp32"), source * 3).advance(texts)
                assert_close(found, wanted, atol=0.08, rtol=0)


def compare_with_plain_steps(decoder):
    model, runtime, random = decoder.model, decoder.runtime, np.random.default_rng(0)
    for rows, length in (5, 58), (2, 140), (5, 57):  # each batch meets what the last one left
        prompts = random.integers(20, size=(rows, length))
        prompts[0, :30] = PADDING
        plain = PlainStepper(model, runtime, None)
        with decoder.start(None, rows, length + 30) as stepper:
            for chunk in prompts[:, :5], prompts[:, 5:]:
                found, wanted = stepper.advance(chunk), plain.advance(chunk)
            assert_close(found, wanted)
            for count in 1, 1, 3, 1, 3, 1, 1, 1:
                tokens = random.integers(20, size=(rows, count))
                assert_close(stepper.advance(tokens, every=True), plain.advance(tokens, every=True))
                rows = max(rows - (count == 3), 1)
                kept = random.integers(len(tokens), size=rows)
                for each in stepper, plain:
                    each.rewind(count // 2)
                    each.keep(kept)


@pytest.mark.parametrize("positions", ["sinusoidal", "t5-bias"])
@pytest.mark.parametrize("beam", [1, 3])
def test_beam_search_matches_and_later_batches_reuse_its_graph(captures, positions, beam):
    model, runtime = build(positions=positions)
    decoder, random = CudaBackend(model, runtime), np.random.default_rng(0)
    captures.clear()
    for count in 5, 6, 5:
        sources = [random.integers(2, 20, size=random.integers(1, 12)).tolist() for _ in range(count)]
        search = Tokens([0], 1, 20, [0]), random.integers(2, 12, size=count), SearchConfig(beam=beam), beam
        with decoder.start(sources, count * beam, 12) as stepper:
            found = list(chain(*beam_search(stepper, *search)))
        wanted = list(chain(*beam_search(PlainStepper(model, runtime, sources), *search)))
        assert [each.tokens for each in found] == [each.tokens for each in wanted]
        assert [each.score for each in found] == pytest.approx([each.score for each in wanted], abs=1e-4)
    assert len(captures) == 1


WINDOWS = [
    "sliding-window(window=1)",
    "sliding-window(window=49)",  # which leaves no spare column
    "sliding-window(window=150)+soft-cap",
    "sliding-window(window=7), multi-head, local(radius=40), sliding-window(window=7)",
]


@pytest.mark.parametrize("mixers", WINDOWS)
def test_windows_slide_through_padding_reordering_and_rewinding(mixers):
    model, runtime = build(**LLAMA, decoder_mixer=mixers, decoder_layers=4, max_positions=4000)
    plain, random = PlainStepper(model, runtime, None), np.random.default_rng(0)
    with CudaBackend(model, runtime).start(None, 3, 4000) as stepper:
        for count in 300, *[17] * 12, 200, 129, *[1] * 5, 300, *[17] * 12:
            tokens = random.integers(20, size=(3, count))
            if count > 17:
                tokens[0, : count - 20] = PADDING
            found, wanted = stepper.advance(tokens, every=True), plain.advance(tokens, every=True)
            assert_close(found[tokens != PADDING], wanted[tokens != PADDING], atol=1e-4, rtol=0)
            back, kept = int(random.integers(min(count, 17))), random.integers(3, size=3)
            for each in stepper, plain:
                each.rewind(back)
                each.keep(kept)
        with pytest.raises(HeadwiseError, match="can take back 16 tokens"):
            stepper.rewind(400)


def test_a_windows_memory_is_flat_over_100_000_tokens(captures):
    mixer = "sliding-window(window=256)"
    model, runtime = build(**LLAMA, decoder_mixer=mixer, decoder_layers=1, max_positions=100_001)
    decoder, tokens = CudaBackend(model, runtime), np.random.default_rng(0).integers(20, size=(1, 100_000))
    held = []
    for length in 1000, 100_000:
        plain = PlainStepper(model, runtime, None)
        with decoder.start(None, 1, length + 1) as stepper:
            for each in stepper, plain:
                each.advance(prefill(each, tokens[:, :length]))
            assert_close(stepper.advance(tokens[:, :1]), plain.advance(tokens[:, :1]))
        held.append((sum(part.nbytes for part in decoder._idle[0]._memory.values()), len(captures)))
    assert held[1][0] == held[0][0] and held[1][1] <= held[0][1] + 1


def test_batches_in_progress_keep_apart():
    model, runtime = build(**LLAMA)
    decoder, tokens = CudaBackend(model, runtime), np.array([[3, 4, 5], [6, 7, 8]])
    with decoder.start(None, 1, 3) as first, decoder.start(None, 1, 3) as second:
        for column in tokens.T:
            found = torch.cat([first.advance(column[:1, None]), second.advance(column[1:, None])])
    assert_close(found, PlainStepper(model, runtime, None).advance(tokens))


def test_bf16_casts_the_products_and_stays_close():
    (model, runtime), tokens = build("bf16", **LLAMA), np.array([[3, 4, 5, 6]])
    exact = {name for name, weight in model.named_parameters() if weight.dtype == torch.float32}
    assert exact == {name for name, _ in model.named_parameters() if "norm" in name}
    with CudaBackend(model, runtime).start(None, 1, 4) as stepper:
        stepper.advance(tokens[:, :3])
        found = stepper.advance(tokens[:, 3:])
    assert_close(found.float(), PlainStepper(*build(**LLAMA), None).advance(tokens), atol=0.1, rtol=0)


def test_outgrowing_the_capacity_is_caught_before_the_device_sees_it():
    with (
        CudaBackend(*build(**LLAMA)).start(None, 1, 4) as stepper,
        pytest.raises(IndexError, match="outgrown"),
    ):
        stepper.advance(np.zeros((1, 65), int))


class Ungraphable(Mixer):
    def __init__(self, site, *, fault: str):
        super().__init__(site)
        self.fault = fault

    def new_state(self, stores):
        return stores.cell() if self.fault == "cell" else stores.tape()

    def forward(self, x, span, state):
        heads = x.unflatten(-1, (4, 4))
        state.extend(span, *[x] if self.fault == "parts" else [heads, heads])
        if self.fault == "start":
            return x * (span.start + 1)
        if self.fault == "branch":
            return x if x.sum() > 0 else -x
        return state.read()[1][0][:, -1:].flatten(2).flip(2)  # takes the last column for its own


@pytest.mark.parametrize("fault", ["cell", "parts", "start", "branch", "last"])
def test_what_a_graph_would_get_wrong_is_refused(fault):
    with registered("mixer", Ungraphable) as entry, pytest.raises(NoFastPath):
        CudaBackend(*build(encoder_layers=0, decoder_mixer=f"{entry.name}(fault='{fault}')"))


def test_experts_are_refused():
    with pytest.raises(NoFastPath):
        CudaBackend(*build(feed_forward="experts"))
