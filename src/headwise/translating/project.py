"""headwise.toml, which holds what a project would otherwise type after `headwise translate --update`."""

import os
import tomllib
from dataclasses import dataclass, field, replace
from glob import glob
from pathlib import Path
from typing import Any

from headwise import schema
from headwise.addresses import conceal
from headwise.data.streams import local_path
from headwise.documents.encodings import decode
from headwise.errors import HeadwiseError
from headwise.translating.file_kinds import is_local
from headwise.translating.order import Order, languages_in

PROJECT_NAME = "headwise.toml"
_LISTS = "target_langs", "memory", "reviews", "source"  # for each of which one string will do
_EXAMPLE = '[[files]]\nsource = "locales/en.json"\nout = "locales/{lang}.json"'


@dataclass(frozen=True)
class _Files:
    source: list[str] = field(default_factory=list)
    out: str | None = None
    target_langs: list[str] | None = None


@dataclass(frozen=True)
class _Settings:
    model: str | None = None
    models: dict[str, str] = field(default_factory=dict)  # by target language
    source_lang: str | None = None
    target_langs: list[str] = field(default_factory=list)
    glossary: str | None = None
    memory: list[str] = field(default_factory=list)
    reviews: list[str] = field(default_factory=list)
    formality: str | None = None
    instructions: str | None = None
    beam: int | None = None
    encoding: str = "utf-8"


class Project:
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            values = _with_lists(tomllib.loads(decode(path.read_bytes(), str(path))))
            entries = values.pop("files", [])
            if (
                not entries
                or not isinstance(entries, list)
                or not all(isinstance(each, dict) for each in entries)
            ):
                raise HeadwiseError(f"It names no files. Add a table for each, such as:\n{_EXAMPLE}")
            self._settings = schema.build(_Settings, values)
            self._files = [schema.build(_Files, _with_lists(entry)) for entry in entries]
            if not all(files.source for files in self._files):
                raise HeadwiseError(f"Each [[files]] needs a source, as in:\n{_EXAMPLE}")
            self._require_models_in_use()
        except OSError as error:
            raise HeadwiseError(f"Cannot read {path}: {error.strerror}.") from error
        except tomllib.TOMLDecodeError as error:
            raise HeadwiseError(f"{path} is not valid TOML: {error}.") from error
        except HeadwiseError as error:
            raise HeadwiseError(f"{path}: {error}") from error

    @classmethod
    def nearest(cls) -> "Project | None":
        """In the working folder or above it, within the repository."""
        for folder in (Path.cwd(), *Path.cwd().parents):
            if (folder / PROJECT_NAME).is_file():
                return cls(Path(os.path.relpath(folder / PROJECT_NAME)))
            if (folder / ".git").exists():
                break
        return None

    @property
    def reviews(self) -> list[str]:
        """A pattern may match nothing, as it will until the first review comes back."""
        folder = self.path.parent
        found = (sorted(glob(each, root_dir=folder, recursive=True)) for each in self._settings.reviews)  # noqa: PTH207
        return [self._path(name) for names in found for name in names]

    def orders(self, given: Order, target_langs: list[str]) -> list[Order]:
        """What is `given` on the command line comes first, and `target_langs` pick among the project's."""
        own = self._settings
        shared = replace(
            given,
            source_lang=given.source_lang or own.source_lang,
            glossary=given.glossary or (own.glossary and self._path(own.glossary)),
            memories=[*map(self._path, own.memory), *given.memories],
            formality=given.formality or own.formality,
            instructions=given.instructions or own.instructions,
            beam=own.beam if given.beam is None else given.beam,
            encoding=own.encoding if given.encoding == "utf-8" else given.encoding,
            home=self.path.parent,
        )
        orders = []
        for files in self._files:
            languages = target_langs or languages_in(own.target_langs)
            if files.target_langs is not None:
                languages = [
                    each for each in languages_in(files.target_langs) if each in (target_langs or [each])
                ]
                if not languages:
                    continue
            output = files.out and self._path(files.out) + ("/" if files.out.endswith("/") else "")
            order = replace(shared, names=list(map(self._path, files.source)), output=output)
            orders += order.for_each(languages, is_in_place=output is None)
        return [replace(each, model=given.model or self._model(each.target_lang)) for each in orders]

    def _require_models_in_use(self) -> None:
        """A misspelt language would quietly get another model."""
        lists = [self._settings.target_langs, *(files.target_langs or [] for files in self._files)]
        targets = languages_in(each for languages in lists for each in languages)
        if targets and (unused := [each for each in self._settings.models if each not in targets]):
            raise HeadwiseError(f"[models] has {unused[0]}, but the targets are {', '.join(targets)}.")

    def _model(self, target_lang: str | None) -> str | None:
        """Only a model's folder is a path."""
        name = self._settings.models.get(target_lang or "", self._settings.model)
        return name and (self._path(name) if os.path.lexists(self._path(name)) else conceal(name))

    def _path(self, name: str) -> str:
        return os.path.normpath(self.path.parent / local_path(name)) if is_local(name) else conceal(name)


def _with_lists(values: dict[str, Any]) -> dict[str, Any]:
    """Keys may be spelled with hyphens, as the flags are."""
    values = {key.replace("-", "_"): value for key, value in values.items()}
    return {
        key: [value] if key in _LISTS and isinstance(value, str) else value for key, value in values.items()
    }
