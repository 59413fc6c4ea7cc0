"""Block diffusion: its bound against every order of writing, its cache against a mask, and its use."""

import math
from collections import Counter
from itertools import permutations, product

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import headwise
from headwise import HeadwiseError, ModelConfig
from headwise.attention import Span
from headwise.decoding.runner import Runner
from headwise.decoding.sampling import Rules, SamplingConfig
from headwise.decoding.unmasking import Unmasking
from headwise.engine.hardware import Runtime
from headwise.model.transformer import Transformer
from headwise.tasks.lm.diffusion import diffusion_loss, estimate_bound

BLOCK, MASK = 3, 2
VERSE = "the quick brown fox jumps over the lazy dog\n"


def runner_for(precision="fp32", **changes):
    shape = {"vocab_size": 3, "encoder_layers": 0, "decoder_layers": 2, "d_model": 32, "d_ff": 32, "heads": 2}
    shape |= {"decoding": "diffusion", "block_tokens": BLOCK, "max_positions": 12, "positions": "rotary"}
    config = ModelConfig(**shape | changes, dropout=0.0, tie_embeddings=False)
    torch.manual_seed(0)
    return Runner(config, Transformer(config).state_dict(), Runtime(torch.device("cpu"), precision, 1))


@torch.no_grad()
def last_block(model, ids):
    """Its log-probabilities from one pass over the whole text, under a mask that is causal by blocks."""
    blocks = torch.arange(len(ids)) // BLOCK

    def masked(query, key, value, *_):
        scores = torch.einsum("bthd,bshd->bhts", query, key) / query.shape[-1] ** 0.5
        weights = scores.masked_fill(blocks > blocks[:, None], -torch.inf).softmax(-1)
        return torch.einsum("bhts,bshd->bthd", weights, value)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            headwise.engine, "attend", lambda query, span, store, *_, **__: masked(query, *store.read()[1])
        )
        hidden = model.decoder(model.embed(torch.tensor([ids]), "target"), Span(torch.arange(len(ids))[None]))
    return model.logits(hidden)[0, -BLOCK:].log_softmax(-1)


def loss_in_order(model, before, block, order):
    draft, nats = [MASK] * BLOCK, 0.0
    for place in order:
        nats -= last_block(model, before + draft)[place, block[place]].item()
        draft[place] = block[place]
    return nats


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("int8", 0.1)])
def test_the_cache_gives_attention_that_is_causal_by_blocks(precision, tolerance):
    runner, ids = runner_for(precision, vocab_size=32), [5, 9, 1, 7, 7, 30, 2, 11, 2]
    assert runner.backend.name == ("int8" if precision == "int8" else "plain")
    with runner.start(None, 1, 9) as stepper:
        for start in 0, 3, 6:
            stepper.advance(np.array([[2, 2, 2]]))
            stepper.rewind(BLOCK)
            logits = stepper.advance(np.array([ids[start : start + BLOCK]]), every=True)
    wanted = last_block(runner_for(vocab_size=32).model, ids)
    assert_close(logits[0].log_softmax(-1), wanted, atol=tolerance, rtol=0)


def test_training_and_scoring_estimate_the_mean_loss_over_every_order():
    runner, text, orders = runner_for(), [0, 1, 1, 1, 0, 0], list(permutations(range(BLOCK)))
    first, second = (
        sum(loss_in_order(runner.model, text[:start], text[start:], order) for order in orders) / len(orders)
        for start in (0, BLOCK)
    )
    masks = torch.Generator().manual_seed(0)
    with torch.no_grad():
        trained = diffusion_loss(runner.model, np.tile(text, (20_000, 1)), MASK, 0.0, masks)[1] / 20_000
    assert trained.item() == pytest.approx(first + second, rel=0.01)
    scored = np.mean([estimate_bound(runner, np.array(text), BLOCK, MASK, masks) for _ in range(300)])
    assert scored == pytest.approx(second, rel=0.05)


def test_with_a_pass_for_each_token_samples_have_the_models_own_distribution():
    runner, prompt, count = runner_for(), [0, 1, 1], 600
    config, drawn = SamplingConfig(seed=0, max_tokens=BLOCK), [[] for _ in range(count)]
    for row, token, _ in Unmasking(runner, [prompt] * count, config, Rules(banned=[MASK]), mask=MASK):
        drawn[row].append(token)
    seen = Counter(map(tuple, drawn))
    for block in product([0, 1], repeat=BLOCK):
        draft, chance = [MASK] * BLOCK, 1.0
        while MASK in draft:
            chances = last_block(runner.model, prompt + draft)[:, :MASK].softmax(-1)
            place = max((at for at in range(BLOCK) if draft[at] == MASK), key=lambda at: chances[at].max())
            chance, draft[place] = chance * chances[place, block[place]].item(), block[place]
        assert abs(seen[block] / count - chance) < 4 * math.sqrt(chance / count) + 1e-3


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    place = tmp_path_factory.mktemp("diffusion")
    (place / "verse.txt").write_text(VERSE * 300)
    settings = {"decoding": "diffusion", "block_tokens": 8, "max_length": 24, "vocabulary": "byte"}
    settings |= {"d_model": 64, "d_ff": 64, "heads": 2, "decoder_layers": 2, "batch_tokens": 384}
    options = {"task": "lm", "steps": 200, "settings": settings | {"valid_tokens": 96, "dropout": 0.0}}
    headwise.train(place / "verse.txt", place / "model", device="cpu", quiet=True, **options)
    return place / "model"


def test_it_writes_past_its_context_and_is_given_a_bound(folder):
    model = headwise.load(folder)
    completion = model.generate(VERSE[:19], max_tokens=100, temperature=0)
    assert completion.text == (VERSE * 3)[19:119] and completion.cut_off
    scores = model.score(VERSE * 5)
    assert scores.is_bound and scores.tokens == 5 * len(VERSE) and scores.bits_per_byte < 1.5
    assert "at most" in (folder / "README.md").read_text()


def test_evaluate_says_that_its_figures_are_bounds(cli, folder, tmp_path):
    (text := tmp_path / "verse.txt").write_text(VERSE)
    assert cli("evaluate", folder, text)[1].count("at most") == 3


def test_the_command_shows_the_text_filling_in(cli, folder):
    _, out, error = cli(
        "generate", folder, VERSE[:16], "--max-tokens", 8, "--passes", 4, "--temperature", 0, "--show-passes"
    )
    passes = error.splitlines()[:4]
    assert [each.count("░") for each in passes] == [6, 4, 2, 0]
    assert passes[-1] == out.rstrip("\n") == VERSE[16:24]


def test_what_it_cannot_do_is_refused(folder, corpus, tmp_path):
    model = headwise.load(folder)
    with pytest.raises(HeadwiseError, match="cannot give exact probabilities"):
        model.log_probs([("the", " quick")])
    with pytest.raises(HeadwiseError, match="cannot check guesses"):
        model.generate("the", prompt_lookup=True)
    for settings, complaint in [
        ({"decoder_mixer": "linear"}, "needs multi-head"),
        ({"max_length": 40}, "whole blocks"),
    ]:
        with pytest.raises(HeadwiseError, match=complaint):
            headwise.train(
                corpus[0], tmp_path / "out", task="lm", settings=settings | {"decoding": "diffusion"}
            )
