"""Each fast CPU twin against the plain form, or against fp64 arithmetic."""

import os
import subprocess
import sys

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

from headwise import HeadwiseError, ModelConfig, engine
from headwise.attention import Span, Tape
from headwise.engine import plain
from headwise.engine.cpu.precision import has_bf16_tile
from headwise.engine.hardware import openmp_library
from headwise.model.transformer import Transformer
from headwise.tasks.translation.objective import pair_loss

pytestmark = pytest.mark.skipif(openmp_library() is None, reason="the CPU kernels do not run here")
quick = settings(max_examples=60, deadline=None, derandomize=True)
sizes = st.one_of(st.integers(1, 40), st.sampled_from([143, 145, 256, 257, 530]))
lengths = st.one_of(st.integers(1, 40), st.sampled_from([64, 97, 150]))


def assert_same_with_gradients(fast, reference, inputs, tolerance=1e-4):
    inputs = [tensor.requires_grad_() for tensor in inputs]
    got, wanted = fast(*inputs), reference(*inputs)
    assert "Backward0" not in got.grad_fn.name(), "the call did not reach a twin"
    slope = torch.randn_like(wanted)
    assert_close(got, wanted, atol=tolerance, rtol=tolerance)
    grads = (torch.autograd.grad(output, inputs, slope) for output in (got, wanted))
    assert_close(*grads, atol=tolerance, rtol=tolerance)


@quick
@given(sizes, sizes, sizes, st.booleans(), st.booleans(), st.booleans())
def test_products_of_any_shape_and_layout(rows, depth, columns, turn_a, turn_b, add):
    torch.manual_seed(0)
    a = torch.randn(2, depth, rows).mT if turn_a else torch.randn(2, rows, depth + 3)[..., 3:]
    b = torch.randn(2, columns, depth).mT if turn_b else torch.randn(2, depth, columns)
    addend = torch.randn(2, rows, columns) if add else None
    wanted = 0.5 * a.double() @ b.double() + (-2 * addend if add else 0)
    assert_close(engine.matmul(a, b, addend, 0.5, -2).double(), wanted, atol=1e-4, rtol=1e-5)


@quick
@given(sizes, sizes)
def test_symmetric_products(rows, depth):
    torch.manual_seed(0)
    x = torch.randn(3, rows, depth)
    assert_close(
        engine.matmul(x, x.mT, symmetric=True).double(), x.double() @ x.double().mT, atol=1e-3, rtol=1e-5
    )


def test_products_do_not_depend_on_the_thread_count():
    a, b, results, usual = torch.randn(1, 300, 700), torch.randn(1, 700, 90), [], torch.get_num_threads()
    for threads in 1, 3:
        torch.set_num_threads(threads)
        results.append(engine.matmul(a, b))
    torch.set_num_threads(usual)
    assert torch.equal(*results)


@pytest.mark.parametrize("activation", [None, "relu"])
def test_linear(activation):
    torch.manual_seed(0)
    inputs = torch.randn(3, 11, 37), torch.randn(50, 37), torch.randn(50)
    forms = (lambda *given, f=f: f(*given, activation) for f in (engine.linear, plain.linear))
    assert_same_with_gradients(*forms, inputs)


@quick
@given(sizes, sizes, st.booleans(), st.sampled_from([0, 30]))
def test_norms_equal_pytorchs_in_fp64(rows, width, centres, offset):
    torch.manual_seed(0)
    inputs = [torch.randn(2, rows, width + 3)[..., 3:] + offset, *torch.randn(1 + centres, width)]

    def reference(x, weight, bias=None):
        return engine.norm(x.double(), weight.double(), bias.double() if centres else None, 0.01).float()

    assert_same_with_gradients(
        lambda x, weight, bias=None: engine.norm(x, weight, bias, 0.01), reference, inputs, 1e-3
    )


