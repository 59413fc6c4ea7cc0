"""Decoding on CUDA, where launching a step's kernels takes longer than running them.

Keys and values live in stores of fixed capacity, so a step's addresses never change and it can be captured as
a CUDA graph, once for each shape. Reordering, the output layer and top-k run beside the graph, on live rows
only. Off CUDA, all of this runs but the capture.
"""

import math
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from headwise import engine
from headwise.attention import Span, State, Stores
from headwise.attention.stores import MAX_REWIND
from headwise.decoding.backends.plain import PlainBackend
from headwise.decoding.stepper import PADDING, PlainStepper, pad
from headwise.engine.fast_paths import NoFastPath, Tracer, Varying, tracing
from headwise.engine.hardware import Runtime
from headwise.engine.span import Context
from headwise.model.transformer import BlockState, Transformer

FEWEST_COLUMNS = 64  # attention over fewer is no quicker, so smaller shapes would only cost captures
MOST_GRAPHS = 64
_ONE_CAPTURE = threading.Lock()  # PyTorch allows one at a time in a process


class CudaBackend(PlainBackend):
    """Lends out workspaces, whose graphs are costly enough to keep."""

    name = "cuda"

    def __init__(self, model: Transformer, runtime: Runtime) -> None:
        super().__init__(model, runtime)
        if model.config.is_parallel:
            raise NoFastPath("it does not decode one token at a time")
        self._idle: list[_Workspace] = []
        sources = [[0, 0], [0]] if model.config.encoder_layers else None
        steps = np.arange(2 * min(model.config.max_positions, 3)).reshape(-1, 2, 1) % model.config.vocab_size
        # A capture that fails can leave CUDA unusable, so a step is first tried on tensors with no values.
        with tracing(model):
            with torch.device("meta"):
                hollow = Transformer(model.config, {}).eval()
            nowhere = replace(runtime, device=torch.device("cpu"), precision="fp32")
            with _NoValues():
                GraphStepper(_Workspace(hollow, nowhere), sources, 2, 1).advance(steps[0])
        plain, tolerance = (
            PlainStepper(model, runtime, sources),
            0.05 if runtime.precision == "bf16" else 1e-3,
        )
        with self.start(sources, 2, len(steps)) as stepper:
            for tokens in steps:
                wanted, found = plain.advance(tokens).float(), stepper.advance(tokens).float()
                if not (found - wanted).norm() <= tolerance * wanted.norm():
                    raise NoFastPath("it gives other results with a cache of fixed capacity")

    @contextmanager
    def start(
        self, sources: Sequence[Sequence[int]] | None, rows: int, length: int
    ) -> Iterator["GraphStepper"]:
        try:
            space = self._idle.pop()
        except IndexError:
            space = _Workspace(self.model, self.runtime)
        try:
            yield GraphStepper(space, sources, rows, length)
        finally:
            self._idle.append(space)


class _NoValues(TorchDispatchMode):
    """Refuses what a graph cannot hold: reading a value back, or a size that depends on one."""

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        try:
            return operation(*args, **kwargs or {})
        except RuntimeError as error:
            needs_values = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & {
                *operation.tags
            }
            if needs_values or isinstance(error, NotImplementedError):
                raise NoFastPath("its steps depend on the values that they meet") from error
            raise


class _Cache(Stores):
    """Every layer's keys and values, [layers, rows, capacity, H, d], and the positions that all share."""

    def __init__(self, pos: Tensor, parts: Sequence[Tensor]) -> None:
        self.pos, self.parts = pos, parts
        self._unused: list[tuple[Tensor, ...]] = []

    def state(self, mixer: Any, layer: int) -> State:
        """A mixer may take one tape."""
        self._unused = [tuple(part[layer] for part in self.parts)]
        return None if mixer is None else mixer.new_state(self)

    def open(self, pos: Tensor, columns: Tensor, width: int) -> None:
        """The next pass writes at `columns`, and reads the first `width`. An empty column is padding."""
        self.pos[: len(pos)].index_copy_(1, columns, pos)
        self.columns, self.span = columns, Span(self.pos[:, :width], padded=True)

    def tape(self) -> Any:
        if not self._unused:
            raise NoFastPath("a layer has more than one store")
        return _FixedTape(self, self._unused.pop())

    def ring(self, size: int) -> Any:
        return self.tape()  # the window's mask follows positions

    def cell(self) -> Any:
        raise NoFastPath("it has state other than keys and values")

    slots = cell


