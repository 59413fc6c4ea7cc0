"""`headwise.load`: open any model, and give it to the class that does its task.

An endpoint needs no PyTorch, so what does is imported on use.
"""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal, overload

from headwise.errors import HeadwiseError, unknown_name
from headwise.pretrained import hub
from headwise.pretrained.firefox import ALL_PAIRS, names_firefox
from headwise.schema import build, check_types, field_names
from headwise.tasks.table import TASKS, opener_for, wrong_task
from headwise.translating.backends import endpoint_in, open_backend
from headwise.translating.translator import Translator

if TYPE_CHECKING:
    from headwise.engine.hardware import Runtime
    from headwise.pretrained.stored import StoredModel
    from headwise.tasks.encoder.classification.classifier import Classifier
    from headwise.tasks.encoder.masked.model import MaskedModel
    from headwise.tasks.lm.language_model import LanguageModel
    from headwise.tasks.parsing.parser import Parser
    from headwise.tasks.speech.transcriber import Transcriber


@overload
def load(*, source_lang: str, target_lang: str, **options: Any) -> Translator: ...
@overload
def load(model: str | os.PathLike[str], *, task: Literal["translation"], **options: Any) -> Translator: ...
@overload
def load(model: str | os.PathLike[str], *, task: Literal["lm"], **options: Any) -> "LanguageModel": ...
@overload
def load(model: str | os.PathLike[str], *, task: Literal["parsing"], **options: Any) -> "Parser": ...
@overload
def load(model: str | os.PathLike[str], *, task: Literal["masked"], **options: Any) -> "MaskedModel": ...
@overload
def load(
    model: str | os.PathLike[str], *, task: Literal["classification"], **options: Any
) -> "Classifier": ...
@overload
def load(model: str | os.PathLike[str], *, task: Literal["speech"], **options: Any) -> "Transcriber": ...
@overload
def load(model: str | os.PathLike[str], *, task: str | None = None, **options: Any) -> Any: ...
def load(  # type: ignore[misc]  # the overloads abbreviate the options
    model: str | os.PathLike[str] | None = None,
    *,
    task: str | None = None,
    source_lang: str | None = None,
    target_lang: str | None = None,
    device: str = "auto",
    precision: str = "auto",
    threads: int | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Any:
    """Open a headwise folder, a Hugging Face folder or a hub name such as "google-t5/t5-small".

    It gives a `Translator`, `LanguageModel`, `Parser`, `MaskedModel`, `Classifier` or `Transcriber`, by the
    model's own task; `task="lm"` lets a translator such as T5 take prompts, and `task="translation"` makes a
    translator of a chat model. An OpenAI-compatible endpoint, named as "NAME@URL", is a translator too.
    `threads` sets PyTorch's thread count in the whole process. `settings` change the model in any way that
    its weights still fit, such as `{"positions": "yarn(factor=4)"}`.

    With no `model`, Firefox's translator from `source_lang` into `target_lang` is downloaded, once.
    """
    if task is not None and task not in TASKS:
        raise unknown_name("task", task, TASKS)
    model = _named(model, source_lang, target_lang)
    if task in (None, "translation") and (translator := open_backend(model, settings)):
        return translator
    if endpoint_in(model):
        raise HeadwiseError("An endpoint can only translate. Use it with `translate`, `evaluate` or `serve`.")
    from headwise.engine.hardware import choose_runtime
    from headwise.pretrained.opening import open_to_run

    changes = dict(settings or {})
    prompt = changes.pop("prompt", None)
    runtime = choose_runtime(device, precision, threads, training=False)
    if names_firefox(model):
        from headwise.tasks.translation.firefox import open_firefox

        if task not in (None, "translation"):
            raise wrong_task(os.fspath(model), "translation", TASKS[task].noun)
        return open_firefox(
            os.fspath(model), lambda stored: for_task(with_settings(stored, changes), runtime, None, prompt)
        )
    stored = open_to_run(model, vet=lambda described: _require_task(with_settings(described, changes), task))
    return for_task(with_settings(stored, changes), runtime, task, prompt)


def _named(
    model: str | os.PathLike[str] | None, source_lang: str | None, target_lang: str | None
) -> str | os.PathLike[str]:
    if model is None or (model == ALL_PAIRS and names_firefox(model) and source_lang):
        if not (source_lang and target_lang):
            raise HeadwiseError("Name a model, or give both source_lang and target_lang to have one chosen.")
        from headwise.pretrained.firefox.catalogue import name_for

        return name_for(source_lang, target_lang)
    if source_lang or target_lang:
        raise HeadwiseError("Here the languages only choose a model. With a model, give them to `translate`.")
    return model


def download_translator(model: str, source_lang: str | None, target_lang: str | None) -> None:
    """Fetch a hub model that is not in the cache yet, unless it lacks these languages."""

    def vet(described: "StoredModel") -> None:
        _require_task(described, "translation")
        if described.languages.routes:
            described.languages.matching(source_lang, target_lang, model)

    if hub.is_hub_name(model) and not hub.downloaded(model):
        from headwise.pretrained.opening import open_model

        open_model(model, vet=vet)


def with_settings(stored: "StoredModel", settings: Mapping[str, Any] | None) -> "StoredModel":
    from headwise.decoding.beam import SearchConfig, require_used
    from headwise.model.changes import changed_config

    changes = dict(settings or {})
    if stored.task == "translation":
        asked = check_types(
            SearchConfig, {n: changes.pop(n) for n in field_names(SearchConfig) if n in changes}
        )
        require_used(asked, stored.config)
        if asked:
            greedy = {"beam": 1} if asked.get("jacobi") else {}
            stored = replace(stored, search={**stored.search, **greedy, **asked})
            build(SearchConfig, stored.search)
    if changes and stored.partners:
        raise HeadwiseError(
            f"An ensemble takes only the settings of its search, and not {next(iter(changes))}."
        )
    return replace(stored, config=changed_config(stored.config, changes, stored.name)) if changes else stored


def for_task(
    stored: "StoredModel", runtime: "Runtime", task: str | None = None, prompt: str | None = None
) -> Any:
    """`prompt` names the way to ask a chat model for a translation."""
    _require_task(stored, task)
    if task == "translation" and is_chat_model(stored):
        from headwise.tasks.lm.translating import LocalChat

        return Translator(LocalChat(for_task(stored, runtime), prompt))
    if prompt is not None:
        raise HeadwiseError("The setting prompt is only for a chat model that translates. Leave it out.")
    return opener_for(task or stored.task)(stored, runtime)


def is_chat_model(stored: "StoredModel") -> bool:
    return stored.task == "lm" and stored.chat is not None


def _require_task(stored: "StoredModel", task: str | None) -> None:
    does_both = (stored.task == "translation" and not stored.partners) or is_chat_model(stored)
    if task not in (None, stored.task) and not (does_both and task in ("translation", "lm")):
        raise wrong_task(stored.name, stored.task, TASKS[task].noun)
