import errno

import numpy as np
import pytest

from headwise.data.tokens import TokenPairs
from headwise.errors import HeadwiseError

PAIRS = [("Two dogs play", "Zwei"), ("snow " * 20_000, "Schnee"), ("dogs", "Hunde spielen im Schnee")]


def test_rows_end_in_eos_and_are_padded(vocabulary, tmp_path):
    written = TokenPairs.write(PAIRS, vocabulary, tmp_path / "tokens", max_tokens=5)
    tokens = TokenPairs.open(tmp_path / "tokens")
    assert (len(tokens), written.overlong) == (2, 1)
    assert (tokens.source_lengths.tolist(), tokens.target_lengths.tolist()) == ([4, 2], [2, 5])
    source, target = tokens.take(np.array([1, 0]))
    dogs, three, four, zwei = vocabulary.encode([PAIRS[2][0], PAIRS[0][0], PAIRS[2][1], PAIRS[0][1]])
    assert source.tolist() == [[*dogs, 2, 1, 1], [*three, 2]]
    assert target.tolist() == [[*four, 2], [*zwei, 2, 1, 1, 1]]
    assert source.dtype == target.dtype == np.int64


def test_the_limit_counts_eos(vocabulary, tmp_path):
    assert TokenPairs.write(PAIRS, vocabulary, tmp_path / "four", max_tokens=4).overlong == 2
    with pytest.raises(HeadwiseError, match="None of the 3 pairs fits in 3 tokens"):
        TokenPairs.write(PAIRS, vocabulary, tmp_path / "three", max_tokens=3)


def test_rows_stay_aligned_across_chunks(vocabulary, tmp_path):
    pairs = [(str(number), f"im {number}") for number in range(9000)]
    tokens = TokenPairs.write(iter(pairs), vocabulary, tmp_path / "tokens", 20)
    rows = np.array([8999, 0, 4095, 4096, 8192])
    sources, targets = (vocabulary.decode(side.tolist()) for side in tokens.take(rows))
    assert list(zip(sources, targets, strict=True)) == [pairs[row] for row in rows]


def test_a_failed_write_leaves_nothing(vocabulary, tmp_path):
    def pairs():
        yield PAIRS[0]
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(HeadwiseError, match="No space left"):
        TokenPairs.write(pairs(), vocabulary, tmp_path / "tokens", 20)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("name", ["index.json", "source.ids", "target.offsets"])
@pytest.mark.parametrize("damage", [lambda b: b[:-2], lambda b: b[::-1], lambda b: b"{}", None])
def test_damage_is_named(vocabulary, tmp_path, name, damage):
    TokenPairs.write(PAIRS, vocabulary, tmp_path / "tokens", 20)
    path = tmp_path / "tokens" / name
    if damage:
        path.write_bytes(damage(path.read_bytes()))
    else:
        path.unlink()
    with pytest.raises(HeadwiseError, match=name):
        TokenPairs.open(tmp_path / "tokens")
