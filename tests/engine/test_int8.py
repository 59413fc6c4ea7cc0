"""Each int8 kernel against its plain twin, for every instruction set that this processor has."""

import numpy as np
import pytest
import scipy.linalg
import torch

from headwise import engine
from headwise.engine import plain
from headwise.engine.fast_paths import NoFastPath
from headwise.engine.int8 import rows
from headwise.engine.int8.matrix import Matrix, extremes, integer_product, is_exact, new_quantized
from headwise.engine.int8.product import product
from headwise.engine.int8.program import Program
from headwise.engine.int8.recording import Recording, resolve
from headwise.engine.int8.scores import Ranker
from headwise.engine.int8.sparse import SparseMatrix, sparse_product
from headwise.engine.vector import compiler
from headwise.engine.vector.compiler import Call
from headwise.engine.vector.targets import AVX2, Coding, host_targets


@pytest.fixture(params=host_targets(), ids=lambda target: target.name)
def target(request, eager_threads):
    torch.manual_seed(0)
    return request.param


@pytest.fixture
def avx2(eager_threads):
    if AVX2 not in host_targets():
        pytest.skip("needs AVX2")
    torch.manual_seed(0)
    return AVX2


def given(recording, x):
    """A stand-in for x, [rows, ...]."""
    vectors = recording.new(*x.shape[1:])
    vectors.buffer.array = vectors.buffer.allocate(len(x))
    resolve(vectors)[:] = x.flatten(1)
    return vectors


def replay(recording, out, threads=1):
    (program,) = recording.finish()
    program.run(recording.rows, threads)
    return torch.from_numpy(resolve(out).copy()).view(recording.rows, *out.axes)


def error(found, wanted):
    return float((found - wanted).norm() / wanted.norm())


def test_the_check_on_extreme_values_passes(target):
    assert is_exact(target)


def test_a_lone_row_of_a_large_model_is_exact(target):
    inputs, weights = extremes(target.inputs, 1, 256), extremes(target.weights, target.panel, 256)
    assert (integer_product(target.for_weights(10**9), inputs, weights) == inputs @ weights.T).all()


@pytest.mark.parametrize("looser", [{"length": 176}, {"pairs": False}])
def test_the_check_catches_a_product_that_overflows(avx2, looser):
    assert not is_exact(avx2._replace(inputs=avx2.inputs._replace(**looser)))


@pytest.mark.parametrize("width", [16, 272, 65536])
def test_sums_are_exact_for_every_tile_height(target, width):
    random, height = np.random.default_rng(0), 2 * target.tile_rows + 1
    sides = []
    for coding, count in (target.inputs, height), (target.weights, target.panel):
        limit = coding.length // 4 or 127
        sides.append(random.integers(-limit, limit + 1, (count, width)))
        sides[-1][:2] = extremes(coding, 2, width)
    inputs, weights = sides
    for count in range(1, height + 1):
        wanted = (inputs[:count] @ weights.T).astype(np.float32)
        assert (integer_product(target, inputs[:count], weights) == wanted).all()


@pytest.mark.parametrize("width", [16, 48, 256])
@pytest.mark.parametrize("side", ["inputs", "weights"])
def test_quantising_keeps_any_row_within_the_limits(target, side, width):
    coding, random, size = getattr(target, side), np.random.default_rng(0), rows.hadamard_size(width)
    # As they are after the Hadamard transform: level, in stretches, heavy-tailed, lone, huge and tiny.
    turned = np.vstack([extremes(Coding(), 18, width), random.standard_t(2, (99, width)), np.eye(width)])
    turned = np.vstack([turned, 1e25 * turned, 1e-25 * turned])
    x = (turned.reshape(-1, size) @ scipy.linalg.hadamard(size)).reshape(-1, width).astype(np.float32)
    out, ones = new_quantized(len(x), width), np.ones(width, np.float32)
    Program(target, [Call.of(rows.quantize, x, ones, ones, out, width=width, coding=coding)]).run(len(x), 1)

    codes = (out.codes.astype(int) - coding.offset).astype(np.int8).astype(int)
    assert abs(codes - size * turned / out.terms[:, :1]).max() < 0.501 and abs(codes).max() == 127
    runs = np.pad(codes, [(0, 0), (0, -width % 32)]).reshape(len(x), -1, 8, 2, 2)
    if coding.length:
        assert coding.length - 5 < np.sqrt((runs**2).sum((2, 4))).max() <= coding.length
    if coding.pairs:
        assert abs(runs.sum(4)).max() <= 128
        assert (
            out.starts.view(np.int16) == (-128 * runs.sum((2, 4))).astype(np.int16).reshape(len(x), -1)
        ).all()


