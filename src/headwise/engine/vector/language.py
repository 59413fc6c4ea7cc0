"""A small language for vector kernels. Python runs a kernel's function once, and each operation emits IR.

So `for i in loop(n)` and `with when(c)` are the kernel's own control flow, while Python's `for` and `if`
unroll and specialise it. Vectors are explicit and nothing is reassociated: a result never depends on the
compiler, the batch or the threads.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any, TypeAlias

from llvmlite import ir

BIT, INT8, INT16, INT32, INT64 = (ir.IntType(bits) for bits in (1, 8, 16, 32, 64))
FLOAT = ir.FloatType()

Operand: TypeAlias = "Value | float"

BUILDER: ContextVar[Any] = ContextVar("builder")  # set by the compiler


def _arithmetic(
    on_integers: str, on_floats: str | None = None, swapped: bool = False
) -> Callable[..., "Value"]:
    def operate(self: "Value", other: Operand) -> "Value":
        a, b = _promote(other, self) if swapped else _promote(self, other)
        return Value(
            getattr(BUILDER.get(), on_floats if a.is_float and on_floats else on_integers)(a.ir, b.ir)
        )

    return operate


def _comparison(symbol: str) -> Callable[..., "Value"]:
    def compare(self: "Value", other: Operand) -> "Value":
        (a, b), builder = _promote(self, other), BUILDER.get()
        return Value((builder.fcmp_ordered if a.is_float else builder.icmp_signed)(symbol, a.ir, b.ir))

    return compare


class Value:
    """A number or a vector. Python numbers, and numbers beside vectors, are converted to match."""

    def __init__(self, value: Any) -> None:
        self.ir = value
        self.lanes: int = getattr(value.type, "count", 1)
        self.element = getattr(value.type, "element", value.type)
        self.is_float = not isinstance(self.element, ir.IntType)

    __add__ = __radd__ = _arithmetic("add", "fadd")
    __mul__ = __rmul__ = _arithmetic("mul", "fmul")
    __sub__, __rsub__ = _arithmetic("sub", "fsub"), _arithmetic("sub", "fsub", swapped=True)
    __truediv__, __rtruediv__ = _arithmetic("fdiv"), _arithmetic("fdiv", swapped=True)
    __floordiv__, __mod__ = _arithmetic("udiv"), _arithmetic("urem")
    __and__, __or__, __lshift__, __rshift__ = map(_arithmetic, ("and_", "or_", "shl", "ashr"))
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ("<", "<=", ">", ">="))
    equals, differs = _comparison("=="), _comparison("!=")

    def __bool__(self) -> bool:
        raise TypeError("A kernel's value is not known yet. Use `when` or `choose`.")

    def __getitem__(self, lane: int) -> "Value":
        return Value(BUILDER.get().extract_element(self.ir, INT32(lane)))

    def __abs__(self) -> "Value":
        return intrinsic("fabs", self)

    def to(self, element: Any) -> "Value":
        """Convert each lane to another type. Integers are signed."""
        if self.is_float:
            method = "fpext" if element == FLOAT else "fptrunc"
        elif element == FLOAT:
            method = "sitofp"
        else:
            method = "sext" if element.width > self.element.width else "trunc"
        return Value(getattr(BUILDER.get(), method)(self.ir, vector(element, self.lanes)))

    def bits(self, element: Any, lanes: int | None = None) -> "Value":
        """The same bits, read as another type."""
        return Value(BUILDER.get().bitcast(self.ir, vector(element, lanes or self.lanes)))

    def broadcast(self, lanes: int) -> "Value":
        if lanes == self.lanes:
            return self
        first = BUILDER.get().insert_element(vector(self.element, lanes)(None), self.ir, INT32(0))
        return Value(first).shuffle([0] * lanes)

    def pinned(self) -> "Value":
        """The same x86 vector, through an empty piece of assembly.

        LLVM would otherwise regroup a long integer sum, and run out of registers for its terms.
        """
        kind = ir.FunctionType(self.ir.type, [self.ir.type])
        return Value(BUILDER.get().asm(kind, "", "=v,0", [self.ir], side_effect=False))

    def shuffle(self, order: Sequence[int], second: "Value | None" = None) -> "Value":
        """Pick lanes by number. The lanes of `second` are numbered after this vector's."""
        mask = ir.VectorType(INT32, len(order))(list(order))
        return Value(BUILDER.get().shuffle_vector(self.ir, (self if second is None else second).ir, mask))


def vector(element: Any, lanes: int) -> Any:
    return ir.VectorType(element, lanes) if lanes > 1 else element


def constant(values: float | Sequence[float], lanes: int = 1, element: Any = FLOAT) -> Value:
    numbers = list(values) if isinstance(values, Sequence) else [values] * lanes
    return Value(vector(element, len(numbers))(numbers if len(numbers) > 1 else numbers[0]))


def integer(value: "Value | int") -> Value:
    return value if isinstance(value, Value) else Value(INT64(value))


def _promote(*operands: Operand) -> list[Value]:
    widest = max((each for each in operands if isinstance(each, Value)), key=lambda each: each.lanes)
    return [
        each.broadcast(widest.lanes)
        if isinstance(each, Value)
        else constant(each, widest.lanes, widest.element)
        for each in operands
    ]


