"""Starts from a trained layer. Where the new mechanism can copy the old one exactly, its start must."""

import pytest
import torch
from torch.testing import assert_close

from headwise.attention import Layer, Trained
from headwise.attention.trained import principal_code, rebuilding

WIDTH, HEADS, HEAD_WIDTH = 24, 4, 8


@pytest.fixture(autouse=True)
def seeded_without_gradients():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def layer(name="multi-head", **settings):
    made = Layer(name, d_model=WIDTH, heads=HEADS, head_width=HEAD_WIDTH, **settings).eval()
    for parameter in made.parameters():
        parameter += 0.1 * torch.randn_like(parameter)
    return made


def text():
    """As after a norm, one direction is constant."""
    x = torch.randn(8, 32, WIDTH) * torch.linspace(0.5, 1.5, WIDTH)
    return x.index_fill(2, torch.tensor(0), 1.0)


def error_after_start(new, old):
    """On other text than the start saw, as a share of the output's variance."""
    new.mixer.start_from(Trained.observe(old.mixer, text()))
    if old.mixer.output.bias is not None:
        new.mixer.output.bias.copy_(old.mixer.output.bias)
    x = text()
    return float((new(x) - old(x)).square().mean() / old(x).var((0, 1)).mean())


@pytest.mark.parametrize("dtype", [torch.float32, torch.complex64])
def test_the_code_loses_as_little_as_an_svd_of_the_outputs(dtype):
    x, weight = torch.randn(500, 12) * torch.logspace(-1, 1, 12), torch.randn(9, 12, dtype=dtype)
    moments, outputs = x.T @ x / len(x), weight @ x.T.to(dtype)
    code = principal_code(weight, moments, 4)
    rebuilt = rebuilding(weight, code, moments) @ code @ x.T.to(dtype)
    assert_close((outputs - rebuilt).norm(), torch.linalg.svdvals(outputs)[4:].norm(), rtol=1e-3, atol=0)


@pytest.mark.parametrize("positions", ["nope", "rotary", "rotary(share=0.5)", "yarn(factor=2)"])
@pytest.mark.parametrize("bias", [True, False])
def test_heads_that_differ_only_in_their_bases_are_found_and_pooled(positions, bias):
    old = layer(positions=positions, bias=bias)
    turned = getattr(old.positions, "turned", 0)
    factors = torch.randn(2, turned // 2)
    real, imaginary = map(torch.diag, factors)
    turn = torch.cat([torch.cat([real, -imaginary], 1), torch.cat([imaginary, real], 1)])
    key_basis = torch.block_diag(turn, torch.linalg.qr(torch.randn(8 - turned, 8 - turned)).Q)
    value_basis = torch.randn(8, 8) / 3
    for tensor in old.mixer.query_key_value.parameters():
        _, keys, values = tensor.view(3, HEADS, HEAD_WIDTH, -1)
        keys[2:], values[2:] = key_basis @ keys[:2], value_basis @ values[:2]  # 0 with 2; 1 with 3
    assert error_after_start(layer(kv_heads=2, positions=positions, bias=bias), old) < 1e-5


def test_shared_heads_can_be_parted_again():
    old = layer(kv_heads=1, positions="rotary")
    assert error_after_start(layer(kv_heads=2, positions="rotary"), old) < 1e-5


def test_heads_with_their_own_slopes_keep_their_places():
    old = layer(positions="alibi")
    for tensor in old.mixer.query_key_value.parameters():
        _, keys, values = tensor.view(3, HEADS, HEAD_WIDTH, -1)
        keys[2:], values[2:] = keys[:2], values[:2]
    new = layer(kv_heads=2, positions="alibi")
    error_after_start(new, old)
    for queries in zip(
        *(each.mixer.query_key_value.weight[:32].view(4, 8, -1) for each in (old, new)), strict=True
    ):
        assert torch.linalg.matrix_rank(torch.cat(queries), rtol=1e-4) == HEAD_WIDTH


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("latent(rank=24, rotary_width=4)", {}),
        ("latent(rank=24, rotary_width=2, query_rank=24)", {}),
        ("latent(rank=9, rotary_width=8)", {"kv_heads": 1, "positions": "rotary"}),
        ("latent(rank=9, rotary_width=8)", {"kv_heads": 1, "positions": "rotary", "bias": False}),
        ("latent(rank=13, rotary_width=8)", {"kv_heads": 1, "positions": "rotary(share=0.5)"}),
    ],
)
def test_a_latent_with_room_for_everything_copies_the_layer(name, settings):
    old, new = layer(**settings), layer(name, **settings)
    new.mixer.output.weight.copy_(old.mixer.output.weight)
    new.mixer.latent_norm.weight.fill_(1)
    # The norm still leaves a trace.
    assert error_after_start(new, old) < 0.003


def test_norms_on_queries_and_keys_are_folded_into_a_latent():
    settings = {"kv_heads": 1, "positions": "rotary"}
    old, new = layer(qk_norm=True, **settings), layer("latent(rank=9, rotary_width=8)", **settings)
    old.mixer.query_key_value.weight[:40] *= 10  # which the norms undo
    new.mixer.output.weight.copy_(old.mixer.output.weight)
    assert error_after_start(new, old) < 0.2


def test_a_recurrence_forgets_as_soon_as_the_old_head_stopped_looking():
    decays = []
    for window in 1, 4, 32:
        new = layer("gated-delta-net")
        new.mixer.start_from(Trained.observe(layer(f"sliding-window(window={window})").mixer, text()))
        decays.append(new.mixer.gates(text())[0].mean())
    assert_close(decays[0], torch.tensor(-1.0))
    assert decays[0] < decays[1] < decays[2] < 0
