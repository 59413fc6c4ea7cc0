"""Our own folders as stored models, in both directions."""

import dataclasses
from pathlib import Path
from typing import Any

from headwise.data.vocabularies import NoVocabulary, reopen_vocabulary
from headwise.data.vocabulary import VOCABULARY, LearnedVocabulary
from headwise.errors import HeadwiseError
from headwise.files import checksum
from headwise.model.config import ModelConfig
from headwise.model.folder import CONFIG, WEIGHTS, read_config, read_weights, write_config, write_tensors
from headwise.model.screen import SHORTLIST, read_screens
from headwise.pretrained.directions import Languages
from headwise.pretrained.stored import ChatTemplate, Origin, SpecialTokens, StoredModel
from headwise.schema import build, check_values

_TASK_FIELDS: dict[str, dict[str, Any]] = {
    "translation": {"max_source_tokens": int, "search": dict, "doubt_limit": float},
    "lm": {"sampling": dict},
}
_TASKS_WITH_DETAILS = ("masked", "classification", "parsing")


def read_own(folder: Path, name: str, weights: bool = True) -> StoredModel:
    config, document = read_config(folder)
    if "task" in document and str(document["task"]) not in (*_TASK_FIELDS, *_TASKS_WITH_DETAILS):
        raise HeadwiseError(
            f"{name} is for the task {document['task']!r}, which this headwise lacks. Upgrade it."
        )
    vocabulary = NoVocabulary() if config.image_size else reopen_vocabulary(folder)
    if isinstance(vocabulary, LearnedVocabulary) and len(vocabulary) != config.vocab_size:
        raise HeadwiseError(
            f"{folder / VOCABULARY} has {len(vocabulary):,} pieces but the model has {config.vocab_size:,}: "
            "they come from different runs."
        )
    if "vocabulary_crc32" in document and not _is_intact(folder / VOCABULARY, document["vocabulary_crc32"]):
        raise HeadwiseError(
            f"{folder / VOCABULARY} is damaged, or is not this model's. Restore it from a copy."
        )
    try:
        described = _describe(document, config)
    except KeyError as error:
        raise HeadwiseError(f"{folder / CONFIG} does not describe a model: it lacks {error}.") from error
    except (AttributeError, TypeError, ValueError, HeadwiseError) as error:
        raise HeadwiseError(f"{folder / CONFIG} does not describe a model: {error}") from error
    tensors = read_weights(folder, config) if weights else {}
    screens = read_screens(folder, config) if weights else {}
    if screens is None:
        described["notices"] = (f"{folder / SHORTLIST} was made for other weights, and is not used.",)
    described["screens"] = screens or {}
    return StoredModel(name=name, config=config, weights=tensors, vocabulary=vocabulary, **described)


def write_own(folder: Path, model: StoredModel) -> None:
    """Make `folder` a complete model, with whatever vocabulary and language marks it came with."""
    write_tensors(folder / WEIGHTS, model.weights)
    write_description(folder, model)


def write_description(folder: Path, model: StoredModel) -> None:
    """All but the weights: what a training run can write before it starts."""
    model.vocabulary.save_into(folder)
    parts: dict[str, Any] = {"tokens": model.tokens, "chat": model.chat, "origin": model.origin}
    section: dict[str, Any] = (
        {"sampling": dict(model.sampling)} if model.task == "lm" else dict(model.details)
    )
    if model.task == "translation":
        parts["languages"] = model.languages
        section = {"max_source_tokens": model.max_source_tokens, "search": dict(model.search)}
        if model.doubt_limit is not None:
            section["doubt_limit"] = model.doubt_limit
    described: dict[str, Any] = {name: dataclasses.asdict(part) for name, part in parts.items() if part}
    if isinstance(model.vocabulary, LearnedVocabulary):
        described["vocabulary_crc32"] = checksum(folder / VOCABULARY)
    write_config(folder, model.config, task=model.task, **{model.task: section}, **described)


def own_tokens(vocabulary: LearnedVocabulary) -> SpecialTokens:
    banned = tuple(vocabulary.unwritable_ids)
    return SpecialTokens(
        start=(vocabulary.bos_id,), eos=vocabulary.eos_id, pad=vocabulary.pad_id, banned=banned
    )


def own_masking_tokens(vocabulary: LearnedVocabulary) -> SpecialTokens:
    return dataclasses.replace(own_tokens(vocabulary), mask=vocabulary.pieces().index("<mask>"))


def own_encoder_tokens(vocabulary: LearnedVocabulary) -> SpecialTokens:
    """A text is framed as <s> ... </s>, and its first token stands for all of it."""
    tokens = own_masking_tokens(vocabulary)
    return dataclasses.replace(
        tokens, start=(), source_start=tokens.start, banned=(*tokens.banned, tokens.eos)
    )


def _is_intact(path: Path, crc: object) -> bool:
    return path.is_file() and checksum(path) == crc


def _describe(document: dict[str, Any], config: ModelConfig) -> dict[str, Any]:
    task, tokens = document["task"], build(SpecialTokens, document["tokens"])
    if config.is_parallel and tokens.mask is None:
        raise HeadwiseError(f"its decoding is {config.decoding}, but it names no mask token.")
    described = {"task": task, "tokens": tokens} | {
        name: build(kind, document[name])
        for name, kind in (("chat", ChatTemplate), ("origin", Origin))
        if name in document
    }
    if task in _TASKS_WITH_DETAILS:
        return described | {"details": dict(document[task])}
    section = check_values(_TASK_FIELDS[task], document[task], "setting")
    if task == "lm":
        return described | section
    return described | {
        "languages": build(Languages, document["languages"]),
        "search": section.get("search", {}),
        "doubt_limit": section.get("doubt_limit"),
        "max_source_tokens": min(
            section.get("max_source_tokens", config.max_positions), config.max_positions
        ),
    }
