"""Mask-predict's search, against the paper's algorithm written out for one sentence."""

from random import Random

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from headwise.decoding.beam import SearchConfig, Tokens
from headwise.decoding.mask_predict import nearest_lengths
from headwise.decoding.runner import Runner
from headwise.decoding.stepper import PADDING, pad
from headwise.engine.hardware import Runtime
from headwise.engine.span import Span

START, END, MASK, BANNED = 0, 2, 4, [0, 1, 3, 4]
TOKENS = Tokens([START], END, 400, BANNED, MASK)


@pytest.fixture(scope="module")
def runners(random_model):
    stored = random_model(decoding="mask-predict", norm_placement="pre")
    return {
        precision: Runner(stored.config, stored.weights, Runtime(torch.device("cpu"), precision, 1))
        for precision in ("fp32", "int8")
    }


def random_sources(seed, count, longest=12):
    random = Random(seed)
    return [random.choices(range(5, 400), k=random.randint(1, longest)) for _ in range(count)]


@torch.no_grad()
def by_the_paper(model, source, length, passes):
    source, words, gains, hidden = torch.tensor([source]), [MASK] * length, [0.0] * length, range(length)
    for done in range(1, passes + 1):
        draft = [START, *(MASK if place in hidden else word for place, word in enumerate(words)), END]
        log_probs = model(torch.tensor([draft]), source=source).logits[0, 1:].log_softmax(-1)
        log_probs[:, [*BANNED, END]] = -torch.inf
        for place in hidden:
            gains[place], words[place] = (each.item() for each in log_probs[place].max(0))
        hidden = sorted(range(length), key=gains.__getitem__)[: length * (passes - done) // passes]
    return words, sum(gains) / length


@pytest.mark.parametrize("passes", [1, 3, 10])
def test_the_search_is_the_papers(runners, passes):
    runner, sources = runners["fp32"], random_sources(passes, 4)
    found = runner.search(sources, TOKENS, SearchConfig(beam=3, passes=passes), n_best=3)
    for source, hypotheses in zip(sources, found, strict=True):
        with torch.no_grad():
            ids = torch.tensor([source])
            vectors = runner.model.encode(ids, Span.over(ids >= 0)).vectors
            expected = float(runner.model.length_head(vectors.mean(1), torch.tensor([len(source)])))
        lengths = sorted(range(1, 60), key=lambda length: abs(length - expected))[:3]
        wanted = [by_the_paper(runner.model, source, length, passes) for length in lengths]
        wanted.sort(key=lambda each: -each[1])
        assert [each.tokens for each in hypotheses] == [words for words, _ in wanted]
        assert [each.score for each in hypotheses] == pytest.approx([mean for _, mean in wanted], abs=1e-4)


def test_int8_is_replayed_and_agrees_with_fp32(runners):
    assert runners["int8"].backend.name == "int8"
    sources = random_sources(0, 40, longest=30)  # more than one pass of each stack
    drafts = pad([*random_sources(1, 79, longest=30), list(range(5, 305))])
    results = []
    for runner in runners.values():
        with runner.start(sources, *drafts.shape) as filler:
            filler.restart(2)
            logits = filler.advance(drafts, every=True)[torch.from_numpy(drafts != PADDING)]
            results.append((logits, filler.expected_lengths))
    (exact, lengths), (rounded, rounded_lengths) = results
    assert ((rounded - exact).norm(dim=1) / exact.norm(dim=1)).max() < 0.1
    assert_close(rounded_lengths, lengths, rtol=0.01, atol=0, check_dtype=False)


def test_a_sentence_in_int8_does_not_depend_on_its_batch(runners):
    runner, sources, config = runners["int8"], random_sources(2, 30, longest=25), SearchConfig(passes=4)
    together = runner.search(sources, TOKENS, config, n_best=2)
    assert together == [runner.search([source], TOKENS, config, n_best=2)[0] for source in sources]


def test_a_translation_that_wants_more_room_is_cut_off(runners):
    tight = SearchConfig(max_length_ratio=0, max_length_extra=3)
    (found,) = runners["fp32"].search([list(range(5, 25))], TOKENS, tight, n_best=4)
    assert sorted(len(each.tokens) for each in found) == [1, 2, 3] and not any(each.ended for each in found)


def test_lengths_are_the_nearest_that_are_allowed():
    found = nearest_lengths(np.array([7.4, -3.0, 50.0, 5.0]), 4, 1, np.array([20, 20, 20, 2]))
    assert found.tolist() == [[6, 7, 8, 9], [1, 2, 3, 4], [17, 18, 19, 20], [1, 2, 2, 2]]
