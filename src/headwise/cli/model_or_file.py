"""Whether the first argument of `translate` is a MODEL, or already a FILE for the default translator."""

import zipfile
from pathlib import Path

from headwise.data.streams import local_path
from headwise.errors import HeadwiseError
from headwise.files import read_json
from headwise.pretrained.ensembles import member_names
from headwise.pretrained.firefox import ALL_PAIRS, names_firefox
from headwise.pretrained.hub import WEIGHT_FILES, is_hub_name
from headwise.pretrained.marian.bundle import is_marian
from headwise.translating.backends import names_backend
from headwise.translating.file_kinds import format_of, is_local

_WEIGHT_SUFFIXES = ".safetensors", ".gguf", ".onnx"
_CONFIG, _MODEL_KEYS = "config.json", {"format_version", "model_type"}
_BOTH_FLAGS = "give both --source-lang and --target-lang, and a model is chosen for you"


def model_and_files(
    arguments: list[str], source_lang: str | None, target_lang: str | None
) -> tuple[str, list[str]]:
    """Without both languages no model can be chosen, so the first argument must be one."""
    first, has_languages = (arguments[0] if arguments else "-"), bool(source_lang and target_lang)
    if not _is_input(first):
        could_be_either = has_languages and len(arguments) == 1
        if could_be_either and not (_is_model(first) or is_hub_name(first)):
            raise HeadwiseError(
                f"{first} is not a model: there is no such folder. Nor is it a file to translate. "
                "Check the name; a hub name has its owner, as in google-t5/t5-small."
            )
        if first != ALL_PAIRS or not names_firefox(first):
            return first, arguments[1:]
        arguments = arguments[1:]
        if not has_languages:
            raise HeadwiseError(f"{ALL_PAIRS} has many directions. Give --source-lang and --target-lang.")
    elif misplaced := next(filter(_is_model, arguments[1:]), None):
        raise HeadwiseError(f"{misplaced} is a model, and must come before the files. Put it first.")
    elif not has_languages:
        stated = f"{first} is not a model" if arguments else "No model is named"
        raise HeadwiseError(f"{stated}. Put a MODEL first; or {_BOTH_FLAGS}.")
    elif inner := _model_inside(first):
        raise HeadwiseError(
            f"{first} is not a model, but {inner} is. Name that as the MODEL; "
            f"or to translate the documents in {first}, put {ALL_PAIRS} first."
        )
    from headwise.pretrained.firefox.catalogue import name_for

    assert source_lang and target_lang
    return name_for(source_lang, target_lang), arguments


def _is_input(name: str) -> bool:
    """A missing docs/guide.md could be a hub name, but its suffix says that it is a mistyped file."""
    if _is_model(name):
        return False
    return not is_local(name) or local_path(name).exists() or format_of(name) is not None


def _is_model(name: str) -> bool:
    """Even a damaged one, or one of its files, so that its own error is shown and it is never translated."""
    if names_backend(name) or names_firefox(name):
        return True
    if members := member_names(name):
        return _is_model(members[0]) or (is_hub_name(members[0]) and not format_of(name))
    if not is_local(name):
        return False
    path = local_path(name)
    if path.is_dir():
        return _is_model_folder(path)
    if path.name == _CONFIG:
        return _is_model_folder(path.parent)
    return path.is_file() and (_holds_weights(path) or is_marian(path))


def _holds_weights(file: Path) -> bool:
    if file.suffix == ".pt":  # PyTorch's suffix is also Portuguese's
        return zipfile.is_zipfile(file)
    return file.suffix in _WEIGHT_SUFFIXES or file.name in WEIGHT_FILES


def _is_model_folder(folder: Path) -> bool:
    if any(map(_holds_weights, folder.iterdir())):
        return True
    try:  # a site or an app may have a config.json too
        return is_marian(folder) or not _MODEL_KEYS.isdisjoint(read_json(folder / _CONFIG))
    except HeadwiseError:
        return False


def _model_inside(name: str) -> Path | None:
    """As when runs is typed for runs/de."""
    inner = sorted(local_path(name).glob(f"*/{_CONFIG}")) if is_local(name) else []
    return next((each.parent for each in inner if _is_model_folder(each.parent)), None)
