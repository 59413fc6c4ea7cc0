"""One step of beam search, from the rows' best tokens to the next pass's inputs. `decoding.beam` defines it.

A hypothesis is stored as its last slot in the cache. The slots' parents give its tokens in reverse.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from headwise.engine.int8.chains import Chains
from headwise.engine.int8.scores import Ranking, clear, insert
from headwise.engine.vector.compiler import Work
from headwise.engine.vector.language import Pointer, Value, Variable, integer, loop, repeat_while, when

# The counters that a step reads and leaves.
ROWS, USED_SLOTS, LENGTH, BEAM, EOS, PREFIX = range(6)
TOKEN_RANGE = 1 << 24  # a finished hypothesis is its last slot × this + the token that closed it


class Inputs(NamedTuple):
    """What a pass reads, for each row."""

    tokens: Any
    pos: Any
    own: Chains  # `last` is also where the row's own key goes
    source: Chains


class Slots(NamedTuple):
    token: Any
    log_prob: Any
    sentence: Any


class Sentences(NamedTuple):
    limit: Any
    source_last: Any
    source_size: Any
    finished: Ranking


def step(
    _: Work,
    counters: Pointer,
    best: Ranking,
    inputs: Inputs,
    slots: Slots,
    sentences: Sentences,
    penalties: Pointer,
    parents: Pointer,
    ranked: Ranking,
) -> None:
    """This runs on one thread. `parents` is scratch space, as is `ranked`, for 2 × beam candidates."""
    rows, length, beam, eos = (counters[name] for name in (ROWS, LENGTH, BEAM, EOS))
    for row in loop(0, rows):
        parents[row] = inputs.own.last[row]
    parents[rows] = parents[0]  # the inner loop's condition reads one past the last row
    old_row, new_row, first_list = Variable(integer(0)), Variable(integer(0)), integer(0)

    with repeat_while(lambda: old_row.value < rows):
        sentence = slots.sentence[parents[old_row.value]]
        clear(ranked, first_list)
        with repeat_while(
            lambda: (old_row.value < rows) & slots.sentence[parents[old_row.value]].equals(sentence)
        ):
            row, parent = old_row.value, parents[old_row.value]
            for place in loop(0, best.k):
                total = slots.log_prob[parent] + best.values[row][place]
                insert(ranked, first_list, total, parent * TOKEN_RANGE + best.ids[row][place])
            old_row.value += 1

        limit, finished = sentences.limit[sentence], sentences.finished
        for total, parent, token in _candidates(ranked, beam):
            with when(token.equals(eos) | (length >= limit)):
                insert(finished, sentence, total / penalties[length], parent * TOKEN_RANGE + token)
        score_to_beat, end = (
            finished.values[sentence][finished.k - 1] * penalties[limit],
            new_row.value + beam,
        )
        for total, parent, token in _candidates(ranked, ranked.k):
            with when(
                token.differs(eos) & (length < limit) & (total > score_to_beat) & (new_row.value < end)
            ):
                row, slot, pos = (
                    new_row.value,
                    counters[USED_SLOTS] + new_row.value,
                    counters[PREFIX] + length - 1,
                )
                slots.token[slot], slots.log_prob[slot], slots.sentence[slot] = token, total, sentence
                inputs.tokens[row], inputs.pos[row] = token, pos
                inputs.own.last[row], inputs.own.size[row], inputs.own.parents[slot] = slot, pos + 1, parent
                inputs.source.last[row] = sentences.source_last[sentence]
                inputs.source.size[row] = sentences.source_size[sentence]
                new_row.value += 1
    counters[ROWS], counters[LENGTH] = new_row.value, length + 1
    counters[USED_SLOTS] = counters[USED_SLOTS] + new_row.value


def _candidates(ranked: Ranking, count: Value) -> Iterator[tuple[Value, Value, Value]]:
    """A loop over the best, giving each one's log-probability, parent and token."""
    for rank in loop(0, count):
        yield ranked.values[0][rank], ranked.ids[0][rank] // TOKEN_RANGE, ranked.ids[0][rank] % TOKEN_RANGE
