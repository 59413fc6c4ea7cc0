"""The int8 engine's attention against the formula in fp64, on every instruction set that can run here."""

from typing import NamedTuple

import numpy as np
import pytest
import torch

from headwise import engine
from headwise.engine.int8 import program
from headwise.engine.int8.chains import BLOCK, STRANDS, STRIPE, Chains
from headwise.engine.int8.recording import Cache, Indices, Recording, resolve
from headwise.engine.vector.targets import ARM, AVX2, host_targets

TARGETS = host_targets()
if AVX2 in TARGETS:  # Arm's attention needs no instruction of its own, so LLVM can build it for x86
    TARGETS.append(ARM._replace(architecture=AVX2.architecture, features=AVX2.features))


@pytest.fixture(params=TARGETS, ids=lambda target: target.name)
def target(request, eager_threads):
    torch.manual_seed(0)
    return request.param


class Text(NamedTuple):
    query: torch.Tensor  # [tokens, heads, width]
    key: torch.Tensor
    value: torch.Tensor
    causal: bool = True
    window: int | None = None
    slopes: torch.Tensor | None = None


def random_text(count, d_k=64, d_v=64, kv_heads=2, size=1, biased=False, **options):
    key, value = (torch.randn(count, kv_heads, width) for width in (d_k, d_v))
    slopes = torch.randn(4) / 100 if biased else None
    return Text(size * torch.randn(count, 4, d_k), key, value, slopes=slopes, **options)


def formula(text, places):
    group = text.query.shape[1] // text.key.shape[1]
    key, value = (part.double().repeat_interleave(group, 1) for part in (text.key, text.value))
    scores = torch.einsum("qhd,khd->hqk", text.query[places].double(), key) / key.shape[-1] ** 0.5
    offsets = torch.arange(len(key)) - torch.as_tensor(places)[:, None]
    if text.slopes is not None:
        scores += text.slopes[:, None, None] * offsets
    if text.causal:
        scores.masked_fill_((offsets > 0) | (offsets <= -(text.window or len(key))), -torch.inf)
    return torch.einsum("hqk,khd->qhd", scores.softmax(-1), value).flatten(1)


def recorded(target, text):
    """A function that attends from the tokens at some places. A causal text's slots are shuffled."""
    count, in_order = len(text.key), np.arange(len(text.key), dtype=np.int32)
    slots = np.random.default_rng(0).permutation(in_order) if text.causal else in_order
    parents, last, sizes, pos = np.zeros((4, count), np.int32)
    parents[slots[1:]] = slots[:-1]
    recording, chains = Recording(target, count, count), Chains(last, sizes, parents if text.causal else None)
    cache, span = Cache(slots, chains, count, text.causal), Indices(recording, pos).span()
    query, key, value = inputs = [recording.new(*part.shape[1:]) for part in text[:3]]
    for vectors, part in zip(inputs, text, strict=False):
        vectors.buffer.array = vectors.buffer.allocate(count)
        vectors.buffer.array[:], resolve(vectors)[:] = np.nan, part.flatten(1)
    cache.extend(span, key, value)
    bias = None if text.slopes is None else lambda offsets: offsets[..., None] * text.slopes
    out = engine.attend(query, span, cache, text.causal, window=text.window, bias=bias)
    write, read = recording.finish(1)
    write.run(count, 2)

    def attend(places, threads=1):
        rows, ends = len(places), places if text.causal else np.full(len(places), count - 1)
        resolve(query)[:rows], pos[:rows] = text.query[places].flatten(1), places
        last[:rows], sizes[:rows] = slots[ends], ends + 1
        read.run(rows, threads)
        return torch.from_numpy(resolve(out)[:rows].copy())

    return attend


def error(found, wanted):
    return float((found - wanted).norm() / wanted.norm())


SHAPES = {
    "causal": {},
    "sharp, in a window": {"window": 70, "biased": True, "size": 30},
    "odd widths, both ways": {"d_k": 12, "d_v": 7, "kv_heads": 1, "causal": False, "biased": True},
}


@pytest.mark.parametrize("shape", SHAPES)
def test_it_is_about_as_close_to_the_formula_as_a_cache_in_fp16(target, shape):
    text, places = random_text(STRIPE + 90, **SHAPES[shape]), np.arange(STRIPE + 90)
    found, wanted = recorded(target, text)(places, threads=2), formula(text, places)
    in_fp16 = formula(text._replace(key=text.key.half(), value=text.value.half()), places)
    assert error(found, wanted) < 2 * error(in_fp16, wanted)
    assert max(map(error, found, wanted)) < 0.003


@pytest.mark.parametrize("shape", [*SHAPES.values(), {"window": STRANDS * STRIPE - 9}], ids=[*SHAPES, "wide"])
def test_a_row_of_a_long_text_gets_the_same_bits_in_any_company(target, shape):
    count, random = (STRANDS + 1) * STRIPE + 70, np.random.default_rng(0)
    text = random_text(count, **shape)
    attend = recorded(target, text)
    borders = 30, STRIPE, STRIPE + 70, STRANDS * STRIPE, count - 70
    places = np.concatenate([np.arange(border - 30, border + 70) for border in borders])
    together = attend(places)
    assert error(together[::9], formula(text, places[::9])) < 0.001
    assert torch.equal(attend(places, threads=3), together)
    for size, threads in (1, 1), (1, 2), (1, 5), (2, 2), (7, 3):
        for start in random.integers(len(places) - size, size=8):
            for rows in (
                np.arange(start, start + size),
                np.full(size, start),
                random.choice(len(places), size),
            ):
                assert torch.equal(attend(places[rows], threads), together[rows])


@pytest.mark.parametrize("sign", [1, -1])
def test_the_largest_sums_do_not_overflow(target, sign):
    # Every query is parallel to every key, and every weight and value rounds to its largest integer.
    ones = torch.ones(2 * BLOCK, 4, 64)
    text = Text(sign * 1e-9 * ones, ones[:, :2], sign * 0.99999 * ones[:, :2])
    assert error(recorded(target, text)(np.arange(len(ones))), sign * ones.flatten(1)) < 2e-4
    turns = torch.tensor([1.0, -1.0]).repeat(BLOCK)[:, None, None] * ones[:, :2]
    text, places = Text(sign * ones / 8, turns, turns), np.arange(len(ones))
    assert error(recorded(target, text)(places), formula(text, places)) < 5e-4


@pytest.mark.parametrize("factor", [0, 1e-5, 1e6])
def test_one_token_with_extreme_values_costs_the_others_nothing(target, factor):
    text, places = random_text(100), np.arange(1, 100)
    text.query[..., 0], text.key[..., 0] = 8, 0
    # A sink that takes nearly all the weight and gives nothing, or a huge value that hardly counts.
    text.key[0, :, 0], text.value[0] = (12 if factor < 1 else -14), factor * text.value[0]
    assert max(map(error, recorded(target, text)(places), formula(text, places))) < 0.003


@pytest.mark.skipif(not TARGETS or not program._gomp_parallel(), reason="needs kernels and threads")
@pytest.mark.parametrize(("place", "shares"), [(20, 1), (2999, 2)])
def test_a_lone_row_is_shared_among_threads_only_after_a_long_past(place, shares, monkeypatch):
    programs, run = [], program.Program.run
    monkeypatch.setattr(program.Program, "run", lambda *given: programs.append(given[0]) or run(*given))
    attend = recorded(TARGETS[0], random_text(3000))
    for _ in range(2):
        attend(np.array([place]), threads=2)
    assert programs[-1]._words[program._SHARES] == shares