class _FixedTape(Tracer):
    def __init__(self, owner: _Cache, buffers: tuple[Tensor, ...]) -> None:
        self.cache, self.buffers = owner, buffers

    def extend(self, span: Span, *parts: Tensor) -> None:
        if len(parts) != 2 or any(part.ndim != 4 for part in parts):
            raise NoFastPath("it has state other than keys and values")
        # A pruned layer fills only the first of the heads.
        self.buffers = tuple(buffer[:, :, : parts[0].shape[2]] for buffer in self.buffers)
        for buffer, part in zip(self.buffers, parts, strict=True):
            if part.shape[2:] != buffer.shape[2:]:
                raise NoFastPath("it has state other than keys and values")
            buffer[: len(part)].index_copy_(1, self.cache.columns, part.to(buffer.dtype))

    def read(self) -> tuple[Span, tuple[Tensor, ...]]:
        return self.cache.span, tuple(buffer[:, : self.cache.span.pos.shape[1]] for buffer in self.buffers)


class _Graph(NamedTuple):
    inputs: Tensor
    recording: Any
    hidden: Tensor  # good until any graph of the workspace is next replayed


class _Workspace:
    """Memory that batches of every shape use in turn, and the graphs that hold its addresses."""

    def __init__(self, model: Transformer, runtime: Runtime) -> None:
        self.model, self.runtime, self.device = model, runtime, model.table("target").device
        self.graphs: dict[tuple[int, ...], _Graph] = {}
        self._memory: dict[str, Tensor] = {}

    def cache(self, name: str, rows: int, capacity: int) -> _Cache:
        config, dtype = (
            self.model.config,
            torch.bfloat16 if self.runtime.precision == "bf16" else torch.float32,
        )
        shape = config.decoder_layers, rows, capacity, config.kv_heads or config.heads
        parts = [
            self._view(f"{name} {part}", (*shape, width), dtype).zero_()  # a mask would not hide a NaN
            for part, width in zip(("keys", "values"), config.head_widths, strict=True)
        ]
        return _Cache(self._view(f"{name} positions", (rows, capacity), torch.long).fill_(-1), parts)

    def replay(self, shape: tuple[int, ...], step: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
        """step(inputs), which must do the same to the same addresses whenever `shape` is the same."""
        if shape not in self.graphs:
            if len(self.graphs) >= MOST_GRAPHS:
                self.graphs.clear()
            # Graphs run one at a time and each result is used at once, so they may share scratch memory.
            sibling = next((graph.recording for graph in self.graphs.values()), None)
            fixed = inputs.clone()
            self.graphs[shape] = _Graph(fixed, *capture(partial(step, fixed), self.device, sibling))
        graph = self.graphs[shape]
        graph.inputs.copy_(inputs)
        if graph.recording is None:
            return step(graph.inputs)
        graph.recording.replay()
        return graph.hidden

    def _view(self, name: str, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
        size = math.prod(shape)
        if name not in self._memory or len(self._memory[name]) < size:
            self.graphs.clear()
            self._memory.pop(name, None)  # first, so that the old and the new are never both held
            self._memory[name] = torch.empty(size, dtype=dtype, device=self.device)
        return self._memory[name][:size].view(shape)


def capture(step: Callable[[], Tensor], device: torch.device, sibling: Any) -> tuple[Any, Tensor]:
    """A graph of `step` and its result's place. A step writes the same entries however often it is run."""
    if device.type != "cuda":
        return None, torch.empty(0)
    with _ONE_CAPTURE, torch.cuda.device(device):
        graph, side = torch.cuda.CUDAGraph(), _side_stream(device)
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):  # libraries set themselves up on first use, which a capture forbids
            step()
        torch.cuda.current_stream().wait_stream(side)
        pool = None if sibling is None else sibling.pool()
        with torch.cuda.graph(graph, pool=pool, stream=side, capture_error_mode="thread_local"):
            return graph, step()


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)  # graphs that share a pool must be captured on one stream


