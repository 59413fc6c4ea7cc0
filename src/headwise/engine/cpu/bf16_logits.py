"""The output layer and its loss with bf16 products. Logits are bf16 too, as autocast would leave them.

They are held as [vocabulary, tokens] in paired form. So each token has a lane, and softmax never has to
combine the lanes of a vector.
"""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from headwise.engine.cpu.bf16_matmul import multiply
from headwise.engine.cpu.bf16_operands import BLOCK, SIDE, WORDS, both_forms, store_rows, unpaired
from headwise.engine.cpu.bf16_tile import ROWS, STRIPS, Ahead, tile
from headwise.engine.cpu.kernels import Job, Kernel, new_words
from headwise.engine.cpu.vectors import LINE, LOG2_E, blocks, exp2
from headwise.engine.vector.language import (
    INT32,
    Pointer,
    Value,
    Variable,
    choose,
    constant,
    loop,
    maximum,
    when,
)

SLICE_BANDS = 16  # the bands of tokens whose logits are held at one time


def losses_and_gradients(hidden: Tensor, table: Tensor, gold: Tensor, smoothing: float) -> tuple[Tensor, ...]:
    """Each row's smoothed and plain loss, and the smoothed sum's gradients for `hidden` and `table`."""
    tokens, vocabulary = len(gold), len(table)
    other_target = smoothing / (vocabulary - 1)  # the target probability of each token but the gold one
    hidden_grad, table_grad = hidden.new_empty(hidden.shape), table.new_empty(table.shape)
    paired_hidden, transposed_hidden = both_forms(hidden)
    paired_table, transposed_table = both_forms(table)
    bands, (pieces, depth, _) = len(transposed_hidden), transposed_table.shape
    gold = torch.nn.functional.pad(gold.int(), (0, bands * SIDE - tokens)).view(bands, SIDE)
    summaries = hidden.new_empty(bands, 4, SIDE)
    height = blocks(bands, max(1, round(bands / SLICE_BANDS)))
    paired, in_rows = new_words(height, pieces, BLOCK), new_words(pieces, height, BLOCK)
    for top in range(0, bands, height):
        count = min(height, bands - top)
        _score(transposed_table, transposed_hidden[top], paired, pieces, count, depth)
        targets = gold[top], 1.0 - smoothing, other_target
        _to_gradients(paired, in_rows, height, count, vocabulary, *targets, summaries[top])
        multiply(paired[:count], paired_table, hidden_grad[top * SIDE : (top + count) * SIDE])
        multiply(in_rows[:, :count], paired_hidden[:, top:], table_grad, in_rows=True, accumulate=top > 0)
    largest, total, gold_logit, logit_sum = summaries.transpose(0, 1).flatten(1)[:, :tokens]
    plain = largest + total.log() - gold_logit
    smoothed = plain + other_target * (vocabulary * gold_logit - logit_sum)
    return torch.stack([smoothed, plain], 1), hidden_grad, table_grad


@Kernel
def _score(
    job: Job, table: Pointer, hidden: Pointer, logits: Pointer, pieces: Value, bands: Value, depth: Value
) -> None:
    """One task scores a block of the vocabulary for all of the slice's tokens."""
    for piece in job.tasks(pieces):
        left = table + piece * depth * BLOCK
        for band in loop(0, bands):
            out = logits + (band * pieces + piece) * BLOCK
            for strip in loop(0, STRIPS):
                for line in range(0, ROWS * WORDS, LINE):
                    out.prefetch(BLOCK + strip * ROWS * WORDS + line, level=2)
                ahead = Ahead(left + depth * BLOCK, band * STRIPS + strip)
                sums = tile(left, hidden + band * depth * BLOCK, depth, strip, False, ahead)
                store_rows(sums, strip * ROWS, None, out)


@Kernel
def _to_gradients(
    job: Job,
    paired: Pointer,
    in_rows: Pointer,
    height: Value,
    bands: Value,
    vocabulary: Value,
    gold: Pointer,
    gold_target: Value,
    other_target: Value,
    summaries: Pointer,
) -> None:
    """Replace the logits by their gradient, and write that in rows too.

    Each token's summary is its largest logit, its sum of exp(logit - largest), its gold logit and their sum.
    """
    pieces = blocks(vocabulary, SIDE)
    for band in job.tasks(bands):
        logits, golden = paired + band * pieces * BLOCK, gold.load(band * SIDE, SIDE)
        largest, total, gold_logit, logit_sum = (
            Variable(constant(start, SIDE)) for start in (-math.inf, 0.0, 0.0, 0.0)
        )
        for token, row in _each_token(logits, vocabulary):
            largest.value, logit_sum.value = maximum(row, largest.value), logit_sum.value + row
            gold_logit.value = choose(golden.equals(token.to(INT32)), row, gold_logit.value)
        for token in loop(0, vocabulary, 2):
            even, odd = (
                exp2((row - largest.value) * LOG2_E) for row in unpaired(logits.load(token * WORDS, SIDE))
            )
            odd = choose(token + 1 < vocabulary, odd, 0.0)
            total.value += even + odd
            store_rows([even, odd], token, None, logits)
        for index, summary in enumerate((largest, total, gold_logit, logit_sum)):
            summaries[(4 * band + index) * SIDE] = summary.value
        inverse = 1 / total.value
        # Padding gets a gradient too, but the products leave it out or meet it with zeros.
        for piece in loop(0, pieces):
            block, copy = logits + piece * BLOCK, in_rows + (piece * height + band) * BLOCK
            for top in loop(0, SIDE, 2):
                pair = []
                for offset, power in enumerate(unpaired(block.load(top * WORDS, SIDE))):
                    copy.prefetch(2 * height * BLOCK + (top + offset) * WORDS, level=2)
                    is_gold = golden.equals((piece * SIDE + top + offset).to(INT32))
                    pair.append(power * inverse - choose(is_gold, gold_target.broadcast(SIDE), other_target))
                store_rows(pair, top, copy, block)


def _each_token(logits: Pointer, vocabulary: Value) -> Iterator[tuple[Value, Value]]:
    """A loop over the vocabulary, which gives each id and a band's logits for it."""
    for token in loop(0, vocabulary - 1, 2):
        even, odd = unpaired(logits.load(token * WORDS, SIDE))
        yield token, even
        yield token + 1, odd
    with when(vocabulary % 2 > 0):
        yield vocabulary - 1, unpaired(logits.load((vocabulary - 1) * WORDS, SIDE))[0]
