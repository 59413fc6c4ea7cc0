"""Choosing keys, in the plain forms and their twins, against sorting every score."""

import pytest
import torch
from torch.testing import assert_close

from headwise.attention import Layer
from headwise.engine import ranking, twins
from headwise.lab.conformance import check

needs_twins = pytest.mark.skipif(not twins.fit(torch.ones(1)), reason="this processor has no twins")


def always_take_twins(monkeypatch):
    monkeypatch.setattr(ranking, "TWIN_PAIRS", 0)
    monkeypatch.setattr(ranking, "TWIN_SCORES", 0)


@pytest.fixture(params=["plain", pytest.param("twin", marks=needs_twins)])
def form(request, monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr(ranking, "SCORES_AT_ONCE", 1)
    monkeypatch.setattr(ranking, "TWIN_SCORES", torch.inf)
    if request.param == "twin":
        always_take_twins(monkeypatch)


def assert_best(chosen, scores, count, tolerance=1e-5):
    """Compares scores and not columns, since either of two that tie will do."""
    assert chosen.shape == (*scores.shape[:-1], count)
    columns = chosen.sort().values
    assert ((columns.diff() > 0) | (columns[..., 1:] == -1)).all()
    found = scores.gather(-1, chosen.clamp(min=0)).masked_fill(chosen < 0, -torch.inf)
    assert (found[chosen >= 0] > -torch.inf).all()
    wanted = scores.sort(descending=True).values[..., :count]
    assert_close(found.sort(descending=True).values, wanted, atol=tolerance, rtol=0)


@pytest.mark.parametrize("length", [1, 5, 63, 64, 65, 700, 5000])
@pytest.mark.parametrize("count", [1, 3, 64, 200])
def test_the_best_of_any_row(form, length, count):
    noise, steps = torch.randn(20, length), torch.arange(length)[None].float()
    rows = [
        *(noise, noise.round(), -noise.abs(), noise * 1e-40, steps * 1e-30, -steps, steps * 0, steps % 64),
        *(noise.masked_fill(noise < floor, -torch.inf) for floor in (0, 2, 9)),
        noise.masked_fill(noise > 1, torch.inf),
    ]
    scores = torch.cat(rows)
    chosen = ranking.best(scores, count)
    assert_best(chosen, scores, min(count, length), tolerance=0)


def test_nan_gives_columns_that_exist(form):
    scores = torch.randn(9, 300).log()
    scores[0], scores[1] = torch.nan, -torch.full((300,), torch.nan)
    assert set(ranking.best(scores, 7).flatten().tolist()) <= set(range(-1, 300))


@pytest.mark.parametrize(
    ("length", "keys", "heads", "width"), [(1, 9, 1, 3), (50, 129, 3, 20), (97, 600, 2, 64)]
)
def test_the_best_keys(form, length, keys, heads, width):
    query, key = torch.randn(2, length, heads, width) / width, torch.randn(2, keys, width)
    gates, ends = torch.randn(2, length, heads), torch.randint(keys + 1, (2, length))
    bias = torch.randn(2, keys).masked_fill(torch.rand(2, keys) < 0.2, -torch.inf)
    ends[:, :48] *= length < 90  # whole tiles that see nothing
    products = torch.einsum("bthd,bsd->bths", query, key).relu()
    scores = torch.einsum("bth,bths->bts", gates, products) + bias[:, None]
    scores = scores.masked_fill(torch.arange(keys) >= ends[..., None], -torch.inf)
    assert_best(ranking.best_keys(query, gates, key, bias, ends, 8), scores, 8)


@pytest.mark.parametrize(("length", "block", "groups"), [(1, 1, 1), (70, 7, 3), (150, 64, 2)])
@pytest.mark.parametrize("count", [0, 3])
def test_the_best_blocks(form, length, block, groups, count):
    query, key = torch.randn(2, length, groups, 10), torch.randn(2, 21 * block - 1, 10)
    ends = torch.randint(21, (2, length))
    ends[:, :64] *= length < 90
    products = torch.einsum("btgd,bsd->btgs", query, key[:, : 20 * block])
    scores = products.unflatten(3, (20, block)).amax(4)
    scores = scores.masked_fill(torch.arange(20) >= ends[..., None, None], -torch.inf)
    assert_best(ranking.best_blocks(query, key, block, ends, count), scores, count)


CHOOSERS = [
    "deepseek-sparse(top_k=6, rank=70)",
    "minimax-sparse(block=4, top_k=3)",
    "compressed-sparse(block=4, window=6, top_k=3)",
    "native-sparse(summary_block=4, stride=2, block=4, top_k=5, window=6)",
    "mixture-of-blocks(block=4, top_k=3)",
    "quest(page=4, top_k=3)",
]


@needs_twins
@pytest.mark.parametrize("choice", CHOOSERS)
@torch.no_grad()
def test_twins_change_no_layers_result(choice, monkeypatch):
    torch.manual_seed(0)
    layer = Layer(choice, d_model=80, heads=4, kv_heads=2, positions="rotary").eval()
    x, real = torch.randn(2, 150, 80), torch.arange(150) >= torch.tensor([[0], [37]])

    def read():
        state = layer.new_state()
        return [
            layer(x[:, part], real[:, part], state) for part in (slice(30), slice(30, 149), slice(149, 150))
        ]

    wanted, loaded, load = read(), set(), twins.load
    always_take_twins(monkeypatch)
    monkeypatch.setattr(twins, "load", lambda name: loaded.add(name) or load(name))
    assert_close(read(), wanted, atol=1e-5, rtol=1e-4)
    assert loaded & {"top", "ranking"} and ("chosen_attention" in loaded or "compressed" in choice)


@pytest.mark.hub
@needs_twins
@pytest.mark.parametrize("name", ["deepseek-sparse", "minimax-sparse"])
def test_a_mechanism_passes_its_checks_on_the_twins(name, monkeypatch):
    """The checks' texts are too short to reach them otherwise."""
    always_take_twins(monkeypatch)
    check(name).require()
