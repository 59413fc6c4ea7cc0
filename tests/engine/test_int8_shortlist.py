"""The shortlist's kernels against the whole output layer, for each instruction set of this processor."""

import numpy as np
import pytest
import torch

from headwise.engine.int8.matrix import Matrix, new_quantized
from headwise.engine.int8.program import Program
from headwise.engine.int8.scores import Ranker, new_ranking
from headwise.engine.int8.shortlist import Estimator, Lists, Table, codes_by_token, shortlist_calls
from headwise.engine.vector.targets import host_targets

V, D, ROWS, K = 9001, 48, 7, 5
LISTS = [[0, 5, 77, 9000, 4000, 12, 13], list(range(100, 300)), [8, 9]]
SENTENCES = [0, 0, 1, 2, 1, 1, 0]
BANNED = [5, 150]


@pytest.fixture(params=host_targets(), ids=lambda target: target.name)
def target(request, eager_threads):
    torch.manual_seed(0)
    return request.param


def ranked(target, states, weight, bias, estimator=None, threads=1):
    """Each row's best log-probabilities and tokens from its shortlist, and the whole layer's logits."""
    table, hidden, states = Matrix(weight, target), new_quantized(ROWS, D), states.numpy()
    Program(target, [table.quantize(states, hidden)]).run(ROWS, 1)
    ranker, out, ids = Ranker(hidden, table, bias), new_ranking(ROWS, K), np.zeros((3, V), np.int32)
    ranker.ban(np.array(BANNED))
    for row, listed in zip(ids, LISTS, strict=True):
        row[: len(listed)] = listed
    lists = Lists(ids, np.int32(list(map(len, LISTS))), np.arange(ROWS, dtype=np.int32), np.int32(SENTENCES))
    layer = Table(codes_by_token(table), table.packed.scales, ranker.bias, ranker.banned)
    program = Program(target, shortlist_calls(states, hidden, estimator, layer, lists, out))
    program.run(ROWS, threads)
    return torch.tensor(out.values), torch.tensor(out.ids), torch.tensor(ranker.logits(ROWS, 1))


def test_with_no_screen_the_softmax_is_over_each_sentences_list(target):
    values, ids, logits = ranked(target, torch.randn(ROWS, D), torch.randn(V, D) / 4, torch.randn(V))
    outside = torch.ones(ROWS, V, dtype=torch.bool)
    for row, sentence in enumerate(SENTENCES):
        outside[row, LISTS[sentence]] = False
    wanted = logits.masked_fill(outside, -torch.inf).log_softmax(1)
    wanted = wanted.index_fill(1, torch.tensor(BANNED), -torch.inf).topk(K)
    torch.testing.assert_close(values, wanted.values, atol=1e-4, rtol=0)
    assert torch.equal(ids[values.isfinite()], wanted.indices[values.isfinite()])


@pytest.fixture
def narrow(target):
    """States, and a layer of rank 16 whose tokens outside any shortlist hold much of the probability."""
    projection, table, bias = torch.randn(16, D) / D**0.5, torch.randn(V, 16) / 3, torch.randn(V) / 4
    estimator = Estimator(target, projection, torch.zeros(16), table, bias, 512)
    return torch.randn(ROWS, D), table @ projection, bias, estimator


def test_a_true_screen_finds_the_best_tokens_and_the_whole_softmax(target, narrow):
    values, ids, logits = ranked(target, *narrow)
    wanted = logits.log_softmax(1).index_fill(1, torch.tensor(BANNED), -torch.inf).topk(K)
    assert logits.softmax(1).topk(600).values.sum(1).max() < 0.8
    assert torch.equal(ids, wanted.indices)
    torch.testing.assert_close(values, wanted.values, atol=0.1, rtol=0)
    assert torch.equal(ranked(target, *narrow, threads=2)[0], values)


def test_a_listed_token_is_scored_though_the_screen_rejects_it(target, narrow):
    states, weight, bias, _ = narrow
    rejecting = torch.zeros(V).index_fill(0, torch.tensor([77]), -1e4)
    estimator = Estimator(target, torch.randn(16, D), torch.zeros(16), torch.randn(V, 16), rejecting, 512)
    bias[77] = 50
    _, ids, _ = ranked(target, states, weight, bias, estimator)
    assert (ids[:, 0] == 77).tolist() == [sentence == 0 for sentence in SENTENCES]
