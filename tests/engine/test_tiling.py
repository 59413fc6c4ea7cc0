"""Scores that are formed a tile at a time give the whole matrix's results, and are not kept."""

import pytest
import torch
from torch.testing import assert_close

from headwise.attention import Layer
from headwise.engine import tiling

MECHANISMS = "t5-bias", "alibi", "relative", "soft-cap", "sink-logits"


def layer_for(name, form="causal"):
    torch.manual_seed(0)
    layer = Layer(name, d_model=16, heads=2, form=form)
    with torch.no_grad():
        for parameter in layer.parameters():
            parameter.add_(0.3 * torch.randn_like(parameter))
    return layer


@pytest.fixture
def small_tiles(monkeypatch):
    def shrink():
        monkeypatch.setattr(tiling, "FEWEST_QUERIES", 7)
        monkeypatch.setitem(tiling.SCORES_AT_ONCE, "cpu", 1)

    return shrink


@pytest.mark.parametrize("form", ["causal", "bidirectional"])
@pytest.mark.parametrize("name", [*MECHANISMS, "multi-head"])
def test_outputs_and_gradients_are_those_of_the_whole_matrix(small_tiles, name, form):
    layer, x = layer_for(name, form), torch.randn(3, 30, 16, requires_grad=True)
    real = (torch.arange(30) >= torch.tensor([[0], [9], [0]])) & (
        torch.arange(30) < torch.tensor([[30], [30], [17]])
    )

    def results():
        output = layer(x, real)[real]
        return output, torch.autograd.grad(output.square().sum(), [x, *layer.parameters()])

    whole = results()
    small_tiles()
    assert_close(results(), whole, atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize("name", MECHANISMS)
def test_what_is_kept_for_the_backward_pass_grows_with_the_length_alone(small_tiles, name):
    def kept(length):
        storages = {}

        def note(tensor):
            storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
            layer_for(name)(torch.randn(1, length, 16, requires_grad=True))
        return sum(storages.values())

    small_tiles()
    assert kept(256) <= 2 * kept(128)