@quick
@given(
    st.lists(st.tuples(lengths, lengths), min_size=1, max_size=4),
    st.sampled_from([(1, 1), (5, 19), (32, 32), (48, 8), (16, 72)]),
    st.booleans(),
    st.sampled_from([1, 8]),
)
def test_packed_attention_equals_each_text_alone(lengths, widths, causal, sharpness):
    torch.manual_seed(0)
    asking = [queries for queries, _ in lengths]
    known = asking if causal else [keys for _, keys in lengths]
    spans = [Span.packed(torch.arange(150) < torch.tensor(side)[:, None]) for side in (asking, known)]

    def fast(query, key, value):
        tape = Tape()
        tape.extend(spans[1], key, value)
        return engine.attend(query, spans[0], tape, causal)

    def equation(query, key, value):
        outputs = []
        for q, k, v in zip(query[0].split(asking), key[0].split(known), value[0].split(known), strict=True):
            scores = torch.einsum("ihd,jhd->hij", q, k) / widths[0] ** 0.5
            if causal:
                scores = scores + torch.full(scores.shape[1:], -torch.inf).triu(1)
            outputs.append(torch.einsum("hij,jhd->ihd", scores.softmax(-1), v))
        return torch.cat(outputs)[None]

    query = sharpness * torch.randn(1, sum(asking), 3, widths[0])
    key, value = (torch.randn(1, sum(known), 3, width) for width in widths)
    assert_same_with_gradients(fast, equation, [query, key, value], 3e-4)
    assert_close(plain.attention(query, key, value, *spans, plain.Sight(causal)), equation(query, key, value))


@pytest.mark.parametrize("smoothing", [0.0, 0.1])
def test_cross_entropy_equals_pytorchs(smoothing):
    torch.manual_seed(0)
    hidden, table, gold = torch.randn(700, 24), torch.randn(333, 24), torch.randint(333, (700,))

    def reference(hidden, table, smoothing=smoothing):
        spread = smoothing * 333 / 332  # PyTorch spreads its share over the gold token too
        return torch.nn.functional.cross_entropy(
            hidden @ table.T, gold, reduction="sum", label_smoothing=spread
        )

    assert_same_with_gradients(
        lambda *given: engine.cross_entropy(*given, gold, smoothing)[0], reference, [hidden, table]
    )
    for form in engine.cross_entropy, lambda x, table, *rest: plain.cross_entropy(x @ table.T, *rest):
        assert_close(
            form(hidden, table, gold, smoothing), (reference(hidden, table), reference(hidden, table, 0))
        )


def test_repeated_positions_get_the_vectors_and_gradients_of_their_own():
    torch.manual_seed(0)
    pos, table = torch.randint(-1, 20, (7, 60)), torch.randn(21, 8, requires_grad=True)
    got, wanted = engine.by_position(pos, lambda pos: table[pos]), table[pos]
    assert torch.equal(got, wanted)
    assert_close(*(torch.autograd.grad(each.square().sum(), table) for each in (got, wanted)))


def test_nan_is_not_hidden_by_attention():
    from headwise.engine.cpu.attention import PackedAttention

    query, key, value = torch.randn(3, 1, 9, 1, 16)
    key[0, 4, 0, 0], borders = torch.nan, torch.tensor([0, 9])
    assert PackedAttention.apply(query, key, value, borders, borders, False).isnan().all()


def test_nan_is_not_hidden_by_the_loss():
    hidden = torch.randn(4, 8, requires_grad=True)
    table = torch.randn(20, 8).index_fill(0, torch.tensor([7]), torch.nan)
    assert engine.cross_entropy(hidden, table, torch.arange(4), 0.0)[0].isnan()


def test_dropout_is_unbiased_independent_and_seeded():
    x, residual = torch.ones(1000, 256, requires_grad=True), torch.randn(1000, 256, requires_grad=True)
    torch.manual_seed(0)
    first, second = engine.dropout(x, 0.3), engine.dropout(x, 0.3)
    assert_close(first.unique(), torch.tensor([0, 1 / 0.7]))
    assert first.mean().item() == pytest.approx(1, abs=0.005)
    for other in second, first.roll(1, 0), first.roll(1, 1), first.roll(64, 0):
        assert abs(torch.corrcoef(torch.stack([first.flatten(), other.flatten()]))[0, 1]) < 0.008
    torch.manual_seed(0)
    added = engine.dropout(x, 0.3, residual)
    assert_close(added, first + residual)
    assert_close(torch.autograd.grad(added.sum(), [x, residual]), (first, torch.ones_like(x)))


@pytest.mark.parametrize("bf16", [False, True])
def test_a_models_gradients_do_not_depend_on_the_thread_count(bf16):
    if bf16 and not has_bf16_tile():
        pytest.skip("needs AVX-512's bf16 instructions")
    torch.manual_seed(0)
    config = ModelConfig.preset("tiny", vocab_size=501, attention_bias=False, feed_forward_bias=False)
    model, pairs = Transformer(config), torch.randint(4, 501, (2, 30, 19))
    results, usual = [], torch.get_num_threads()
    for threads in 1, 3:
        torch.set_num_threads(threads)
        torch.manual_seed(1)
        with torch.autocast("cpu", enabled=bf16):
            loss, _ = pair_loss(model, *pairs, 0.1)
        results.append(torch.autograd.grad(loss, list(model.parameters())))
    torch.set_num_threads(usual)
    assert_close(*results, atol=0, rtol=0)


