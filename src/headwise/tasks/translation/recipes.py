"""The two recipes. Each turns the data's size, the budget and the user's settings into full configs."""

import math
from dataclasses import asdict, dataclass, replace
from typing import Any

from headwise.data.vocabulary import LearnedVocabulary
from headwise.decoding.beam import SearchConfig, require_used
from headwise.decoding.mask_predict import USUAL_PASSES
from headwise.engine.hardware import Runtime
from headwise.errors import HeadwiseError
from headwise.model.config import ModelConfig, preset_shape
from headwise.pretrained.stored import StoredModel
from headwise.tasks.recipes import continued_shape, optimization
from headwise.tasks.settings import Settings
from headwise.tasks.shapes import deep_enough
from headwise.tasks.translation.sizing import Resources
from headwise.training.config import TrainingConfig

Choices = tuple[dict[str, Any], dict[str, Any], dict[str, Any]]  # for the model, training and search

# What M2M100's layout and CTranslate2 hold exactly; they take the missing biases as zeros.
EXPORTABLE: dict[str, Any] = {
    "norm_placement": "pre",
    "norm_eps": 1e-5,
    "positions": "sinusoidal-halves",
    "attention_bias": False,
    "feed_forward_bias": False,
}


_DROPOUTS = "dropout", "embedding_dropout"


@dataclass(frozen=True)
class Plan:
    model: ModelConfig
    training: TrainingConfig
    search: SearchConfig


def make_plan(
    settings: Settings,
    text_bytes: int,
    runtime: Runtime,
    ranks: int,
    base: StoredModel | None = None,
    teacher: StoredModel | None = None,
    *,
    uses: float = 1,
    epochs_before: float | None = None,
) -> Plan:
    """`text_bytes` is the size of the training text, both sides together. An epoch is `uses` times that.

    With `epochs_before`, the base was new when it trained for so long, and goes on with a new model's recipe.
    """
    resources = Resources(text_bytes, runtime, ranks, settings.training, uses)
    if base is not None and epochs_before is not None:
        model, training, search = _further(settings, resources, base, teacher, epochs_before)
    elif base is not None:
        model, training, search = _continued(settings, resources, base)
    elif settings.recipe == "paper":
        model, training, search = _paper(settings)
    else:
        model, training, search = _fast(settings, resources, teacher)
    if teacher is not None:
        training["teacher_beam"] = teacher_search(settings)["beam"]
    shape = ModelConfig(**(model if base else model | settings.model))  # a base's have been fitted to it
    require_used(settings.search, shape)
    if settings.training.get("roughening") and base and not isinstance(base.vocabulary, LearnedVocabulary):
        raise HeadwiseError(
            f"roughening needs a vocabulary that headwise learnt, and {base.name} has another."
        )
    for name in "drop_misaligned", "r_drop":
        if settings.training.get(name) and shape.is_parallel:
            raise HeadwiseError(f"{name} is not for a mask-predict model. Leave it out.")
    if settings.training.get("r_drop") and not (
        shape.dropout or shape.embedding_dropout or shape.attention_dropout
    ):
        raise HeadwiseError(
            "r_drop compares two passes with different dropout, and this run has none. Set dropout too, or "
            "leave r_drop out."
        )
    training |= settings.training
    if teacher:  # its pairs are all aligned
        training["drop_misaligned"] = False
    return Plan(
        shape,
        TrainingConfig(**training),
        SearchConfig(**(search | settings.search)),
    )


def teacher_search(settings: Settings) -> dict[str, Any]:
    """Greedy targets are quick to make. A parallel student is meant to match its teacher's beam search."""
    beam = settings.training.get("teacher_beam", 4 if _is_parallel(settings) else 1)
    return {"beam": beam} | ({"mbr": mbr} if (mbr := settings.training.get("teacher_mbr")) else {})


def _is_parallel(settings: Settings) -> bool:
    return settings.model.get("decoding") == "mask-predict"


