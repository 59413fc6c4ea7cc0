"""Checks that two ways to the same result agree. Each takes a length, draws its texts, and raises a Fault."""

import reprlib
from collections.abc import Iterable
from copy import copy
from typing import NamedTuple

import torch
from torch import Tensor

from headwise.attention.parts import broken
from headwise.attention.stores import can_rewind, restore, rewind, save
from headwise.lab.conformance.specimen import Run, Specimen, Texts
from headwise.model.causality import WithoutDropout, choose_cuts, kept_random_state, scratch_copy

PADS = 7
LONGEST_MEMORY = 1100
BATCHED_LENGTH = 300  # a longer text is run one row at a time, to save memory
CHUNK_SIZES = 1, 1, 1, 2, 3, 5, 8, 13, 21, 70, 140


class Fault(Exception):
    """What went wrong; and its likely cause, if the check knows better than its usual one."""

    def __init__(self, case: str, cause: str | None = None) -> None:
        self.case, self.cause = case, cause


class TrainingPass(NamedTuple):
    output: Tensor  # [B, T, D], with zeros at padding
    losses: list[Tensor]


def in_training(specimen: Specimen, texts: Texts, memory: Texts | None, packed: bool = False) -> TrainingPass:
    """A pass as the trainer makes it. Any two of one length draw the same random numbers, so can be compared.

    Each length has its own numbers, since a mixer may take a path only now and then.
    """
    with kept_random_state(texts.vectors.device), torch.enable_grad(), WithoutDropout():
        torch.default_generator.manual_seed(texts.real.shape[1])
        run = Run(scratch_copy(specimen).train(), memory, packed)
        output = run.feed(Texts(texts.vectors.detach().requires_grad_(), texts.real)).detach()
    laid_out = torch.zeros_like(texts.vectors)
    laid_out[texts.real] = output[0] if packed else output[texts.real]
    return TrainingPass(laid_out, [loss.detach() for loss in run.losses])


def causality(specimen: Specimen, length: int) -> None:
    """Each row of a batch is changed from its own cut on."""
    if length < 2:
        return
    cuts, batched = choose_cuts(length, 13 if length < 70 else 3), length <= BATCHED_LENGTH
    same = [0] * (len(cuts) if batched else 1)
    texts, memory = draw(specimen, [length], length + 1).rows(same), draw_memory(specimen, [length])
    memory = memory and memory.rows(same)

    def unpadded(x: Tensor) -> Texts:
        return Texts(x[:, :length], texts.real[:, :length])

    passes = {
        "": lambda x: Run(specimen, memory).feed(unpadded(x)),
        "in training, ": lambda x: in_training(specimen, unpadded(x), memory).output,
        "in training on texts of unequal length, ": (
            lambda x: in_training(specimen, Texts(x, texts.real), memory, specimen.packs).output[:, :length]
        ),
    }
    outputs = {when: run(texts.vectors) for when, run in passes.items()}
    for when, before in outputs.items():
        # `chunks` tries evaluation at every position, so training needs a cut where it first departs from it.
        departures = _wrong(before, outputs[""], 1e-4)[0, :-1].any(-1).nonzero()
        suspects = [int(departures[0]) + 1] if len(departures) else []
        batches = [cuts] if batched else [[cut] for cut in (cuts[0], cuts[-1])]
        for batch in batches + [[cut] * len(same) for cut in suspects]:
            future = torch.arange(length + 1) >= torch.tensor(batch)[:, None]
            after = passes[when](changed(texts, future).vectors)
            for row, cut in enumerate(batch):
                case = f"{when}with other tokens from position {cut} on"
                compare(after[row, :cut], before[row, :cut], case, 1e-5)


