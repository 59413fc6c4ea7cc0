"""How a conversion trains, given what was asked for and how well it starts."""

import math
from typing import Any

from headwise.attention import Positions
from headwise.engine.hardware import Runtime
from headwise.errors import HeadwiseError
from headwise.model.config import ModelConfig
from headwise.model.costs import parameters_by_part, training_flops, weightless
from headwise.tasks.recipes import expected_steps
from headwise.training.config import ADJUSTABLE, TrainingConfig

USUAL_CONTEXT, USUAL_STEPS, SHORTEST_CONTEXT = 1024, 300, 8
MATCHING_SHARE = 0.75  # of the budget. Each of these updates costs about half as much as a later one
# Shares of each tensor's size. An inherited layer has the less far to go, the smaller its error is.
INHERITED_RATE, RANDOM_RATE = 0.006, 0.03

_SETTINGS = (
    *("steps", "minutes", "seed", "max_length", "batch_tokens", "valid_tokens", "validate_every"),
    *("optimizer", "learning_rate", "relative_rate", "warmup_steps", "cooldown", "weight_decay"),
    *("adam_beta1", "adam_beta2", "adam_eps", "muon_momentum"),
    *(name for name in ADJUSTABLE if name != "sharded"),
)


def checked_context(given: dict[str, Any], *shapes: ModelConfig) -> int:
    """The length of a row. Settings that mean nothing here are refused too."""
    if unknown := next((name for name in given if name not in _SETTINGS), None):
        raise HeadwiseError(f"The setting {unknown} is not for a conversion. Leave it out.")
    most = min(shape.max_positions for shape in shapes)
    context = given.get("max_length", min(most, USUAL_CONTEXT))
    if not SHORTEST_CONTEXT <= context <= most:
        raise HeadwiseError(
            f"--context must be from {SHORTEST_CONTEXT} to the model's {most:,} tokens, not {context:,}."
        )
    return context


def training_plan(
    given: dict[str, Any], shape: ModelConfig, context: int, runtime: Runtime, ranks: int, error: float | None
) -> TrainingConfig:
    """`error` is the mean of the new layers', if they inherit their weights."""
    rate = RANDOM_RATE if error is None else INHERITED_RATE * math.sqrt(min(max(error, 1e-6), 1))
    plan: dict[str, Any] = {
        "steps": None if given.get("minutes") else USUAL_STEPS,
        "max_length": context,
        "batch_tokens": ranks * max(context, 16384 if runtime.device.type == "cuda" else 1024),
        "valid_tokens": 8192,
        "label_smoothing": 0.0,
        "schedule": "linear",
        "learning_rate": float(f"{rate:.2g}"),
        "relative_rate": True,
        "adam_eps": 1e-12,
    }
    updates = _expected_updates(TrainingConfig(**plan | given), shape, runtime, ranks)
    plan["warmup_steps"] = math.ceil(min(updates / 20, 50))
    return TrainingConfig(**plan | given)


def matching_share(original: ModelConfig, shape: ModelConfig) -> float:
    """None where positions that are added to the embeddings change, since the layers' inputs then do too."""
    schemes = (weightless(config).decoder.positions for config in (original, shape))
    moves_inputs = original.positions != shape.positions and any(
        each.defines("add", Positions) for each in schemes
    )
    return 0.0 if moves_inputs else MATCHING_SHARE


def token_flops(shape: ModelConfig, context: int) -> float:
    """The mean over both stages, if every layer is new. Only attention's weights get gradients."""
    output = 2 * shape.vocab_size * shape.d_model
    blocks = training_flops(shape, 0, context) / context / 3 - output  # in one pass forwards
    attention = 2 * parameters_by_part(shape).get("decoder self-attention", 0)
    matching, imitating = blocks + 3 * attention, 3 * blocks + attention + 3 * output
    return MATCHING_SHARE * matching + (1 - MATCHING_SHARE) * imitating


def _expected_updates(config: TrainingConfig, shape: ModelConfig, runtime: Runtime, ranks: int) -> float:
    step_flops = config.batch_tokens * token_flops(shape, config.max_length)
    return expected_steps({"steps": config.steps, "minutes": config.minutes}, step_flops, runtime, ranks)