def test_packed_weights_keep_to_their_limits_whichever_scale_is_tried(target):
    panels = Matrix(torch.randn(192, 256), target).packed.panels
    codes = (panels.astype(int) - target.weights.offset).astype(np.int8).astype(int)
    runs = codes.reshape(-1, 8, target.panel, 2, 2)  # [block, four, output, run, pair]
    assert (runs**2).sum((1, 4)).max() <= (target.weights.length or 4 * 127) ** 2 and abs(codes).max() > 100


def test_a_product_writes_only_the_rows_that_it_is_given(target):
    program, x, out = Matrix(torch.randn(64, 48), target)._product(20, None, None)
    x[:], out[:] = 1, 0
    for count in range(1, 20):
        program.run(count, 1)
        assert out[:count].all() and not out[count:].any()


def test_a_layer_is_within_rounding_of_fp32(target):
    x, weight, bias = torch.randn(2, 7, 96), torch.randn(70, 96), torch.randn(70)
    matrix = Matrix(weight, target)
    assert error(engine.linear(x, matrix, bias), plain.linear(x, weight, bias, None)) < 0.02
    ids = torch.tensor([[0, 69, 5]])
    assert error(engine.embed(ids, matrix, 2.0), 2 * weight[ids]) < 0.02
    assert (engine.linear(0 * x, matrix, bias) == bias).all()
    with pytest.raises(IndexError):
        engine.embed(ids + 1, matrix)