def _paper(settings: Settings) -> Choices:
    """The configs' defaults are the paper's, so only the length of the run is left to say."""
    preset = settings.preset or "base"
    # Checkpoints were 10 minutes apart, at 1.0 s an update for the big model and 0.4 s for the base.
    steps, average_last, gap = (300_000, 20, 600) if preset == "big" else (100_000, 5, 1500)
    training = {"average_last": average_last, "average_spacing": gap / steps}
    if "minutes" not in settings.training:
        training["steps"] = steps
    return preset_shape(preset), training | {"valid_examples": 3000}, {}


def _fast(
    settings: Settings, resources: Resources, teacher: StoredModel | None, epochs_before: float = 0
) -> Choices:
    if settings.preset:
        shape = preset_shape(settings.preset)
    else:
        # A parallel decoder takes a teacher for its simpler targets, and not so as to be smaller.
        larger = teacher.config if teacher and not _is_parallel(settings) else None
        shape = resources.largest_shape(larger)
        if not teacher and settings.model.keys() <= {"vocab_size", *_DROPOUTS}:  # other parts may need depth
            shape = resources.quickened(shape)
        shape = deep_enough(shape, settings.model)
    width = settings.model.get("d_model", shape["d_model"])
    shape = {"d_ff": 4 * width} | EXPORTABLE | shape
    batch_tokens, steps, epochs = resources.outlook(ModelConfig(**(shape | settings.model)))

    all_epochs = epochs + epochs_before
    if _is_parallel(settings):  # only the hidden half of each target teaches
        all_epochs /= 2
    # Text that is seen once cannot be overfitted, and the need for dropout grows with each doubling.
    least = 0.1 if settings.training.get("r_drop") else 0  # whose two passes differ by nothing else
    dropout = min(max(0.07 * math.log2(all_epochs / 1.6), least), 0.3)
    # A teacher's targets have less noise to fit.
    dropout = settings.model.get("dropout", round(dropout / 2 if teacher else dropout, 2))
    # While embeddings are small, the noise from dropping parts of the positions would drown the words.
    # Over many epochs, though, a model learns its corpus by heart unless they are dropped too.
    on_embeddings = min(round(max(0.15 * math.log2(all_epochs / 8), 0), 2), dropout)
    model = shape | {"dropout": dropout, "embedding_dropout": on_embeddings}
    training = optimization(settings, width, steps, epochs, new=True)
    training |= {"batch_tokens": batch_tokens, "batch_by_length": False, "initialization": "local"}
    # Altered pairs are cheap once the real ones repeat, but in a first epoch they take new ones' places.
    training["roughening"] = 0.0 if _is_parallel(settings) else round(min(0.06 * all_epochs, 0.3), 2)
    training["drop_misaligned"] = not _is_parallel(settings)
    search = {"passes": USUAL_PASSES} if _is_parallel(settings) else {"length_penalty": 1.0}
    return model, training, search | {"max_length_ratio": 2.0, "max_length_extra": 10}


def _further(
    settings: Settings, resources: Resources, base: StoredModel, teacher: StoredModel | None, epochs: float
) -> Choices:
    """The shape stays, and dropout is chosen again for all the epochs."""
    shape = {name: value for name, value in asdict(base.config).items() if name not in _DROPOUTS}
    dropouts = {name: value for name, value in settings.model.items() if name in _DROPOUTS}
    model, training, _ = _fast(replace(settings, model=shape | dropouts), resources, teacher, epochs)
    return model | shape | dropouts, training, dict(base.search)


def _continued(settings: Settings, resources: Resources, base: StoredModel) -> Choices:
    shape = continued_shape(base, settings)
    if resources.runtime.device.type != "cuda":  # many small updates go further than a few large ones
        small = {"batch_tokens": 256 * min(max(round(resources.corpus_tokens / 16 / 256), 1), 2)}
        resources = replace(resources, given=small | resources.given)
    batch_tokens, steps, epochs = resources.outlook(shape)
    training = optimization(settings, shape.d_model, steps, epochs, new=False, relative=True)
    training |= {"batch_tokens": batch_tokens, "batch_by_length": False, "label_smoothing": 0.0}
    # With a budget, validation only draws the curve. Without one, it chooses the weights.
    training["valid_examples"] = 64 if settings.training.keys() & {"steps", "minutes"} else 200
    return asdict(shape), training, dict(base.search)