def chunks(specimen: Specimen, length: int) -> None:
    """No step can see a later one, so stepping through a whole text also shows a leak at any position."""
    lengths = [length] * (2 if length <= BATCHED_LENGTH else 1)
    texts, memory = draw(specimen, lengths), draw_memory(specimen, lengths)
    whole = Run(specimen, memory).feed(texts)
    steps = 6 if 33 < length <= BATCHED_LENGTH else length
    mixed: list[int] = []
    while left := length - sum(mixed):
        sizes = [size for size in CHUNK_SIZES if size <= max(1, left - 1)]
        mixed.append(sizes[int(torch.randint(len(sizes), ()))])
    for sizes in [length - steps, *[1] * steps], [length // 3, length - length // 3], mixed:
        sizes = [size for size in sizes if size]
        with torch.inference_mode():
            stepped = Run(specimen, memory).feed_all(texts.split(sizes))
        compare(stepped, whole, f"fed in chunks of {reprlib.repr(sizes)}")


def padding(specimen: Specimen, length: int) -> None:
    lengths = [length, length, (length + 1) // 2]
    texts = draw(specimen, lengths, length + PADS, starts=[PADS, 0, 2])
    memory = draw_memory(specimen, lengths[::-1], PADS)
    with torch.enable_grad():
        inputs = [part.vectors.requires_grad_() for part in (texts, memory) if part]
        batched = Run(specimen, memory).feed(texts)
        alone = [Run(specimen, memory and memory.alone(row)).feed(texts.alone(row))[0] for row in range(3)]
        if not batched.isfinite().all():
            raise Fault("a padded batch gives NaN or ∞", "A padded query sees no key, so its softmax is 0/0.")
        for row, side in enumerate(["before", "after", "around"]):
            compare(batched[row, texts.real[row]], alone[row], f"with padding {side} the text")
        compare_gradients(specimen, inputs, batched[texts.real], torch.cat(alone), "with padding")
    single = Run(specimen, memory and memory.rows([0])).feed(texts.rows([0]))
    compare(single[0, PADS:], alone[0], "with padding in a batch of one")
    if specimen.form != "bidirectional":
        _padding_between_calls(specimen, length)
    _padding_in_training(specimen, texts, memory)


def _padding_between_calls(specimen: Specimen, length: int) -> None:
    """The second row sits out one call, and part of the next."""
    calls = [
        draw(specimen, [first, second], first, [0, first - second])
        for first, second in [(length, length), (PADS, 0), (1, 0), (4, 2), (1, 1)]
    ]
    memory = draw_memory(specimen, [length] * 2)
    together, real = Run(specimen, memory).feed_all(calls), torch.cat([call.real for call in calls], 1)
    for row in range(2):
        own = [call.alone(row) for call in calls if call.real[row].any()]
        alone = Run(specimen, memory and memory.alone(row)).feed_all(own)
        cause = "Padding changes the state. It must write nothing, decay nothing and push nothing out."
        compare(together[row, real[row]], alone[0], "when one row is padded between two calls", cause=cause)


def _padding_in_training(specimen: Specimen, texts: Texts, memory: Texts | None) -> None:
    first = in_training(specimen, texts, memory)
    second = in_training(specimen, changed(texts, ~texts.real), memory and changed(memory, ~memory.real))
    case = "in training, with other padding"
    compare(second.output, first.output, case)
    if first.losses:
        cause = "An auxiliary loss counts padding. Take its mean over span.pos >= 0."
        compare(torch.stack(second.losses), torch.stack(first.losses), case, cause=cause, what="a loss")


def selection(specimen: Specimen, length: int) -> None:
    """Expand to two beams, reorder them, and drop a sentence; against runs that were those rows all along."""
    lengths = [length] * 3 if broken(specimen, "padding") else [length, (length + 1) // 2, length]
    calls = [draw(specimen, lengths, length, [length - each for each in lengths])]
    memory, owners = draw_memory(specimen, lengths), torch.arange(3)
    with torch.inference_mode():
        run = Run(specimen, memory)
        run.feed(calls[0])
        moves = ([0, 0, 1, 1, 2, 2], None, 2), ([1, 0, 3, 3, 5, 4], None, 1), ([4, 5, 3, 2], [2, 1], 3)
        for rows, sentences, count in moves:
            run.keep(torch.tensor(rows), None if sentences is None else torch.tensor(sentences))
            calls, owners = [call.rows(rows) for call in calls], owners[rows]
            calls.append(draw(specimen, [count] * len(rows)))
            kept = run.feed(calls[-1])
        wanted = Run(specimen, memory and memory.rows(owners)).feed_all(calls)[:, -count:]
    compare(kept, wanted, "after the beams were expanded, reordered and thinned")


def restoring(specimen: Specimen, length: int) -> None:
    memory = draw_memory(specimen, [length] * 2)
    prompt, guesses, rest = draw(specimen, [length + 6] * 2).split([length, 3, 3])
    run = Run(specimen, memory)
    run.feed(prompt)
    saved, counters = save(run.states), copy(run)
    wanted = run.feed(rest)
    for states in run.states, Run(specimen).states:
        run = copy(counters)
        run.states = states
        restore(states, saved)
        compare(run.feed(rest), wanted, "after the state was saved and restored")
    if specimen.form == "causal" and can_rewind(states):
        restore(states, saved)
        counters.states = states
        copy(counters).feed(guesses)
        rewind(states, 3)
        cause = "A Tape or Ring must get one entry for each column. Keep summaries in Slots."
        compare(counters.feed(rest), wanted, "after 3 tokens were taken back", cause=cause)


def packing(specimen: Specimen, length: int) -> None:
    lengths = [(length + 1) // 2, length, 1]
    texts, memory = draw(specimen, lengths), draw_memory(specimen, lengths[::-1])
    with torch.enable_grad():
        inputs = [part.vectors.requires_grad_() for part in (texts, memory) if part]
        packed = Run(specimen, memory, packed=True).feed(texts)[0]
        apart = Run(specimen, memory).feed(texts)[texts.real]
        compare(packed, apart, case := f"with texts of {lengths} tokens packed into one row")
        compare_gradients(specimen, inputs, packed, apart, case)
    others = torch.tensor([True, False, True])[:, None]
    first = in_training(specimen, texts, memory, packed=True)
    second = in_training(specimen, changed(texts, others), memory and changed(memory, others), packed=True)
    compare(second.output[1], first.output[1], "in training, with other texts packed beside it")


def reference(specimen: Specimen, length: int) -> None:
    texts, memory = draw(specimen, [length]), draw_memory(specimen, [length])
    with torch.enable_grad():
        inputs = [part.vectors.requires_grad_() for part in (texts, memory) if part]
        fast = Run(specimen, memory).feed(texts)[0]
        plain = specimen.reference(texts.vectors[0], memory.vectors[0] if memory else None)
        compare(fast, plain, "against the reference form")
        compare_gradients(specimen, inputs, fast, plain, "against the reference form")


def draw(specimen: Specimen, lengths: list[int], width: int = 0, starts: list[int] | None = None) -> Texts:
    """Random texts, which start at column 0 unless told. Padding is random too, and louder."""
    columns = torch.arange(width or max(lengths)) - torch.tensor(starts or [0])[:, None]
    real = (columns >= 0) & (columns < torch.tensor(lengths)[:, None])
    return Texts(torch.randn(*real.shape, specimen.width) * (2 - real.float())[..., None], real)


def changed(texts: Texts, where: Tensor) -> Texts:
    """With new, louder vectors wherever a mask that broadcasts to [B, T] is true."""
    vectors = texts.vectors.detach()
    return Texts(torch.where(where[..., None], 2 * torch.randn_like(vectors), vectors), texts.real)


def draw_memory(specimen: Specimen, lengths: list[int], pads: int = 0) -> Texts | None:
    """For the cross form: right-padded, and of another length than its queries."""
    if specimen.form != "cross":
        return None
    lengths = [min(length + 2, LONGEST_MEMORY) for length in lengths]
    return draw(specimen, lengths, max(lengths) + pads)


def compare(
    got: Tensor, wanted: Tensor, case: str, tolerance: float = 1e-4, cause: str | None = None, what: str = ""
) -> None:
    """Vectors [..., T, D], to a share of the largest that is wanted."""
    if not (wrong := _wrong(got, wanted, tolerance)).any():
        return
    what = what or f"the output at token {int(wrong.any(-1).nonzero()[:, -1].min())}"
    raise Fault(f"{case}, {what} is off by {float((got - wanted).detach().abs().max()):.2g}", cause)


def _wrong(got: Tensor, wanted: Tensor, tolerance: float) -> Tensor:
    """NaN is wrong too, since it is within no tolerance."""
    return ~((got - wanted).detach().abs() <= tolerance * wanted.detach().abs().max() + 1e-7)


def compare_gradients(
    specimen: Specimen, inputs: list[Tensor], got: Tensor, wanted: Tensor, case: str
) -> None:
    sources = dict(zip(["the input", "the memory"], inputs, strict=False)) | dict(trained(specimen))
    slope = torch.randn_like(got)
    ours, theirs = (
        torch.autograd.grad(output, list(sources.values()), slope, materialize_grads=True)
        for output in (got, wanted)
    )
    floor = 2e-5 * max(float(each.abs().max()) for each in theirs)  # some are zero but for rounding
    for name, a, b in zip(sources, ours, theirs, strict=True):
        if not (error := float((a - b).abs().max())) <= 1e-3 * float(b.abs().max()) + floor:
            raise Fault(f"{case}, the outputs agree and the gradient of {name} is off by {error:.2g}")


def trained(specimen: Specimen) -> Iterable[tuple[str, Tensor]]:
    return ((name, value) for name, value in specimen.named_parameters() if value.requires_grad)