def call(name: str, result: Any, *arguments: Value) -> Value:
    builder = BUILDER.get()
    kind = ir.FunctionType(result, [argument.ir.type for argument in arguments])
    function = builder.module.globals.get(name) or ir.Function(builder.module, kind, name)
    return Value(builder.call(function, [argument.ir for argument in arguments]))


def intrinsic(name: str, *operands: Operand) -> Value:
    """One of LLVM's functions on fp32 numbers or vectors, such as "sqrt"."""
    first, *rest = _promote(*operands)
    suffix = f"v{first.lanes}f32" if first.lanes > 1 else "f32"
    return call(f"llvm.{name}.{suffix}", first.ir.type, first, *rest)


def fma(a: Operand, b: Operand, c: Operand) -> Value:
    return intrinsic("fma", a, b, c)


def choose(condition: Value, a: Operand, b: Operand) -> Value:
    a, b = _promote(a, b)
    return Value(BUILDER.get().select(condition.ir, a.ir, b.ir))


def maximum(a: Value, b: Operand) -> Value:
    return choose(a > b, a, b)


def minimum(a: Value, b: Operand) -> Value:
    return choose(a < b, a, b)


class Pointer:
    """Numbers in memory: `p[i]` is one of them, and `p.load(i, lanes)` a vector. Integers load as 64 bits."""

    def __init__(self, address: Any, element: Any) -> None:
        self.element, self.ir = element, BUILDER.get().bitcast(address, element.as_pointer())

    def __add__(self, index: Value | int) -> "Pointer":
        return Pointer(BUILDER.get().gep(self.ir, [integer(index).ir]), self.element)

    def __getitem__(self, index: Value | int) -> Value:
        value = self.load(index, 1)
        return value if value.is_float else value.to(INT64)

    def __setitem__(self, index: Value | int, value: Operand) -> None:
        value = value.to(self.element) if isinstance(value, Value) else constant(value, 1, self.element)
        BUILDER.get().store(value.ir, (self + index).of(value.ir.type).ir, align=1)

    def load(self, index: Value | int, lanes: int) -> Value:
        return Value(BUILDER.get().load((self + index).of(vector(self.element, lanes)).ir, align=1))

    @property
    def address(self) -> Value:
        return Value(BUILDER.get().ptrtoint(self.ir, INT64))

    def of(self, element: Any) -> "Pointer":
        return Pointer(self.ir, element)

    def keep_in_memory(self) -> None:
        """Make LLVM write this memory back here, and not keep its values in registers."""
        kind = ir.FunctionType(ir.VoidType(), [self.ir.type])
        BUILDER.get().asm(kind, "", "r,~{memory}", [self.ir], side_effect=True)

    def prefetch(self, index: Value | int, level: int = 1) -> None:
        """Start fetching a cache line into that level. An address out of bounds does no harm."""
        read, locality, data = (constant(number, 1, INT32) for number in (0, 4 - level, 1))
        call("llvm.prefetch.p0", ir.VoidType(), Value((self + index).of(INT8).ir), read, locality, data)


class Rows:
    """A matrix in memory: `m[r]` points at row r."""

    def __init__(self, start: Pointer, stride: Value) -> None:
        self.start, self.stride = start, stride

    def __getitem__(self, row: Value | int) -> Pointer:
        return self.start + self.stride * row


def scratch(element: Any, count: int) -> Pointer:
    """Memory on the stack."""
    with BUILDER.get().goto_entry_block():
        space = BUILDER.get().alloca(element, count)
        space.align = 64
    return Pointer(space, element)


class Variable:
    """A value that loops and branches may change."""

    def __init__(self, start: Value) -> None:
        with BUILDER.get().goto_entry_block():
            self._cell = BUILDER.get().alloca(start.ir.type)
        self.value = start

    @property
    def value(self) -> Value:
        return Value(BUILDER.get().load(self._cell))

    @value.setter
    def value(self, new: Value) -> None:
        BUILDER.get().store(new.ir, self._cell)


def when(condition: Value, likely: bool | None = None) -> AbstractContextManager[object]:
    return BUILDER.get().if_then(condition.ir, likely)


@contextmanager
def repeat_while(condition: Callable[[], Value]) -> Iterator[None]:
    builder = BUILDER.get()
    test, body, after = (builder.append_basic_block() for _ in range(3))
    builder.branch(test)
    builder.position_at_end(test)
    builder.cbranch(condition().ir, body, after)
    builder.position_at_end(body)
    yield
    builder.branch(test)
    builder.position_at_end(after)


def lane_bits(condition: Value) -> Value:
    return condition.bits(ir.IntType(condition.lanes), 1)


def lowest_bit(bits: Value) -> Value:
    """The number of the lowest bit that is set. There must be one."""
    return call(f"llvm.cttz.i{bits.element.width}", bits.ir.type, bits, Value(BIT(1))).to(INT64)


def any_lane(condition: Value) -> Value:
    return lane_bits(condition).differs(0)


def true_lanes(condition: Value) -> Iterator[Value]:
    """A loop over the numbers of the lanes in which it holds."""
    left = Variable(lane_bits(condition))
    with repeat_while(lambda: left.value.differs(0)):
        lane = lowest_bit(left.value)
        left.value &= left.value - 1
        yield lane


def loop(start: Value | int, stop: Value | int, step: int = 1) -> Iterator[Value]:
    index = Variable(integer(start))
    with repeat_while(lambda: index.value < stop):
        yield index.value
        index.value += step
