"""Decoding on CUDA, where launching a step's kernels takes longer than running them.

Keys and values live in stores of fixed capacity, so a step's addresses never change and it can be captured as
a CUDA graph, once for each shape. Reordering, the output layer and top-k run beside the graph, on live rows
only. Off CUDA, all of this runs but the capture.
"""

import math
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from headwise import engine
from headwise.attention import Span
from headwise.attention.stores import MAX_REWIND
from headwise.decoding.backends.fixed_cache import FixedCache, window_of
from headwise.decoding.backends.plain import PlainBackend
from headwise.decoding.stepper import PADDING, PlainStepper, pad
from headwise.engine.fast_paths import NoFastPath, Varying, tracing
from headwise.engine.hardware import Runtime
from headwise.engine.plain import WINDOW_BLOCK
from headwise.engine.span import Context
from headwise.model.transformer import BlockState, Transformer

FEWEST_COLUMNS = 64  # attention over fewer is no quicker, so smaller shapes would only cost captures
MOST_GRAPHS = 64
LONGEST_PASS = 256  # with a window, which needs room for so many tokens beside its own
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

    def cache(self, name: str, layers: int, rows: int, capacity: int, window: float = math.inf) -> FixedCache:
        config, dtype = (
            self.model.config,
            torch.bfloat16 if self.runtime.precision == "bf16" else torch.float32,
        )
        shape = layers, rows, capacity, config.kv_heads or config.heads
        parts = [
            self._view(f"{name} {part}", (*shape, width), dtype).zero_()  # a mask would not hide a NaN
            for part, width in zip(("keys", "values"), config.head_widths, strict=True)
        ]
        pos = self._view(f"{name} positions", (rows, capacity), torch.long).fill_(-1)
        return FixedCache(pos, parts, window)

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


@lru_cache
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
        self._rows, self._capacity = groups * self._group, capacity
        blocks = self._model.decoder.blocks
        windows = [window_of(block.mixer) for block in blocks]
        self._longest_pass = _longest_pass(min(windows), capacity)
        self._own = {
            window: space.cache(f"own {window}", layers, self._rows, self._columns_for(window), window)
            for window, layers in Counter(windows).items()
        }
        # Once a text is longer than all its windows, its length no longer changes the shape.
        self._shape = groups, self._group, width, *(cache.capacity for cache in self._own.values())
        cross = space.cache("source", len(blocks), groups, width)
        self._states = [
            BlockState(self._own[window].state(block.mixer), cross.state(block.cross_mixer))
            for window, block in zip(windows, blocks, strict=True)
        ]
        if sources:
            self._encode(pad(sources), cross)
        self._sentences = np.arange(count)  # the groups still in play
        self._places = self._sentences * self._group if sources else np.arange(rows)  # in the cache
        self._lengths, self._columns = np.zeros(len(self._places), np.int64), 0

    @torch.inference_mode()
    def advance(self, tokens: np.ndarray, every: bool = False) -> Tensor:
        if self._columns + tokens.shape[1] > self._capacity:
            raise IndexError("The batch has outgrown the size that it was started with.")
        outputs: list[Tensor] = []
        for start in range(0, tokens.shape[1], self._longest_pass):
            hidden = self._feed(tokens[:, start : start + self._longest_pass])
            outputs = [*outputs, hidden] if every else [hidden[:, -1]]
        with self._space.runtime.autocast():
            return self._model.logits(torch.cat(outputs, 1) if len(outputs) > 1 else outputs[0])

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
            for cache in self._own.values():
                cache.copy_rows(new, old)

    @torch.inference_mode()
    def rewind(self, count: int) -> None:
        for cache in self._own.values():
            cache.rewind(count)
        self._lengths, self._columns = self._lengths - count, self._columns - count

    def _columns_for(self, window: float) -> int:
        needed = min(window - 1 + MAX_REWIND + self._longest_pass, self._capacity)
        return min(math.ceil(needed / FEWEST_COLUMNS) * FEWEST_COLUMNS, self._capacity)

    def _feed(self, tokens: np.ndarray) -> Tensor:
        start, count, caches = self._columns, tokens.shape[1], self._own.values()
        places, real = self._places[: len(tokens)], tokens != PADDING
        lengths = self._lengths[: len(tokens), None] + real.cumsum(1)
        self._lengths, self._columns = lengths[:, -1], start + count
        # Tokens, positions and each cache's columns are sent in one copy.
        inputs = np.zeros((2 + len(caches), self._rows, count), np.int64)
        inputs[1], inputs[2:] = -1, [[cache.claim(count)] for cache in caches]
        inputs[0, places], inputs[1, places] = tokens.clip(min=0), np.where(real, lengths - 1, -1)
        if count == 1 or (start and count <= MAX_REWIND + 1):
            widths = [_width_to_read(cache) for cache in caches]
            step = partial(self._step, widths)
            hidden = self._space.replay((*self._shape, count, *widths), step, self._send(inputs))
        else:  # a prompt, whose shape will not come again
            hidden = self._step([cache.filled for cache in caches], self._send(inputs))
        return hidden.index_select(0, self._send(places))

    def _encode(self, source: np.ndarray, cross: FixedCache) -> None:
        columns, context = np.arange(source.shape[1]), Context()
        span = Span(self._send(np.where(source == PADDING, -1, columns)), padded=True, context=context)
        cross.pos[:, 0] = 0  # a spare group's queries need a key too
        cross.open(span.pos, self._send(columns), cross.pos.shape[1])
        with self._space.runtime.autocast():
            memory = self._model.encode(self._send(source.clip(min=0)), span)
            self._model.decoder.remember(memory, self._states)
        if context.shared:
            raise NoFastPath("a graph would go on reading what the first batch's encoder left")

    def _step(self, widths: list[int], inputs: Tensor) -> Tensor:
        tokens, pos, *columns = inputs
        for cache, own, width in zip(self._own.values(), columns, widths, strict=True):
            cache.open(pos, own[0], width)
        context = Context()
        context.masks = {}
        span = Span(pos, Varying(), True, context=context)  # type: ignore[arg-type]  # a graph would freeze `start`
        with self._space.runtime.autocast():
            return self._model.decoder(self._model.embed(tokens, "target"), span, None, self._states)

    def _send(self, array: np.ndarray) -> Tensor:
        """By way of pinned memory, since a copy from any other may wait for the device."""
        tensor, device = torch.from_numpy(np.array(array, np.int64, order="C")), self._space.device
        return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)


def _longest_pass(window: float, capacity: int) -> int:
    """A window's cache has room for this many new tokens. Attention takes them as one block of queries."""
    return capacity if window == math.inf else min(max(int(window), WINDOW_BLOCK), LONGEST_PASS)


def _width_to_read(cache: FixedCache) -> int:
    return min(max(1 << (cache.filled - 1).bit_length(), FEWEST_COLUMNS), cache.capacity)


def _bucket(size: int) -> int:
    """The next of 1, 2, 3, 4, 6, 8, 12, 16, 24..."""
    step = max(1 << size.bit_length() >> 2, 1)
    return -(-size // step) * step
