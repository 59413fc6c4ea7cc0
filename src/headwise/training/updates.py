"""One update: a batch cut into passes, shared among the ranks, and turned into a step of the weights."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Protocol, runtime_checkable

import numpy as np
import torch
from torch import Tensor, nn
from torch._dynamo.exc import TorchDynamoException

from headwise.engine.hardware import Runtime, can_compile
from headwise.engine.roles import parameter_roles
from headwise.errors import HeadwiseError
from headwise.model.transformer import Block, Transformer
from headwise.training.config import TrainingConfig
from headwise.training.loss_scale import FIRST_SCALE, scaled_gradient
from headwise.training.low_rank import add_low_rank, merged, unfreeze_rows
from headwise.training.optimizers import Optimizers
from headwise.training.ranks import Ranks, accumulating, sharded_like, whole

LOSS_SCALE = "loss_scale"  # its name among the optimiser's tensors, where 0 means that fp16 was given up


class Objective(Protocol):
    """What a task tells the trainer about its training data."""

    def batch(self, step: int) -> tuple[np.ndarray, int]:
        """The examples of update `step`, counted from 0, and how many tokens they predict."""

    def loss(self, model: Transformer, examples: np.ndarray) -> tuple[Tensor, Tensor]:
        """The loss to minimise and the negative log-likelihood, each summed over those tokens."""


@runtime_checkable
class Phased(Protocol):
    """An objective that changes as the run goes on."""

    def reach(self, done: float) -> None:
        """Before each update, it is told the share of the budget that is spent."""


@runtime_checkable
class Revisable(Protocol):
    """An objective whose examples the model revises as it learns. Checkpoints hold the latest revision."""

    def is_due(self, step: int, done: float) -> bool:
        """Whether to revise before update `step`, with the share `done` of any budget spent."""

    def revise(
        self, weights: Mapping[str, Tensor], step: int, done: float, say: Callable[[str], None]
    ) -> dict[str, Tensor]:
        """Only the leader is asked."""

    def adopt(self, revision: Mapping[str, Tensor]) -> None:
        """Every rank is given what `revise` gave."""


class _Loss(nn.Module):
    """A model and its loss as one module, since DDP and FSDP see only what happens inside `forward`."""

    def __init__(self, model: Transformer, objective: Objective) -> None:
        super().__init__()
        self.model, self.objective = model, objective

    def forward(self, examples: np.ndarray) -> tuple[Tensor, Tensor]:
        return self.objective.loss(self.model, examples)


class Updater:
    def __init__(
        self,
        model: Transformer,
        objective: Objective,
        config: TrainingConfig,
        runtime: Runtime,
        ranks: Ranks,
        tokens_per_target: float = 1.0,
        new_rows: Mapping[str, Collection[int]] | None = None,
    ) -> None:
        """A classifier reads many tokens for each target that it predicts, and those are what fill a pass."""
        if config.lora_rank:
            add_low_rank(model, config.lora_rank, config.seed)
            unfreeze_rows(model, new_rows or {})
        self.model, self.objective, self.config = model.train(), objective, config
        self.runtime, self.ranks, self.tokens_per_target = runtime, ranks, tokens_per_target
        self.loss_scale = FIRST_SCALE if runtime.precision == "fp16" else None
        on_cuda = runtime.device.type == "cuda"
        self.pass_tokens = config.micro_batch_tokens or (16384 if on_cuda else 3072)
        blocks = [module for module in model.modules() if isinstance(module, Block)]
        for block in blocks:
            block.recomputes = config.activation_checkpointing
        if (on_cuda and can_compile(runtime.device)) if config.compile is None else config.compile:
            for block in blocks:  # blocks of a kind share one compilation
                block.compile(dynamic=True)
        # An embedding's empty columns belong to the positions, in this run and in any that goes on from it.
        used = {use: model.table(use).any(0) for use in model.tables}
        self._loss = ranks.spread(_Loss(model, objective), blocks, config.sharded)
        self._parameters = list(model.parameters())  # walking the modules is slow beside a small update
        self.optimizers = Optimizers(model, config, runtime.precision)
        self._used_columns = [
            (rows, sharded_like(rows, used[use].to(rows.device, rows.dtype).expand(rows.shape)))
            for use, table in model.tables.items()
            for rows in table.parameters()
            if not used[use].all()
        ]
        self._sign_steps = [
            (parameter, role.sign_step)
            for _, parameter, role in parameter_roles(model)
            if role.sign_step is not None
        ]

    def weights(self) -> dict[str, Tensor]:
        """Those of an ordinary model, on the leader. Every rank must call this."""
        return merged(self.ranks.collect(self.model.state_dict().items()))

    def changing(self) -> dict[str, Tensor]:
        """What a checkpoint must hold of the model: all but what is frozen."""
        frozen = {name for name, parameter in self.model.named_parameters() if not parameter.requires_grad}
        return {name: tensor for name, tensor in self.model.state_dict().items() if name not in frozen}

    def optimizer_state(self) -> Iterator[tuple[str, Tensor]]:
        yield from self.optimizers.tensors()
        if self.runtime.precision == "fp16":
            yield LOSS_SCALE, torch.tensor(self.loss_scale or 0.0)

    @property
    def has_left_fp16(self) -> bool:
        """Whether the model overflowed, so that it is trained in fp32."""
        return self.runtime.precision == "fp16" and self.loss_scale is None

    def load(self, weights: Mapping[str, Tensor], optimizer: Mapping[str, Tensor]) -> None:
        loaded = {name: sharded_like(own, weights[name]) for name, own in self.changing().items()}
        self.model.load_state_dict(loaded, strict=False)
        self.optimizers.load({name: optimizer[name] for name in optimizer if name != LOSS_SCALE})
        if self.runtime.precision == "fp16" and LOSS_SCALE in optimizer:
            self.loss_scale = float(optimizer[LOSS_SCALE]) or None

    def warm_up(self) -> None:
        """Make two small passes and discard them, so that kernels are compiled before the clock starts."""
        examples, tokens = self.objective.batch(0)
        try:
            for count in 2, 7:  # a compiler may specialise on the first size that it sees
                few = examples[: count * self.ranks.count]
                self._accumulate_within_memory(0, few, tokens * len(few) // len(examples), self.loss_scale)
        except TorchDynamoException as error:
            reason = str(error).splitlines()[0]
            raise HeadwiseError(f"torch.compile failed ({reason}). Add --set compile=false.") from error

    def gradients(self, step: int) -> tuple[float, int]:
        """Find update `step`'s gradient. Gives its loss for each token, NaN if unusable, and its tokens."""
        examples, tokens = self.objective.batch(step)
        attempt = partial(self._attempt, step, examples, tokens)
        if self.loss_scale is None:
            loss, is_finite = attempt(None)
            return loss if is_finite else math.nan, tokens
        loss, self.loss_scale = scaled_gradient(attempt, self.loss_scale, step)
        return loss, tokens

    @torch.no_grad()
    def step(self, rate: float) -> None:
        """Apply the gradient."""
        for parameter, size in self._sign_steps:
            if parameter.grad is not None:
                parameter.sub_(parameter.grad.sign(), alpha=size)
                parameter.grad = None  # so that the optimisers pass over it
        for rows, used in self._used_columns:
            if rows.grad is not None:
                rows.grad.mul_(used)
        self.optimizers.step(rate)

    def _attempt(
        self, step: int, examples: np.ndarray, tokens: int, scale: float | None
    ) -> tuple[float, bool]:
        """The loss for each token, and whether the gradient is finite. Both are the same on every rank."""
        loss = self._accumulate_within_memory(step, examples, tokens, scale)
        grads = [parameter.grad for parameter in self._parameters if parameter.grad is not None]
        if scale is not None:
            for grad in grads:
                grad.div_(scale)
        norm = float(whole(nn.utils.get_total_norm(grads)))
        total, faults = self.ranks.sum(loss, not math.isfinite(norm))
        return total / tokens, not faults

    def _accumulate_within_memory(
        self, step: int, examples: np.ndarray, tokens: int, scale: float | None
    ) -> float:
        read = math.ceil(tokens * self.tokens_per_target)
        while True:
            try:
                return self._accumulate(step, examples, tokens, scale)
            except torch.OutOfMemoryError:
                # One rank cannot change its number of passes alone.
                if self.ranks.count > 1 or self.pass_tokens * len(examples) <= read:
                    raise HeadwiseError(
                        f"{self.runtime.device} ran out of memory on passes of {self.pass_tokens:,} tokens. "
                        "Lower micro_batch_tokens, or use --set activation_checkpointing=true, or under "
                        "torchrun --set sharded=true."
                    ) from None
                self.pass_tokens = min(self.pass_tokens, read) // 2

    def _accumulate(self, step: int, examples: np.ndarray, tokens: int, scale: float | None) -> float:
        runtime = self.runtime
        if runtime.precision == "fp16" and scale is None:  # it has overflowed
            runtime = replace(runtime, precision="fp32")
        rank, ranks = self.ranks.rank, self.ranks.count
        # torch.manual_seed records a traceback for each kind of device that is not in use, which is slow.
        seed = torch.default_generator.manual_seed if runtime.device.type == "cpu" else torch.manual_seed
        seed(int(np.random.SeedSequence([self.config.seed, step, rank]).generate_state(1)[0]))
        for parameter in self._parameters:
            parameter.grad = None
        read = tokens * self.tokens_per_target
        passes = min(math.ceil(read / ranks / self.pass_tokens), math.ceil(len(examples) / ranks))
        total = torch.zeros((), device=self.runtime.device)
        for index, part in enumerate(np.array_split(examples, passes * ranks)[rank::ranks], 1):
            # A rank with no example must still take part in the exchange, so it makes a pass of no weight.
            weight = 1 if len(part) else 0
            with accumulating(self._loss, more_to_come=index < passes):
                with runtime.autocast():
                    loss, likelihood = self._loss(part if weight else examples[:1])
                # The ranks' gradients are averaged, and the mean is to be over all of their tokens.
                (loss * (weight * ranks * (scale or 1) / tokens)).backward()
            total += likelihood.detach() * weight
        return float(total)
