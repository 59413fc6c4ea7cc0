"""What would make a translator better: judged from the data's size before training, and its losses after."""

from collections.abc import Mapping

from headwise.data.staging.pairs import PairReport
from headwise.errors import HeadwiseError
from headwise.model.config import ModelConfig
from headwise.pretrained.firefox.catalogue import name_for

ENOUGH_BYTES = 3_000_000  # of both sides: about 25,000 short sentences
# The gap is the loss on validation pairs less that on training pairs, in nats a token.
SMALL_GAP, LARGE_GAP = 0.4, 1.3


def too_little(report: PairReport, both_directions: bool = False, monolingual: bool = False) -> str | None:
    """A warning, if a model that starts from nothing cannot become useful on this much."""
    if report.source_bytes + report.target_bytes >= ENOUGH_BYTES:
        return None
    flags = _published(report, both_directions) + ", and leave out --monolingual" * monolingual
    return (
        f"Warning: {report.train:,} pairs are few for a new translator, which will manage only sentences "
        f"very like them. Adapting a published one usually does far better: add {flags}."
    )


def _published(report: PairReport, both_directions: bool) -> str:
    many = "--from facebook/m2m100_418M"
    source, target = report.languages
    if both_directions or not (source and target and "en" in (source, target)) or "," in source + target:
        return many
    try:
        return f"--from {name_for(source, target)} if `headwise models` lists it, or else {many}"
    except HeadwiseError:
        return many


def outgrown(kept: ModelConfig, afresh: ModelConfig) -> str | None:
    """A warning, if a run that goes on has the budget for a larger shape than the one that it must keep."""
    layers = [shape.encoder_layers + shape.decoder_layers for shape in (kept, afresh)]
    if layers[1] * afresh.d_model**2 <= layers[0] * kept.d_model**2:
        return None
    return (
        f"Warning: this budget suits {afresh.encoder_layers}+{afresh.decoder_layers} layers of width "
        f"{afresh.d_model}, but going on keeps the model's shape. A new --out may give a better model."
    )


def describe(losses: Mapping[str, float]) -> str:
    seen, unseen = losses["training"], losses["validation"]
    facts = f"Its loss is {seen:.2f} on training pairs and {unseen:.2f} on new ones"
    if unseen - seen < SMALL_GAP:
        return f"{facts}, so it has more to learn from this data. Run the command again with a larger budget."
    if unseen - seen < LARGE_GAP:
        return f"{facts}. A larger budget would still help, and so would more pairs."
    return f"{facts}, so it is learning them by heart. More pairs would help far more than a larger budget."