def test_the_other_vector_width_gives_the_same_products(tmp_path):
    """LLVM splits a vector that is too wide for the processor, so both tile shapes run anywhere."""
    script = (
        "import torch, headwise.engine.hardware as hardware\n"
        "hardware.vector_lanes = lambda lanes=hardware.vector_lanes(): 24 - lanes\n"
        "from headwise import engine\n"
        "for a in torch.randn(1, 70, 300), torch.randn(1, 300, 70).mT:\n"
        "    for b in torch.randn(1, 300, 83), torch.randn(1, 83, 300).mT:\n"
        "        print(float((engine.matmul(a, b) - a @ b).abs().max()))\n"
    )
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path)}
    errors = subprocess.check_output([sys.executable, "-c", script], env=environment).split()
    assert [float(error) < 1e-3 for error in errors] == [True] * 4


@pytest.mark.parametrize("bf16", [False, True])
def test_fresh_and_cached_kernels_agree_to_the_bit(tmp_path, bf16):
    """A first run compiles its kernels, and loads them from the cache when it resumes."""
    if bf16 and not has_bf16_tile():
        pytest.skip("needs AVX-512's bf16 instructions")
    script = (
        "import hashlib, torch\n"
        "from headwise import ModelConfig\n"
        "from headwise.model.transformer import Transformer\n"
        "from headwise.tasks.translation.objective import pair_loss\n"
        "from headwise.training.muon import Muon\n"
        "torch.manual_seed(0)\n"
        "model = Transformer(ModelConfig.preset('tiny', vocab_size=501))\n"
        f"with torch.autocast('cpu', enabled={bf16}):\n"
        "    pair_loss(model, *torch.randint(4, 501, (2, 5, 19)), 0.1)[0].backward()\n"
        "table = model.table('output')\n"
        f"if {bf16}: Muon([dict(params=[table], lr=1)], 0.9, torch.bfloat16).step()\n"
        "print(hashlib.sha256(torch.cat([table.detach(), table.grad]).numpy()).hexdigest())\n"
    )
    command, environment = [sys.executable, "-c", script], os.environ | {"XDG_CACHE_HOME": str(tmp_path)}
    fresh = subprocess.check_output(command, env=environment)
    assert list(tmp_path.rglob("_training_*"))
    assert bool(list(tmp_path.rglob("*.nbc"))) != bf16, "only the fp32 products need Numba"
    assert subprocess.check_output(command, env=environment) == fresh


def test_shapes_that_disagree_never_reach_a_kernel():
    span, tape = Span.packed(torch.ones(2, 3).bool()), Tape()
    tape.extend(span, torch.ones(1, 6, 1, 8), torch.ones(1, 6, 1, 8))
    with pytest.raises(ValueError, match="disagree"):
        engine.attend(torch.ones(1, 6, 1, 4), span, tape, causal=True)
    with pytest.raises(ValueError, match="Cannot multiply"):
        engine.linear(torch.ones(3, 12), torch.ones(8, 16))
    with pytest.raises(ValueError, match="Cannot normalise"):
        engine.norm(torch.ones(3, 12), torch.ones(16), None, 1e-5)
    with pytest.raises(ValueError, match="gold token below 8"):
        engine.cross_entropy(torch.ones(1, 4), torch.ones(8, 4), torch.tensor([8]), 0.1)


def test_second_derivatives_are_refused_and_torch_func_has_them():
    x, gain = torch.randn(4, 8, generator=torch.Generator().manual_seed(0)), torch.ones(8)

    def penalty(norm):
        slope = torch.func.grad(lambda x: norm(x).pow(3).sum())
        return torch.func.grad(lambda x: slope(x).square().sum())(x)

    ours = penalty(lambda x: engine.norm(x, gain, None, 1e-5))
    torch.testing.assert_close(ours, penalty(lambda x: torch.nn.functional.rms_norm(x, (8,), gain, 1e-5)))
    with pytest.raises(HeadwiseError, match="no second derivatives"):
        torch.autograd.grad(engine.norm(x.requires_grad_(), gain, None, 1e-5).sum(), x, create_graph=True)
