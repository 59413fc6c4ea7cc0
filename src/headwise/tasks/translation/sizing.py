"""How large a model the data and the budget can train. Estimates to a factor of two are enough."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from headwise.engine.hardware import Runtime
from headwise.model.config import ModelConfig
from headwise.model.costs import training_flops
from headwise.tasks.recipes import expected_steps

SHAPE_FIELDS = "encoder_layers", "decoder_layers", "d_model", "heads", "vocab_size"
# Decoders are mostly shallower than encoders, which costs little quality and translates faster.
LADDER = [
    (3, 2, 128, 4, 4000),
    (4, 2, 192, 4, 6000),
    (4, 2, 256, 4, 8000),
    (6, 3, 384, 6, 16000),
    (6, 6, 512, 8, 32000),
    (12, 6, 768, 12, 32000),
]
QUICKEST = {"encoder_layers": 1, "decoder_layers": 1}
STUDENT_DECODER_LAYERS = 2
STUDENT_SHARE = 1 / 5  # the most of its teacher's arithmetic that a student may need
BYTES_PER_TOKEN, SENTENCE_TOKENS = 4, 25


class Outlook(NamedTuple):
    """The training that a shape would get."""

    batch_tokens: int
    steps: float
    epochs: float

    @property
    def tokens(self) -> float:
        return self.steps * self.batch_tokens


@dataclass(frozen=True)
class Resources:
    text_bytes: int  # of the training text, both sides together
    runtime: Runtime
    ranks: int
    given: dict[str, Any]  # the user's training settings, the budget among them
    uses: float = 1  # of the text in an epoch: 2 for both directions

    @property
    def corpus_tokens(self) -> float:
        return self.uses * self.text_bytes / 2 / BYTES_PER_TOKEN

    def largest_shape(self, teacher: ModelConfig | None = None) -> dict[str, Any]:
        """The last shape on the ladder that should beat the one before it."""
        most_pieces = 500 * max(2, round(2 * self.text_bytes**0.5 / 500))  # so that each is seen often
        shapes = [
            dict(zip(SHAPE_FIELDS, (*rest, min(pieces, most_pieces)), strict=True))
            for *rest, pieces in LADDER
        ]
        if teacher is not None:
            shapes, most = [_as_student(shape) for shape in shapes], STUDENT_SHARE * _token_flops(teacher)
            shapes = [shape for shape in shapes if _token_flops(_config(shape)) <= most] or shapes[:1]
        return next((shape for shape in reversed(shapes) if self._can_train(shape)), shapes[0])

    def quickened(self, shape: dict[str, Any]) -> dict[str, Any]:
        """Further layers repay their time only once there is a token for each parameter."""
        model = _config(shape)
        is_rushed = "minutes" in self.given and self.outlook(model).tokens < _token_flops(model) / 6
        return shape | QUICKEST if is_rushed and shape["d_model"] == LADDER[0][2] else shape

    def outlook(self, model: ModelConfig) -> Outlook:
        steps, batch = self.given.get("steps"), 1024 * (model.d_model / 128) ** 1.5
        if self.runtime.device.type == "cuda" and not steps:
            batch = max(batch, 8192 * self.ranks)  # smaller ones would leave it waiting
        batch = min(batch, self.corpus_tokens / 16)
        batch_tokens = self.given.get("batch_tokens") or 256 * max(1, round(batch / 256))
        passes = 2 if self.given.get("r_drop") else 1
        step_flops = passes * batch_tokens * _token_flops(model)
        steps = expected_steps(self.given, step_flops, self.runtime, self.ranks)
        return Outlook(batch_tokens, steps, steps * batch_tokens / self.corpus_tokens)

    def _can_train(self, shape: dict[str, Any]) -> bool:
        model = _config(shape)
        outlook, parameters = self.outlook(model), _token_flops(model) / 6
        # Under one token a parameter for the second shape, rising to about ten for the largest.
        tokens_needed = parameters * 0.7 * (parameters / 3e6) ** 0.7
        return outlook.tokens >= tokens_needed and parameters <= 16 * self.corpus_tokens


def _as_student(shape: dict[str, Any]) -> dict[str, Any]:
    """Decoder layers move to the encoder, which runs once for a sentence and not once for each token."""
    layers = shape["encoder_layers"] + shape["decoder_layers"]
    return shape | {
        "encoder_layers": layers - STUDENT_DECODER_LAYERS,
        "decoder_layers": STUDENT_DECODER_LAYERS,
    }


def _config(shape: dict[str, Any]) -> ModelConfig:
    return ModelConfig(**shape, d_ff=4 * shape["d_model"])


def _token_flops(model: ModelConfig) -> float:
    return training_flops(model, SENTENCE_TOKENS, SENTENCE_TOKENS) / SENTENCE_TOKENS