class GraphStepper:
    """A `Stepper` that gives each sentence a fixed group of cache rows. Unused rows are padding."""

    @torch.inference_mode()
    def __init__(
        self, space: _Workspace, sources: Sequence[Sequence[int]] | None, rows: int, length: int
    ) -> None:
        self._space, self._model = space, space.model
        # A language model's rows are all one group.
        count, self._group = (len(sources), -(-rows // len(sources))) if sources else (1, _bucket(rows))
        groups, capacity = _bucket(count), _bucket(max(length, FEWEST_COLUMNS))
        width = _bucket(max(*map(len, sources), 16)) if sources else 0
        self._shape = groups, self._group, capacity, width
        self._own = space.cache("own", groups * self._group, capacity)
        cross = space.cache("source", groups, width)
        self._states = [
            BlockState(self._own.state(block.mixer, layer), cross.state(block.cross_mixer, layer))
            for layer, block in enumerate(self._model.decoder.blocks)
        ]
        if sources:
            self._encode(pad(sources), cross)
        self._sentences = np.arange(count)  # the groups still in play
        self._places = self._sentences * self._group if sources else np.arange(rows)  # in the cache
        self._lengths, self._columns = np.zeros(len(self._places), np.int64), 0

    @torch.inference_mode()
    def advance(self, tokens: np.ndarray, every: bool = False) -> Tensor:
        (rows, capacity), start, count = self._own.pos.shape, self._columns, tokens.shape[1]
        if start + count > capacity:
            raise IndexError("The batch has outgrown the size that it was started with.")
        places, real = self._places[: len(tokens)], tokens != PADDING
        lengths = self._lengths[: len(tokens), None] + real.cumsum(1)
        self._lengths, self._columns = lengths[:, -1], start + count
        inputs = np.zeros((3, rows, count), np.int64)  # tokens, positions and columns, sent in one copy
        inputs[1], inputs[2] = -1, np.arange(start, start + count)
        inputs[0, places], inputs[1, places] = tokens.clip(min=0), np.where(real, lengths - 1, -1)
        if count == 1 or (start and count <= MAX_REWIND + 1):
            width = min(max(1 << (self._columns - 1).bit_length(), FEWEST_COLUMNS), capacity)
            step = partial(self._step, width)
            hidden = self._space.replay((*self._shape, count, width), step, self._send(inputs))
        else:  # a prompt, whose shape will not come again
            hidden = self._step(self._columns, self._send(inputs))
        with self._space.runtime.autocast():
            return self._model.logits(
                (hidden if every else hidden[:, -1]).index_select(0, self._send(places))
            )

    @torch.inference_mode()
    def best(self, tokens: np.ndarray, k: int, banned: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        log_probs, ids = engine.top_log_probs(self.advance(tokens), k, self._send(banned))
        return log_probs.cpu().numpy(), ids.cpu().numpy()  # a step's only wait for the device

    @torch.inference_mode()
    def best_at(
        self, tokens: np.ndarray, places: np.ndarray, k: int, banned: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        logits = self.advance(tokens, every=True).flatten(0, 1)[self._send(np.flatnonzero(places))]
        log_probs, ids = engine.top_log_probs(logits, k, self._send(banned))
        return log_probs.cpu().numpy(), ids.cpu().numpy()

    @torch.inference_mode()
    def keep(
        self, rows: np.ndarray, sentences: np.ndarray | None = None, spent: np.ndarray | None = None
    ) -> None:
        if sentences is not None:
            self._sentences = self._sentences[sentences]
        within = np.arange(len(rows) // len(self._sentences))
        places = (self._sentences[:, None] * self._group + within).ravel()
        moves = np.array([places, self._places[rows]])
        self._places, self._lengths = places, self._lengths[rows]
        if (moved := moves[0] != moves[1]).any():
            new, old = self._send(moves[:, moved])
            for store in self._own.pos[None], *self._own.parts:
                filled = store[:, :, : self._columns]
                filled.index_copy_(1, new, filled.index_select(1, old))

    @torch.inference_mode()
    def rewind(self, count: int) -> None:
        self._lengths, self._columns = self._lengths - count, self._columns - count
        self._own.pos[:, self._columns :] = -1

    def _encode(self, source: np.ndarray, cross: _Cache) -> None:
        columns, context = np.arange(source.shape[1]), Context()
        span = Span(self._send(np.where(source == PADDING, -1, columns)), padded=True, context=context)
        cross.pos[:, 0] = 0  # a spare group's queries need a key too
        cross.open(span.pos, self._send(columns), cross.pos.shape[1])
        with self._space.runtime.autocast():
            memory = self._model.encode(self._send(source.clip(min=0)), span)
            self._model.decoder.remember(memory, self._states)
        if context.shared:
            raise NoFastPath("a graph would go on reading what the first batch's encoder left")

    def _step(self, width: int, inputs: Tensor) -> Tensor:
        tokens, pos, columns = inputs
        self._own.open(pos, columns[0], width)
        context = Context()
        context.masks = {}
        span = Span(pos, Varying(), True, context=context)  # type: ignore[arg-type]  # a graph would freeze `start`
        with self._space.runtime.autocast():
            return self._model.decoder(self._model.embed(tokens, "target"), span, None, self._states)

    def _send(self, array: np.ndarray) -> Tensor:
        """By way of pinned memory, since a copy from any other may wait for the device."""
        tensor, device = torch.from_numpy(np.array(array, np.int64, order="C")), self._space.device
        return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)


def _bucket(size: int) -> int:
    """The next of 1, 2, 3, 4, 6, 8, 12, 16, 24..."""
    step = max(1 << size.bit_length() >> 2, 1)
    return -(-size // step) * step