@pytest.mark.parametrize("activation", plain.ACTIVATIONS)
def test_fused_activations_and_residuals_match_separate_ones(target, activation):
    x, residual, matrix = 3 * torch.randn(7, 96), torch.randn(7, 70), Matrix(torch.randn(70, 96), target)
    recording, bias = Recording(target, 7, 1), torch.randn(70)
    out = given(recording, residual) + engine.linear(given(recording, x), matrix, bias, activation)
    assert [call.kernel for call in recording.calls] == [rows.quantize, product]
    wanted = residual + plain.ACTIVATIONS[activation](engine.linear(x, matrix, bias))
    torch.testing.assert_close(replay(recording, out), wanted, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("width", [16, 48, 2048, 65536])
def test_a_sparse_product_loses_nothing_but_its_inputs_rounding(avx2, width):
    weight = torch.randn(35, width).sign()
    weight[:4] = torch.tensor([1, 1, -1, -1])[:, None]
    weight = torch.cat([weight, -weight])  # with no mean, every code is ±127 and is its weight exactly
    sparse = torch.randn(9, width) * (torch.rand(9, width) < 0.3)
    lone = torch.eye(2, width).roll(-1, 1)  # the last input, and the first
    x = torch.cat([sparse, 1e20 * sparse, 1e-20 * sparse, lone, torch.ones(1, width), -torch.ones(1, width)])
    found, wanted = engine.linear(x, SparseMatrix(weight, avx2)), x.double() @ weight.double().T
    step = torch.maximum(x.abs().amax(1) / 32767, x.abs().sum(1) / 2**24)
    assert ((found - wanted).abs().amax(1) <= step * (x != 0).sum(1) * 0.55).all()


@pytest.mark.parametrize(("column", "row"), [(1, 1), (1e4, 1), (1e-4, 1), (1, 100), (1, 1e-25), (1, 0)])
def test_a_sparse_layer_is_within_rounding_of_fp32(avx2, column, row):
    x, weight, bias = (torch.randn(2, 20, 512) - 1.5).relu(), torch.randn(130, 512), torch.randn(130)
    x[..., 3], weight[:, 3] = x[..., 3] / column, column * weight[:, 3]
    weight[0] *= row
    matrix = SparseMatrix(weight, avx2)
    assert (
        error(engine.linear(x, matrix, bias)[..., 1:], plain.linear(x, weight, bias, None)[..., 1:]) < 0.025
    )
    assert (engine.linear(0 * x, matrix, bias) == bias).all()
    x[0, 0, 7] = torch.nan
    assert engine.linear(x, matrix).isnan().flatten(0, 1).sum(1).tolist() == [130] + [0] * 39


@pytest.mark.parametrize("threads", [1, 2])
def test_a_recorded_sparse_product_gives_each_row_what_it_gets_alone(avx2, threads):
    x, residual, matrix = (
        torch.randn(7, 96).relu(),
        torch.randn(7, 70),
        SparseMatrix(torch.randn(70, 96), avx2),
    )
    recording = Recording(avx2, 7, 1)
    out = given(recording, residual) + engine.linear(given(recording, x), matrix)
    assert [call.kernel for call in recording.calls] == [rows.nonzeros, sparse_product]
    assert (
        replay(recording, out, threads) == residual + torch.stack([engine.linear(row, matrix) for row in x])
    ).all()


def test_a_result_that_was_fused_away_cannot_be_read(target):
    recording = Recording(target, 1, 1)
    x = given(recording, torch.randn(1, 96))
    y = engine.linear(x, Matrix(torch.randn(96, 96), target))
    (x + y) + y
    with pytest.raises(NoFastPath):
        recording.finish()


@pytest.mark.parametrize("kind", [Matrix, SparseMatrix])
@pytest.mark.parametrize("outlier", ["input channel", "weight column", "weight row", "shared offset"])
def test_a_hundredfold_outlier_costs_the_rest_little(target, outlier, kind):
    if kind is SparseMatrix and not target.sums_runs:
        pytest.skip("this target has no sparse product")
    x, weight = torch.randn(20, 96), torch.randn(70, 96)
    if outlier == "input channel":  # which the weights undo, so the small channels still matter
        x[:, 3], weight[:, 3] = 100 * x[:, 3], weight[:, 3] / 100
    elif outlier == "weight column":
        x[:, 3], weight[:, 3] = x[:, 3] / 100, 100 * weight[:, 3]
    elif outlier == "weight row":
        weight[0] *= 100
    else:
        weight += 100 * torch.randn(96)
    found, wanted = engine.linear(x, kind(weight, target))[:, 1:], (x @ weight.T)[:, 1:]
    assert error(found - found.mean(1, True), wanted - wanted.mean(1, True)) < 0.025
    assert error(found, wanted) < 0.025


@pytest.mark.parametrize(
    ("shape", "operation"),
    [
        ((96,), lambda x, gain, _: engine.norm(x, gain, gain.flip(0), 1e-5)),
        ((3, 10), lambda x, gain, _: engine.norm(x, gain, None, 1e-5)),
        ((96,), lambda x, *_: engine.gate(x, "silu")),
        ((3, 24), lambda x, _, waves: engine.rotate(x, waves)),
        ((96,), lambda x, *_: x + x),
    ],
    ids=["layer norm", "rms norm of heads", "gate", "rotate", "add"],
)
def test_row_kernels(target, shape, operation):
    x, gain, waves = 5 + 20 * torch.randn(5, *shape), torch.randn(shape[-1]), torch.randn(5, 16)
    recording = Recording(target, 5, 1)
    found = replay(recording, operation(given(recording, x), gain, given(recording, waves)), threads=2)
    torch.testing.assert_close(found, operation(x[None], gain, waves[None])[0], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("vocabulary", "k", "size"), [(5, 4, 1), (3000, 1, 1), (3000, 9, 50)])
def test_fused_ranking_matches_log_softmax_then_top_k(target, vocabulary, k, size):
    x, bias = size * torch.randn(13, 96), torch.randn(vocabulary)
    matrix = Matrix(torch.randn(vocabulary, 96) / 5, target)
    hidden = new_quantized(13, 96)
    Program(target, [matrix.quantize(x.numpy(), hidden)]).run(13, 1)
    logits = engine.linear(x, matrix, bias)
    banned = logits[:1].argmax(1)
    wanted, wanted_ids = plain.top_log_probs(logits, k, banned)
    ranker = Ranker(hidden, matrix, bias)
    results = [[part.copy() for part in ranker.best(13, k, banned.numpy(), threads)] for threads in (1, 2, 3)]
    assert (results[0][1] == wanted_ids.numpy()).all() and results[0][0].max() <= 0
    np.testing.assert_allclose(results[0][0], wanted, atol=1e-4, rtol=1e-5)
    assert all(np.array_equal(results[0], other) for other in results[1:])
    assert (ranker.logits(13, 2) == logits.numpy()).all()


def test_compiled_kernels_are_kept_and_damaged_ones_rebuilt(target, tmp_path, monkeypatch):
    compiled, optimize = [], compiler._optimize
    monkeypatch.setattr(compiler, "_optimize", lambda *given: compiled.append(1) or optimize(*given))
    monkeypatch.setattr(compiler, "_load", compiler._load.__wrapped__)  # as if each call were a new process

    def doubled(folder):
        monkeypatch.setattr(compiler, "_folder", lambda: folder)
        x, out, before = np.ones((1, 3), np.float32), np.zeros((1, 3), np.float32), len(compiled)
        Program(target, [Call.of(rows.add, x, x, out, width=3)]).run(1, 1)
        assert (out == 2).all()
        return len(compiled) - before

    assert doubled(tmp_path) > 0 and doubled(tmp_path) == 0
    kernel = next(tmp_path.glob("add_*"))
    kernel.write_bytes(kernel.read_bytes()[:-9])
    assert doubled(tmp_path) == 1
    assert doubled(kernel / "cannot be made") > 0
