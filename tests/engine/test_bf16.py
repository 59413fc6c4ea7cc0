"""The bf16 kernels against fp64 arithmetic on the same rounded operands, and against PyTorch's bf16."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

from headwise import engine
from headwise.engine import plain
from headwise.engine.cpu import precision
from headwise.engine.hardware import openmp_library
from headwise.training.muon import Muon

pytestmark = pytest.mark.skipif(openmp_library() is None, reason="the CPU kernels do not run here")
needs_tile = pytest.mark.skipif(not precision.has_bf16_tile(), reason="needs AVX-512's bf16 instructions")
sizes = st.one_of(st.integers(1, 40), st.sampled_from([64, 127, 257, 530, 1100]))


@pytest.fixture(params=[pytest.param("tile", marks=needs_tile), "oneDNN"])
def kernels(request, monkeypatch):
    monkeypatch.setattr(precision, "has_bf16_tile", lambda: request.param == "tile")


def rounded(x):
    return x.detach().bfloat16().double()


def in_bf16(operation, *arguments):
    with torch.autocast("cpu", torch.bfloat16):
        return operation(*arguments)


def error(got, wanted):
    return float((got.detach() - wanted.detach()).norm() / wanted.detach().norm())


@needs_tile
@settings(max_examples=60, deadline=None, derandomize=True)
@given(sizes, sizes, sizes, st.booleans(), st.sampled_from([None, "relu"]))
def test_the_tile_rounds_its_operands_and_nothing_else(tokens, inputs, outputs, biased, activation):
    torch.manual_seed(0)
    x = torch.randn(1, tokens, inputs + 3)[..., 3:].requires_grad_()
    weight, bias = torch.randn(outputs, inputs, requires_grad=True), torch.randn(outputs, requires_grad=True)
    y = in_bf16(engine.linear, x, weight, bias if biased else None, activation)
    wanted = plain.linear(rounded(x), rounded(weight), bias.double() if biased else None, activation)
    assert_close(y, wanted.float(), atol=3e-4, rtol=1e-5)
    y.backward(slope := torch.randn(outputs, tokens).T[None])
    slope = rounded(slope * (y > 0) if activation else slope)[0]
    assert_close(x.grad[0], (slope @ rounded(weight)).float(), atol=3e-4, rtol=1e-5)
    assert_close(weight.grad, (slope.T @ rounded(x[0])).float(), atol=3e-4, rtol=1e-5)
    if biased:
        assert_close(bias.grad, slope.sum(0).float(), atol=3e-4, rtol=1e-5)


@pytest.mark.parametrize(("tokens", "width", "vocabulary"), [(1, 5, 2), (45, 33, 601), (1030, 24, 333)])
def test_a_layer_and_its_loss_stay_close_to_fp64(kernels, tokens, width, vocabulary):
    torch.manual_seed(0)
    inputs = torch.randn(tokens, 19), torch.randn(width, 19) / 8, torch.randn(vocabulary, width) / 4
    inputs, gold = [each.requires_grad_() for each in inputs], torch.randint(vocabulary, (tokens,))
    x, weight, table = inputs
    hidden = in_bf16(engine.linear, x, weight)
    assert hidden.dtype == torch.float32
    got = in_bf16(engine.cross_entropy, hidden, table, gold, 0.1)
    wanted = plain.cross_entropy(x.double() @ weight.double().T @ table.double().T, gold, 0.1)
    assert_close(got, wanted, atol=0, rtol=0.01)
    for pair in zip(*(torch.autograd.grad(losses[0], inputs) for losses in (got, wanted)), strict=True):
        assert 1e-4 < error(*pair) < 0.02


@pytest.mark.parametrize("bad", [torch.nan, -torch.nan])
def test_nan_reaches_the_loss(kernels, bad):
    x = torch.randn(4, 8).index_fill(0, torch.tensor([2]), bad)
    hidden = in_bf16(engine.linear, x, torch.randn(8, 8), None, "relu")
    assert in_bf16(engine.cross_entropy, hidden, torch.randn(20, 8), torch.arange(4), 0.0)[0].isnan()


@needs_tile
@pytest.mark.parametrize("vocabulary", [33, 34])
def test_padding_never_counts_as_a_token_however_low_the_logits(vocabulary):
    hidden, table = torch.ones(3, 8, requires_grad=True), torch.full((vocabulary, 8), -32.0)
    loss, _ = in_bf16(engine.cross_entropy, hidden, table, torch.arange(3), 0.1)
    assert_close(loss, 3 * torch.tensor(vocabulary).log())
    assert torch.autograd.grad(loss, hidden)[0].abs().max() < 0.5


def test_shapes_that_padding_would_hide_are_refused(kernels):
    with pytest.raises((ValueError, RuntimeError), match="ultipl"):
        in_bf16(engine.linear, torch.ones(3, 12), torch.ones(8, 16))
    with pytest.raises(ValueError, match="Cannot multiply"):
        in_bf16(engine.cross_entropy, torch.ones(1, 12), torch.ones(8, 16), torch.tensor([0]), 0.1)


def test_onednn_meets_few_heights():
    from headwise.engine.cpu.linear import token_operand

    heights = {n: len(token_operand(torch.ones(n, 1), torch.bfloat16)) for n in range(1025, 2048, 7)}
    assert len(set(heights.values())) == 8
    assert all(n <= height < 1.125 * n for n, height in heights.items())


def muon_steps(gradients, dtype, **options):
    matrix = torch.nn.Parameter(torch.zeros_like(gradients[0]))
    optimizer = Muon([{"params": [matrix], "lr": 1.0, **options}], 0.9, dtype)
    for matrix.grad in gradients:
        matrix.grad = matrix.grad.clone()
        optimizer.step()
    return matrix.detach(), optimizer.state[matrix]["velocity"]


@pytest.mark.parametrize("shape", [(1, 7), (40, 40), (70, 200), (200, 70), (128, 64)])
def test_muon_moves_as_it_does_in_fp32(kernels, shape):
    torch.manual_seed(0)
    gradients = torch.randn(3, *shape)
    got, wanted = (muon_steps(gradients, kind, weight_decay=0.3) for kind in (torch.bfloat16, torch.float32))
    assert 1e-4 < error(got[0], wanted[0]) < 0.12
    assert_close(got[1], wanted[1])


@needs_tile
@pytest.mark.parametrize("shape", [(64, 64), (64, 256), (256, 64)])
def test_no_gradient_gives_muon_a_large_update(shape):
    """Rounding must not push a singular value past the range in which the polynomials converge."""
    torch.manual_seed(0)
    largest = []
    for rank in 1, 2, 3, 5, 64:
        for scale in 1e-20, 1e-12, 1e-6, 1, 1e6:
            for skew in 0, 1, 3:  # how far a few rows and columns stand out
                left, right = (
                    torch.randn(side, rank) * (skew * torch.randn(side, 1)).exp() for side in shape
                )
                update, _ = muon_steps([scale * left @ right.T], torch.bfloat16)
                largest.append(torch.linalg.matrix_norm(update, 2) / (0.2 * max(shape) ** 0.5))
    assert 1.1 < torch.stack(largest).max() < 1.3
    assert not muon_steps([torch.zeros(shape)], torch.bfloat16)[0].any()


@needs_tile
def test_results_do_not_depend_on_the_thread_count():
    x, weight, table = (torch.randn(*shape, requires_grad=True) for shape in [(900, 70), (90, 70), (600, 90)])
    results, usual = [], torch.get_num_threads()
    for threads in 1, 3:
        torch.set_num_threads(threads)
        hidden = in_bf16(engine.linear, x, weight / 50)
        loss, _ = in_bf16(engine.cross_entropy, hidden, table, torch.arange(900) % 600, 0.1)
        results.append(torch.autograd.grad(loss, [x, weight, table]))
    torch.set_num_threads(usual)
    assert_close(*results, atol=0, rtol=0)
