"""Where each row's keys are, and how attention over them is cut into tasks.

Each token has a slot in the cache, and each slot names the slot of the token before it. A row's keys are the
chain that leads back from its last slot. So beams share their past, and a reorder moves one number for each.

A chain is cut into blocks and stripes, counting from its first key, and the stripes are dealt in turn to a
few strands. Each strand is summed alone, so cores can divide a long past. The cuts depend only on the row, so
its result is the same however the work is divided.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from headwise.engine.int8.entries import placed
from headwise.engine.vector.compiler import Work, by_row
from headwise.engine.vector.language import (
    INT32,
    INT64,
    Pointer,
    Value,
    Variable,
    choose,
    constant,
    integer,
    loop,
    maximum,
    minimum,
    repeat_while,
    when,
)

BLOCK = 64  # keys that are scored before their values are read
STRIPE = 8 * BLOCK
STRANDS = 8
# Reading a key costs about as much as using it for this many queries.
READING_COST = 8
HEAVY_COST = 4096 * READING_COST  # attention this costly repays sharing a pass, however small the model


class Chains(NamedTuple):
    """Python sees the fields as int32 arrays, and a kernel as pointers."""

    last: Any  # [rows] the slot of each row's latest key
    size: Any  # [rows] how many keys lead back from it
    parents: Any  # [slots]; None where the slot before a key is always the one below it


class Task(NamedTuple):
    """One strand, for some neighbouring rows whose keys are on one chain."""

    row: Any
    rows: Any
    first: Any  # the number of its first key, which starts a block
    end: Any  # of the chain
    origin: Any  # key n is in slot origin + n, or with parents in plan.slots[origin + n]
    cost: Any


class Place(NamedTuple):
    """A block of one head's keys."""

    task: Value  # its index
    head: Value
    key: Value  # the number of the first


class Plan(NamedTuple):
    """What `plan` leaves for all the layers of a pass."""

    chains: Chains
    window: Any  # how many of its latest keys a row sees
    pages: Any  # those of a `Window`, or None
    totals: Any  # [2] how many tasks there are, and their cost
    tasks: Any  # [tasks, fields of a Task]
    slots: Any  # chains written out in order, in whole blocks; None if they have no parents

    def task(self, index: Value) -> Task:
        return Task(*(self.tasks[index][field] for field in range(len(Task._fields))))

    def visible(self, row: Value) -> tuple[Value, Value]:
        """The numbers of the first key that a row sees, and of the one after its last."""
        size = self.chains.size[row]
        return maximum(size - self.window, 0), size

    def slots_from(self, task: Task, key: Value, lanes: int) -> Value:
        """A vector of slots. A place in a block that has no key gets the slot of some other key."""
        if self.slots is None:
            return task.origin + minimum(key + constant(range(lanes), element=INT64), task.end - 1)
        return self.slots.load(task.origin + key, lanes).to(INT64)


def strands(start: Value, end: Value) -> Iterator[Value]:
    """A loop over the strands that hold these keys, giving the first block that each has among them."""
    for stripe in loop(start // STRIPE, minimum((end - 1) // STRIPE + 1, start // STRIPE + STRANDS)):
        yield maximum(stripe * STRIPE, start // BLOCK * BLOCK)


def strand_of(key: Value) -> Value:
    return key // STRIPE % STRANDS


def blocks(first: Value, end: Value) -> Iterator[Value]:
    """A loop over one strand, giving the number of each block's first key."""
    key = Variable(first)
    with repeat_while(lambda: key.value < end):
        yield key.value
        key.value = _next_block(key.value)


def _next_block(key: Value) -> Value:
    ends_stripe = ((key + BLOCK) % STRIPE).equals(0)
    return key + choose(ends_stripe, integer(BLOCK + (STRANDS - 1) * STRIPE), BLOCK)


@by_row
def plan(work: Work, out: Plan, heads: Value, heavy: Pointer, *, rows_in_task: int) -> None:
    """List a pass's tasks, and tell the `Program` if they are `heavy`. The first share does it all."""
    with when(work.share.equals(0)):
        out.totals[0], out.totals[1], listed = 0, 0, Variable(integer(0))
        for top, bottom in _rows_by_chain(out.chains, work.rows):
            start, end = out.visible(top)[0], out.chains.size[bottom - 1]
            if out.slots is None:
                origin = out.chains.last[bottom - 1] + 1 - end
            else:
                origin = listed.value - start // BLOCK * BLOCK
                _write_out(out, out.chains.last[bottom - 1], start, end, out.slots + origin)
                listed.value = origin + (end + BLOCK - 1) // BLOCK * BLOCK
            for row in loop(top, bottom, rows_in_task):
                _add_tasks(out, row, minimum(bottom - row, rows_in_task), origin)
        with when(out.totals[1] * heads >= HEAVY_COST):
            heavy[0] = 1


def _rows_by_chain(chains: Chains, rows: Value) -> Iterator[tuple[Value, Value]]:
    """A loop over ranges of rows, in which each has the keys of the one above, and perhaps one more."""
    top = Variable(integer(0))
    for row in loop(0, rows):
        below = minimum(row + 1, rows - 1)
        last, growth = chains.last[below], chains.size[below] - chains.size[row]
        parent = last - 1 if chains.parents is None else chains.parents[last]
        same = growth.equals(0) & last.equals(chains.last[row])
        longer = growth.equals(1) & parent.equals(chains.last[row])
        with when((same | longer).equals(0) | below.equals(row)):
            yield top.value, row + 1
            top.value = row + 1


def _write_out(plan: Plan, last: Value, start: Value, end: Value, slots: Pointer) -> None:
    for key in start, end - 1:
        slots[key // BLOCK * BLOCK] = placed(last, plan.pages).to(INT32).broadcast(BLOCK)
    slot = Variable(last)
    for back in loop(0, end - start):
        slots[end - 1 - back], slot.value = placed(slot.value, plan.pages), plan.chains.parents[slot.value]


def _add_tasks(out: Plan, row: Value, rows: Value, origin: Value) -> None:
    end = out.chains.size[row + rows - 1]
    for first in strands(out.visible(row)[0], end):
        cost = Variable(integer(0))
        for key in blocks(first, end):
            cost.value += minimum(end - key, BLOCK) * (rows + READING_COST)
        for field, value in enumerate(Task(row, rows, first, end, origin, cost.value)):
            out.tasks[out.totals[0]][field] = value
        out.totals[0], out.totals[1] = out.totals[0] + 1, out.totals[1] + cost.value


def own_tasks(work: Work, plan: Plan, heads: int) -> Iterator[Place]:
    """A loop over this share's tasks and heads: those whose middle falls in its part of the whole cost."""
    (start, stop), spent = work.part(plan.totals[1] * heads), Variable(integer(0))
    for head in loop(0, heads):
        for index in loop(0, plan.totals[0]):
            task = plan.task(index)
            middle, spent.value = spent.value + task.cost // 2, spent.value + task.cost
            with when((middle >= start) & (middle < stop)):
                yield Place(index, head, task.first)


def following(plan: Plan, place: Place) -> Place:
    """The block that is read next. After the last one, it names a head that does not exist."""
    key = _next_block(place.key)
    is_last_task = (place.task + 1).equals(plan.totals[0])
    task = choose(is_last_task, 0, place.task + 1)
    next_task = Place(task, choose(is_last_task, place.head + 1, place.head), plan.task(task).first)
    goes_on = key < plan.task(place.task).end
    return Place(*(choose(goes_on, a, b) for a, b in zip(place._replace(key=key), next_task, strict=True)))
