"""The one way in for any MODEL: a folder of ours, a Hugging Face folder, a hub name or Marian's files."""

import os
from collections.abc import Callable
from itertools import chain
from pathlib import Path

from headwise.errors import HeadwiseError
from headwise.files import read_json
from headwise.model.folder import CONFIG
from headwise.pretrained import hub
from headwise.pretrained.directions import Marks
from headwise.pretrained.ensembles import joined, member_names
from headwise.pretrained.families import FAMILIES
from headwise.pretrained.firefox import names_firefox
from headwise.pretrained.marian.bundle import is_marian
from headwise.pretrained.marian.reading import read_marian
from headwise.pretrained.own import read_own
from headwise.pretrained.published import PublishedFolder, architectures_of
from headwise.pretrained.stored import StoredModel
from headwise.pretrained.tensors import PublishedTensors

_ADVICE = (
    "Give the --out folder of `headwise train`, a Hugging Face folder, a model of Firefox's or Marian's, "
    "or a hub name with its owner, such as google-t5/t5-small."
)


def open_model(
    model: str | os.PathLike[str],
    *,
    unfinished: bool = False,
    vet: Callable[[StoredModel], object] | None = None,
) -> StoredModel:
    """No weights are kept in memory. With `unfinished`, a folder of ours is opened without any.

    If weights must be downloaded, the model is first read without them, so that a refusal comes early.
    `vet` is then shown it, and may raise a refusal of its own.
    """
    name = os.fspath(model)
    if member_names(name):
        raise HeadwiseError(
            f"{name} is an ensemble, which can translate, be evaluated or served, or be a --teacher. "
            "Name one model."
        )
    if names_firefox(name):
        from headwise.pretrained.firefox import cache, catalogue

        return read_marian(cache.fetch(catalogue.release_named(name)), name)
    folder = hub.downloaded(name) if hub.is_hub_name(name) else Path(name)
    if folder is None:
        folder = hub.download_description(name)
        described = _read(folder, name, False, lambda: PublishedTensors(hub.remote_shapes(name, folder)))
        if vet:
            vet(described)
        hub.download_weights(name, folder)
    return _read(folder, name, not unfinished, lambda: PublishedTensors.open(folder))


def open_to_run(
    model: str | os.PathLike[str], vet: Callable[[StoredModel], object] | None = None
) -> StoredModel:
    """As `open_model`, for a caller that can run an ensemble too."""
    if names := member_names(os.fspath(model)):
        return joined([open_model(name, vet=vet) for name in names], os.fspath(model))
    return open_model(model, vet=vet)


def _read(folder: Path, name: str, own_weights: bool, tensors: Callable[[], PublishedTensors]) -> StoredModel:
    if not (folder / CONFIG).is_file():
        if is_marian(folder):
            return read_marian(folder, name)
        reason = f"it has no {CONFIG}" if folder.is_dir() else "there is no such folder"
        raise HeadwiseError(
            f"{name} is not a model: {'it is a file' if folder.is_file() else reason}. {_ADVICE}"
        )
    if reader := _reader(folder, name):
        stored = reader(PublishedFolder(folder, name, tensors()))
    else:
        stored = read_own(folder, name, weights=own_weights)
    _check_tokens(stored)
    return stored


def _check_tokens(model: StoredModel) -> None:
    """Every id that the settings name must have a row in the table that it meets."""
    config, tokens, routes = model.config, model.tokens, model.languages.routes
    marks = sum(
        (each for route in routes for each in (*route.sources.values(), *route.targets.values())), Marks()
    )
    foreign = chain.from_iterable(model.languages.foreign.values())
    written = *tokens.start, *tokens.ends, *tokens.banned, *foreign, *marks.forced, tokens.mask or 0
    before, after = tokens.around_source(marks)
    source_size = config.source_vocab_size or config.vocab_size
    for ids, size in (written, config.vocab_size), (before + after, source_size):
        if strays := [token for token in ids if not 0 <= token < size]:
            raise HeadwiseError(
                f"{model.name} does not fit its {CONFIG}: "
                f"the token {strays[0]} is outside vocab_size ({size:,})."
            )
    if config.encoder_layers and config.decoder_layers and not tokens.start:
        raise HeadwiseError(f"The {CONFIG} of {model.name} names no token for the decoder to start from.")
    if tokens.mask in (*tokens.source_start, tokens.eos):
        raise HeadwiseError(f"In the {CONFIG} of {model.name}, the mask is a token that frames every text.")


def _reader(folder: Path, name: str) -> Callable[[PublishedFolder], StoredModel] | None:
    """The reader for the folder's family, or None if the folder is one of ours."""
    document = read_json(folder / CONFIG)
    if "format_version" in document:
        return None
    if "model_type" not in document:
        raise HeadwiseError(
            f"{name} is not a model: its {CONFIG} has neither a format_version nor a model_type. {_ADVICE}"
        )
    kind = str(document["model_type"])
    if kind not in FAMILIES:
        raise HeadwiseError(f"{name} has the model_type {kind!r}. headwise reads {', '.join(FAMILIES)}.")
    family = FAMILIES[kind]
    for architecture in architectures_of(document):
        if architecture not in family.ARCHITECTURES:
            raise HeadwiseError(
                f"{name} is a {architecture}. headwise reads {', '.join(family.ARCHITECTURES)}."
            )
    return family.read
