"""A model's passes, recorded in int8 for batches up to one size, with the memory that they use."""

from typing import Any, NamedTuple, cast

import numpy as np
import torch

from headwise.attention import Stores
from headwise.engine.fast_paths import NoFastPath
from headwise.engine.int8.chains import Chains
from headwise.engine.int8.matrix import Matrix
from headwise.engine.int8.product import Quantized
from headwise.engine.int8.recording import Cache, Indices, Recording, Recurrence, resolve
from headwise.engine.int8.scores import Ranker
from headwise.engine.int8.window import Window
from headwise.engine.vector.targets import Target
from headwise.model.transformer import BlockState, Memory, Transformer


class Capacity(NamedTuple):
    rows: int  # in one pass
    positions: int
    slots: int  # for the tokens of all hypotheses
    source_slots: int


class Caches(Stores):
    def __init__(self, slots: np.ndarray, chains: Chains, capacity: int | None, causal: bool) -> None:
        self.layout, self.chains = (slots, chains, capacity, causal), chains
        self.windows: dict[int, Window] = {}

    def tape(self) -> Any:
        return Cache(*self.layout)

    def ring(self, size: int) -> Any:
        if self.chains.parents is None:
            return self.tape()
        return Cache(*self.layout, self.windows.setdefault(size, Window(size, self.chains.parents)))

    def cell(self) -> Any:
        return Recurrence(self.chains)

    def slots(self) -> Any:
        raise NoFastPath("it keeps summaries of blocks")


class Workspace:
    """The recorded passes, and the arrays that tell them which tokens to take and where their keys are."""

    @torch.inference_mode()
    def __init__(self, model: Transformer, target: Target, capacity: Capacity) -> None:
        if model.config.logit_cap:
            raise NoFastPath("it caps its logits")
        self.target, self.capacity, self.hears = target, capacity, model.sound is not None
        self.searches: list[Any] = []  # what the last few kinds of search built on these arrays
        self.tokens, self.pos, self.slots, *ends = np.zeros((8, capacity.rows), np.int32)
        self.in_order = np.arange(capacity.rows, dtype=np.int32)
        self.is_parallel, self.length_head = model.config.is_parallel, model.length_head
        last_seen = ends[3] if self.is_parallel else self.slots
        self.own = Chains(last_seen, ends[0], np.zeros(capacity.slots, np.int32))
        self.source = Chains(ends[1], ends[2], None)

        recording = Recording(target, capacity.rows, capacity.positions)
        tokens: Any = Indices(recording, self.tokens)
        span = Indices(recording, self.pos).span()
        caches = Caches(self.slots, self.own, capacity.slots, not self.is_parallel)
        own, self.windows = model.decoder.new_state(caches), caches.windows.values()
        cross = model.decoder.new_state(Caches(self.slots, self.source, capacity.source_slots, False))
        states = [BlockState(a.own, b.cross) for a, b in zip(own, cross, strict=True)]
        if model.sound is not None:  # the encoder has a pass of its own, whose output is put in `heard`
            heard: Any = recording.new(model.config.d_model)
            self.heard = heard.buffer.array = heard.buffer.allocate(capacity.rows)
            model.decoder.remember(Memory(heard, span), states)
        elif model.config.encoder_layers:
            passing = model.encoder.new_state(Caches(self.in_order, self.source, None, False))
            vectors = model.encoder(model.embed(tokens, "source"), span, None, passing)
            if self.length_head is not None:  # it reads these afterwards, so they keep their own memory
                vectors.buffer.array = vectors.buffer.allocate(capacity.rows)
                self.encoded: np.ndarray = resolve(vectors)
            model.decoder.remember(Memory(vectors, span), states)
            self.source_size = cast(Matrix, model.table("source")).outputs
        cut = len(recording.calls)
        table = cast(Matrix, model.table("output"))
        output = model.decoder(model.embed(tokens, "target"), span, None, states)
        self.output = output.buffer.array = output.buffer.allocate(capacity.rows)  # which a screen reads
        hidden = output.quantized(table)
        self.encode, self.decode = recording.finish(cut)
        self.hidden: Quantized = resolve(hidden)
        self.ranker, self.vocab_size = Ranker(self.hidden, table, model.output_bias), table.outputs
