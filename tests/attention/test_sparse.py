"""What the general checks do not ask of sparse attention: its costs, budgets, losses and refusals."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import FlopCounterMode

from headwise import HeadwiseError
from headwise.attention import Site, Span, Stores
from headwise.attention.building import build_mixer
from headwise.attention.reference import joined
from headwise.attention.sparse import gated_attention_unit, selection
from headwise.engine import ranking
from headwise.engine.roles import initialize
from headwise.engine.span import Context
from headwise.lab.conformance import check

ROUTED = [
    "mixture-of-blocks(block=4, top_k=3)",
    "quest(page=4, top_k=3)",
    "minimax-sparse(block=4, top_k=3)",
    "sparse-transformer(stride=5)",
    "reformer(chunk=4, buckets=4)",
    "deepseek-sparse(top_k=6, rank=12)",
]
NATIVE = "native-sparse(summary_block=4, stride=2, block=4, top_k=5, window=6)"
COMPRESSED = "compressed-sparse(block=4, window=6, top_k=3)"


def texts(length, rows=2):
    return torch.randn(rows, length, 32, generator=torch.Generator().manual_seed(length))


def whole(mixer, x, context=None):
    return mixer(x, Span.over(x.new_ones(x.shape[:2], dtype=torch.bool), context), mixer.new_state(Stores()))


class Largest(TorchDispatchMode):
    """The most numbers that any operation has given."""

    numbers = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor):
            self.numbers = max(self.numbers, result.untyped_storage().nbytes() // result.element_size())
        return result


def cost(function):
    """Operations in matrix products, and the largest tensor."""

    def fused(query, key, value, *_, **__):  # the counter knows only the GPU's kernels
        return 2 * math.prod(query[:3]) * key[2] * (key[3] + value[3])

    kernels = {torch.ops.aten._scaled_dot_product_flash_attention_for_cpu: fused}
    with (
        torch.no_grad(),
        FlopCounterMode(display=False, custom_mapping=kernels) as flops,
        Largest() as largest,
    ):
        function()
    return flops.get_total_flops(), largest.numbers


# The operations that each may take for a pair of tokens. Dense attention takes 4 × d_model = 128.
PAIR_COSTS = [
    ("local(radius=8)", "causal", 0),
    ("longformer(radius=8, dilation=2)", "causal", 0),
    ("longformer(radius=8)", "bidirectional", 0),
    ("big-bird(block=8)", "bidirectional", 0),
    ("linformer(rank=8)", "bidirectional", 0),
    ("reformer(chunk=8)", "causal", 0),
    ("gated-attention-unit(chunk=16)", "causal", 0),
    ("gated-attention-unit(chunk=16)", "bidirectional", 0),
    ("sparse-transformer(stride=32)", "causal", 128 / 32),
    ("sparse-transformer-fixed(stride=32, summary=2)", "causal", 128 * 2 / 32),
    ("mixture-of-blocks(block=16)", "causal", 64 / 16),
    ("quest(page=16, top_k=3)", "causal", 128 / 16),
    ("native-sparse(block=32, top_k=3, window=8)", "causal", 128 / 16),
    ("heavily-compressed(block=32, window=32)", "causal", 128 / 32),
    ("minimax-sparse(block=8, index_width=4)", "causal", 2 * 2 * 4),
    ("deepseek-sparse(top_k=8, index_heads=1, index_width=4)", "causal", 2 * 4),
    ("compressed-sparse(top_k=8, window=8)", "causal", 2 * 2 * 8 / 4),
]


@pytest.mark.parametrize(("choice", "form", "per_pair"), PAIR_COSTS)
def test_a_pass_is_linear_but_for_its_index(layer, monkeypatch, choice, form, per_pair):
    monkeypatch.setattr(selection, "WORKING_NUMBERS", 2**18)
    monkeypatch.setattr(ranking, "SCORES_AT_ONCE", 2**18)
    _, run = layer(choice, form)
    (short, _), (middle, _), (long, largest) = (cost(lambda n=n: run(texts(n, 1))) for n in (256, 512, 1024))
    assert long - 3 * middle + 2 * short <= per_pair * 6 * 256**2 + 0.05 * long  # leaves only the term in T²
    assert largest < 1024**2 / 2


@pytest.mark.parametrize(("choice", "per_pair"), [(a, c) for a, form, c in PAIR_COSTS if form == "causal"])
def test_a_step_computes_only_what_it_sees(layer, choice, per_pair):
    mixer, steps = layer(choice)[0], []
    for length in 256, 512:
        state = mixer.new_state(Stores())
        with torch.no_grad():
            mixer(texts(length, 1), Span(torch.arange(length)[None]), state)
        steps.append(cost(lambda n=length, s=state: mixer(texts(1, 1), Span(torch.tensor([[n]]), n), s))[0])
    assert 0 < steps[1] <= steps[0] + per_pair * 256


@pytest.mark.parametrize(
    ("choice", "form"),
    [
        ("local(radius=40)", "bidirectional"),
        ("longformer(radius=40)", "causal"),
        ("sparse-transformer(stride=1)", "causal"),
        ("sparse-transformer(stride=40)", "bidirectional"),
        ("sparse-transformer-fixed(stride=4, summary=4)", "causal"),
        ("big-bird(block=4, random_blocks=10)", "bidirectional"),
        ("mixture-of-blocks(block=4, top_k=10)", "causal"),
        ("quest(page=4, top_k=10)", "causal"),
        ("minimax-sparse(block=4, top_k=10)", "causal"),
        ("deepseek-sparse(top_k=40)", "causal"),
    ],
)
def test_an_unlimited_budget_is_dense_attention(layer, choice, form):
    (mixer, run), x = layer(choice, form, positions="rotary"), texts(37)
    if choice.startswith("longformer"):
        mixer.global_query_key_value = mixer.query_key_value
    heads = mixer.reference_heads(x[0])
    heads = heads if choice.startswith("deepseek") else heads.rotated()
    dense = F.scaled_dot_product_attention(*(part[None] for part in heads[2:]), is_causal=form == "causal")
    assert_close(run(x)[0], mixer.output(joined(dense[0])), atol=1e-5, rtol=1e-4)


def test_one_block_of_a_mixture_is_block_diagonal(layer):
    (_, run), x = layer("mixture-of-blocks(block=4, top_k=1)", positions="nope"), texts(12)
    assert_close(run(x), run(x.view(6, 4, 32)).view(2, 12, 32))


def test_quests_bound_is_never_below_a_score(layer):
    pattern, query, keys = (
        layer("quest")[0].site.pattern,
        torch.randn(1, 50, 1, 8),
        torch.randn(1, 9, 16, 1, 8),
    )
    bounds = pattern.probe(query)[0, :, 0] @ pattern.summary(keys)[0, :, 0].T
    assert (bounds >= torch.einsum("td,nsd->tns", query[0, :, 0], keys[0, :, :, 0]).amax(2) - 1e-5).all()


@pytest.mark.parametrize("blocks", [1, 2, 5, 7, 9, 300])
def test_big_bird_sees_no_block_twice_and_draws_all_that_it_can(layer, blocks):
    pattern = layer("big-bird(block=2, random_blocks=3)", "bidirectional")[0].site.pattern
    plan = pattern.plan(torch.arange(2 * blocks)[None])[0].tolist()
    for own, heads in enumerate(plan):
        fixed = {0, blocks - 1, own - 1, own, own + 1} & set(range(blocks))
        for seen in ([block for block in head if block >= 0] for head in heads):
            assert fixed <= set(seen) <= set(range(blocks))
            assert len(seen) == len(set(seen)) == min(blocks, len(fixed) + 3)
    assert blocks < 300 or plan[9][0] != plan[9][1]


def test_longformers_global_projections_start_as_copies():
    initialize(mixer := build_mixer("longformer", Site("bidirectional", 0, 8, 2, 4, 4)))
    assert torch.equal(mixer.global_query_key_value.weight, mixer.query_key_value.weight)
    assert mixer.global_query_key_value.weight.data_ptr() != mixer.query_key_value.weight.data_ptr()


@pytest.mark.parametrize("choice", [*ROUTED, NATIVE, COMPRESSED, "gated-attention-unit(chunk=5)"])
def test_small_pieces_change_nothing(layer, monkeypatch, choice):
    """The general checks' texts fit in one piece."""
    mixer, x = layer(choice)[0].train(), texts(150)
    real = (torch.arange(150) >= torch.tensor([[0], [21]])) & (
        torch.arange(150) < torch.tensor([[117], [150]])
    )

    def outcome():
        context, state = Context(), mixer.new_state(Stores())
        pos = Span.over(real).pos
        calls = [
            mixer(x[:, part], Span(pos[:, part], part.start, True, context=context), state)
            for part in (slice(0, 30), slice(30, 150))
        ]
        output = torch.cat(calls, 1)[real]
        loss = output.square().mean() + sum(context.losses)
        return output, loss, torch.autograd.grad(loss, list(mixer.parameters()))

    wanted = outcome()
    monkeypatch.setattr(selection, "WORKING_NUMBERS", 1)
    monkeypatch.setattr(ranking, "SCORES_AT_ONCE", 1)
    monkeypatch.setattr(gated_attention_unit, "PIECE", 12)
    assert_close(outcome(), wanted, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("part", ["alibi", "t5-bias", "sink-logits", "soft-cap(cap=1.0)", "relative"])
@pytest.mark.parametrize(
    ("choice", "form"),
    [(ROUTED[0], "causal"), (ROUTED[3], "bidirectional"), ("big-bird(block=4)", "bidirectional")],
)
def test_parts_act_on_chosen_keys_as_on_the_masked_matrix(layer, choice, form, part):
    mixer, x, recorder = layer(f"{choice}+{part}", form)[0], texts(41), Context()
    recorder.maps = {}  # with which a pattern masks the full matrix
    with torch.no_grad():
        assert_close(whole(mixer, x), whole(mixer, x, recorder), atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize(("choice", "most"), [(ROUTED[2], 12), (ROUTED[4], 8), (ROUTED[5], 6)])
def test_a_map_shows_the_chosen_keys(layer, choice, most):
    mixer, recorder = layer(choice)[0], Context()
    recorder.maps = {}
    whole(mixer, texts(40), recorder)
    weights = recorder.maps["causal", 0]
    assert_close(weights.sum(3), torch.ones(2, 4, 40))
    assert weights.count_nonzero(3).max() == most and not weights.triu(1).any()


def test_the_index_loss_is_the_divergence_over_the_chosen_tokens(layer):
    mixer, x, context = layer(ROUTED[5], positions="nope")[0].train(), texts(20, 1), Context()
    context.maps = {}
    whole(mixer, x, context)
    target = context.maps["causal", 0][0].mean(0)
    query, key = mixer.indexer.query(x[0]).view(20, 2, 8), mixer.index_norm(mixer.index_key(x[0]))
    scores = (mixer.indexer.gates(x[0])[..., None] * (query @ key.T).relu()).sum(1) / math.sqrt(2 * 8)
    rows = [
        F.kl_div(s[p > 0].log_softmax(0), p[p > 0], reduction="sum")
        for s, p in zip(scores, target, strict=True)
    ]
    assert_close(context.losses, [torch.stack(rows).mean()])


@pytest.mark.parametrize("choice", [ROUTED[2], ROUTED[5], COMPRESSED])
def test_an_indexer_learns_from_its_loss_and_nothing_else_does(layer, choice):
    mixer, x, context = layer(choice)[0].train(), texts(40).requires_grad_(), Context()
    named = dict(mixer.named_parameters()) | {"x": x}
    index = {name for name in named if name.startswith("index")}
    output = whole(mixer, x, context)
    for loss, moved in (context.losses[0], index), (output.square().sum(), named.keys() - index):
        slopes = torch.autograd.grad(loss, list(named.values()), allow_unused=True, retain_graph=True)
        assert {name for name, slope in zip(named, slopes, strict=True) if slope is not None} == moved
    optimizer = torch.optim.Adam([named[name] for name in sorted(index)], 0.02)
    for _ in range(30):
        whole(mixer, x, context)
        optimizer.zero_grad()
        context.losses[-1].backward()
        optimizer.step()
    assert context.losses[-1] < 0.7 * context.losses[0]


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize(("choice", "form"), [entry[:2] for entry in PAIR_COSTS])
def test_cuda_agrees_with_the_cpu(layer, choice, form):
    mixer, x = layer(choice, form)[0], texts(150)
    wanted = whole(mixer, x)
    got = whole(mixer.cuda(), x.cuda())
    got.sum().backward()
    close = torch.isclose(got.cpu(), wanted, atol=1e-3, rtol=1e-3).all(2)
    assert close.float().mean() > 0.95  # a near tie may be settled the other way


@pytest.mark.hub
@pytest.mark.parametrize(
    "choice",
    [
        "sparse-transformer-fixed(stride=6, summary=2)",
        "longformer(radius=300)",
        "compressed-sparse-window(window=5)+rotary",
    ],
)
def test_sizes_that_no_card_has(choice):
    check(choice).require()


@pytest.mark.parametrize(
    ("choice", "settings", "message"),
    [
        ("quest(page=0)", {}, "page must be at least 1"),
        ("sparse-transformer-fixed(stride=4, summary=5)", {}, "Lower summary"),
        ("native-sparse(stride=5)", {}, "must divide"),
        ("native-sparse(top_k=2)", {}, "top_k must be at least 3"),
        ("reformer(buckets=3)", {}, "even number"),
        ("reformer", {"kv_heads": 2}, "Unset kv_heads"),
        ("heavily-compressed(groups=3)", {}, "must divide heads"),
        ("compressed-sparse", {"d_k": 8, "d_v": 4}, "d_k and d_v equal"),
        ("compressed-sparse", {"positions": "alibi"}, r"compressed-sparse\+rotary"),
        ("deepseek-sparse(index_width=2)", {}, "index_width must be at least 4"),
    ],
)
def test_what_cannot_work_is_refused(layer, choice, settings, message):
    with pytest.raises(HeadwiseError, match=message):
        layer(choice, **settings)


def test_linformer_refuses_a_text_longer_than_its_matrices(layer):
    _, run = layer("linformer(rank=4)", "bidirectional", max_positions=16)
    with pytest.raises(HeadwiseError, match="at most 16 tokens, not 17"):
        run(texts(17))
