"""The `fast` recipe for language models, masked or not: from the text's size and the budget to configs."""

import math
from dataclasses import dataclass, replace
from typing import Any

from headwise.data.byte_vocabularies import FIXED_TOKENS
from headwise.engine.hardware import Runtime
from headwise.model.config import ModelConfig, preset_shape
from headwise.model.costs import training_flops
from headwise.model.presets import LLAMA_PARTS
from headwise.pretrained.stored import StoredModel
from headwise.tasks.recipes import continued_shape, expected_steps, optimization, require_fast, row_length
from headwise.tasks.settings import Settings
from headwise.tasks.shapes import deep_enough
from headwise.training.config import TrainingConfig

SHAPE_FIELDS = "d_model", "heads", "vocab_size", "max_positions"
LADDER = [  # the layers, and then those
    (4, 128, 4, 4096, 128),
    (4, 192, 6, 4096, 256),
    (6, 256, 4, 8192, 256),
    (8, 384, 6, 16384, 512),
    (8, 512, 8, 32768, 1024),
    (12, 768, 12, 32768, 1024),
    (24, 1024, 16, 32768, 2048),
]
BYTES_PER_SUBWORD = 3.5
MOST_CHARACTERS = 8192
LONGEST_CONTINUED_ROW = 1024  # published contexts are far longer than is affordable
LONGEST_CONVERSATION = 2048  # each is a row of its own, so only the long ones pay for this
DECODER_LORA_RATE = 0.002  # at a translator's, which is ten times this, SmolLM2 gets worse


def make_plan(
    settings: Settings,
    text_bytes: int,
    runtime: Runtime,
    ranks: int,
    base: StoredModel | None = None,
    parts: dict[str, Any] = LLAMA_PARTS,
    predicted: float = 1.0,
    chats: bool = False,
) -> tuple[ModelConfig, TrainingConfig]:
    """`parts` are a new model's, and leave it one stack. `predicted` is the share of tokens that teach."""
    require_fast(settings)
    if settings.model.get("decoding") == "diffusion":
        predicted = 0.5
    budget = _Budget(settings, text_bytes, runtime, ranks, parts, predicted)
    if base is not None:
        model = continued_shape(base, settings)
        affordable = LONGEST_CONTINUED_ROW // (1 if runtime.device.type == "cuda" else 2)
    else:
        model = budget.shaped(preset_shape(settings.preset)) if settings.preset else budget.largest_shape()
        affordable = model.max_positions
    length = row_length(settings, model, LONGEST_CONVERSATION if chats else affordable)
    batch_tokens, steps, epochs = budget.outlook(
        model, min(length, affordable) if chats else length, new=base is None
    )
    if base is None and "dropout" not in settings.model:
        # Text that is seen a few times is not overfitted. After that, the need grows with each doubling.
        dropout = round(min(max(0.05 * math.log2(predicted * epochs / 3), 0), 0.25), 2)
        model = replace(model, dropout=dropout)
    training = optimization(settings, model.d_model, steps, epochs, new=base is None)
    training |= {
        "batch_tokens": batch_tokens,
        "max_length": length,
        "label_smoothing": 0.0,
        # So that one validation costs under a hundredth of the run.
        "valid_tokens": 1024 * round(min(max(0.02 * steps * batch_tokens / 1024, 4), 256)),
    }
    if base is None:
        training["learning_rate"] /= 2  # a translator's is too high for these blocks
    elif settings.training.get("lora_rank") and model.decoder_layers:
        training["learning_rate"] = DECODER_LORA_RATE
    return model, TrainingConfig(**training | settings.training)


@dataclass(frozen=True)
class _Budget:
    settings: Settings
    text_bytes: int
    runtime: Runtime
    ranks: int
    parts: dict[str, Any]
    predicted: float

    @property
    def stacks(self) -> tuple[str, str]:
        """The settings for the depth of the stack that the model has, and of the one that it lacks."""
        depths = "decoder_layers", "encoder_layers"
        return depths[::-1] if depths[0] in self.parts else depths

    @property
    def kind(self) -> str:
        return self.settings.training.get("vocabulary", "subword")

    @property
    def corpus_tokens(self) -> float:
        return self.text_bytes / (BYTES_PER_SUBWORD if self.kind == "subword" else 1)

    def shaped(self, shape: dict[str, Any]) -> ModelConfig:
        """With the user's settings. A translator's preset gives only sizes, as a rung of the ladder does."""
        given = self.settings.model
        if shape.get(self.stacks[1]) != 0:
            width = given.get("d_model", shape["d_model"])
            sizes = {"d_ff": 32 * math.ceil(2.5 * width / 32), "max_positions": 256} | shape
            shape = sizes | self.parts
        if "max_length" in self.settings.training:  # so that no position is left untrained
            shape = shape | {"max_positions": self.settings.training["max_length"]}
        if self.kind != "subword":
            shape = shape | {
                "vocab_size": FIXED_TOKENS + (MOST_CHARACTERS if self.kind == "character" else 0)
            }
        return ModelConfig(**shape | given)

    def largest_shape(self) -> ModelConfig:
        """The last shape on the ladder that should beat the one before it."""
        most_pieces = 512 * max(1, round(2 * self.text_bytes**0.5 / 512))  # so that each is seen often
        rungs = [dict(zip((self.stacks[0], *SHAPE_FIELDS), rung, strict=True)) for rung in LADDER]
        rungs = [rung | {"vocab_size": min(rung["vocab_size"], most_pieces)} for rung in rungs]
        rungs = [deep_enough(rung, self.settings.model) for rung in rungs]
        # A width of the user's takes the heads and the context that go with it.
        if width := self.settings.model.get("d_model"):
            return self.shaped(min(rungs, key=lambda rung: abs(rung["d_model"] - width)))
        fitting = (rung for rung in reversed(rungs) if self._can_train(rung))
        return self.shaped(next(fitting, rungs[0]))

    def outlook(self, model: ModelConfig, length: int, new: bool) -> tuple[int, float, float]:
        """The tokens in a batch, and the updates and epochs to expect."""
        given = self.settings.training
        steps, batch = given.get("steps"), 1024 * (model.d_model / 128) ** 1.5 if new else 2048
        if self.runtime.device.type == "cuda" and not steps:
            batch = max(batch, 16384 * self.ranks)  # smaller ones would leave it waiting
        batch = given.get("batch_tokens") or min(batch, self.corpus_tokens / 16)
        batch_tokens = length * max(1, int(batch // length))
        steps = expected_steps(
            given, batch_tokens * self._token_flops(model, length), self.runtime, self.ranks
        )
        return batch_tokens, steps, steps * batch_tokens / self.corpus_tokens

    def _can_train(self, rung: dict[str, Any]) -> bool:
        model = ModelConfig(**rung | self.parts, d_ff=rung["d_model"] * 5 // 2)
        batch_tokens, steps, _ = self.outlook(model, model.max_positions, new=True)
        parameters = self._token_flops(model, 1) / 6
        # Half of the twenty tokens a parameter that make the best use of a budget (Hoffmann et al. 2022).
        targets = self.predicted * steps * batch_tokens
        return targets >= 10 * parameters and parameters <= 4 * self.corpus_tokens

    def _token_flops(self, model: ModelConfig, length: int) -> float:
        if self.kind != "subword":  # most texts have few characters
            model = replace(model, vocab_size=FIXED_TOKENS)
        encoded = length if model.encoder_layers else 0
        return training_flops(model, encoded, length * self.predicted) / length
