"""How a model is trained. The defaults are the paper's (section 5)."""

from dataclasses import dataclass
from typing import Literal

from headwise.errors import HeadwiseError
from headwise.schema import require_fraction, require_not_negative, require_positive

# These change how a run is carried out and not what it computes, so they may differ when it resumes.
ADJUSTABLE = (
    "micro_batch_tokens",
    "activation_checkpointing",
    "checkpoint_seconds",
    "sharded",
    "compile",
    "tensorboard",
)


@dataclass(frozen=True, kw_only=True)
class TrainingConfig:
    # With neither budget, training stops when validation stops improving.
    steps: int | None = None
    minutes: float | None = None
    seed: int = 1

    vocabulary: Literal["subword", "character", "byte"] = "subword"  # what a new language model reads
    batch_tokens: int = 25000  # in one update, over all ranks
    batch_by_length: bool = True
    max_length: int = 256  # tokens a side, or in a language model's row
    label_smoothing: float = 0.1
    mask_share: float = 0.0  # of an encoder's tokens, hidden from it
    teacher_beam: int = 1  # with which a teacher translates the text
    teacher_mbr: int | None = None  # or the samples among which it chooses
    roughening: float = 0.0  # the share of a translator's pairs that are altered to be like real text
    drop_misaligned: bool = False  # let the model find the pairs that are not translations
    r_drop: float = 0.0  # the weight of the disagreement between two passes over each pair

    optimizer: Literal["adam", "muon"] = "adam"
    learning_rate: float | None = None  # the peak; by default the paper's (d_model × warmup_steps)^-0.5
    relative_rate: bool = False  # multiply each tensor's rate by the size that its weights began with
    schedule: Literal["inverse-sqrt", "linear"] = "inverse-sqrt"
    warmup_steps: int = 4000
    cooldown: float = 1.0  # the share of the budget over which the linear schedule falls to zero
    adam_beta1: float = 0.9
    adam_beta2: float = 0.98
    adam_eps: float = 1e-9
    muon_momentum: float = 0.95
    weight_decay: float = 0.0
    initialization: Literal["glorot", "identity", "local"] = "glorot"
    lora_rank: int | None = None  # freeze a trained model, and learn a change of this rank to each matrix

    average_last: int = 1  # snapshots averaged into the final model, the last weights among them
    average_spacing: float = 0.015  # the share of the budget between those snapshots
    validate_every: int | None = None  # updates; by default a few times in the budget
    valid_examples: int = 500  # the most that one validation uses
    valid_tokens: int = 65536  # the same, for a language model
    patience: int = 3  # validations in a row with no gain, before a run with no budget stops

    micro_batch_tokens: int | None = None  # in one pass on one device; by default what suits the device
    activation_checkpointing: bool = False  # keep only each block's input, and run the block again backwards
    checkpoint_seconds: float = 20.0
    sharded: bool = False  # under torchrun, FSDP in place of DDP
    compile: bool | None = None  # torch.compile; by default on CUDA only
    tensorboard: bool = False

    def __post_init__(self) -> None:
        require_positive(self, "steps", "minutes", "batch_tokens", "max_length", "micro_batch_tokens")
        require_positive(self, "learning_rate", "warmup_steps", "cooldown", "adam_eps")
        require_positive(self, "average_last", "average_spacing", "validate_every", "patience")
        require_positive(self, "valid_examples", "valid_tokens", "lora_rank", "teacher_beam", "teacher_mbr")
        require_not_negative(self, "seed", "weight_decay", "checkpoint_seconds", "r_drop")
        require_fraction(self, "label_smoothing", "mask_share", "adam_beta1", "adam_beta2", "muon_momentum")
        require_fraction(self, "roughening")
        if self.seed >= 2**63:
            raise HeadwiseError(f"Setting seed must be below 2^63, not {self.seed}.")
        if self.steps and self.minutes:
            raise HeadwiseError("Give --minutes or --steps, not both.")
        if self.lora_rank and self.optimizer == "muon":
            raise HeadwiseError("LoRA is trained by Adam. Leave out optimizer=muon, or lora_rank.")

    @property
    def has_budget(self) -> bool:
        return bool(self.steps or self.minutes)
