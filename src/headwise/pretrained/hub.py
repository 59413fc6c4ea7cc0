"""Finding a hub name in the Hugging Face cache, and downloading what it needs if it is not there."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

from headwise.errors import HeadwiseError
from headwise.files import read_json

_NAME = re.compile(r"(\w[\w.-]*)/(\w[\w.-]*)(?:@(\w[\w.-]*(?:/\w[\w.-]*)*))?")
WEIGHT_FILES = (  # in order of preference
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
CHAT_TEMPLATE, PREPROCESSOR = "chat_template.jinja", "preprocessor_config.json"
WORDPIECES, ADDED_TOKENS = "vocab.txt", "added_tokens.json"
CONFIG = "config.json"
_SETTINGS = ("generation_config.json", "tokenizer_config.json", CHAT_TEMPLATE, PREPROCESSOR)
_VOCABULARIES = (  # any one of these sets will do
    ("vocabulary.model",),
    ("tokenizer.json",),
    ("spiece.model",),
    ("vocab.json", "merges.txt"),
    ("sentencepiece.bpe.model",),
    ("vocab.json", "source.spm", "target.spm"),
    (WORDPIECES,),
)


def is_hub_name(name: str) -> bool:
    """Whether it is OWNER/NAME[@REVISION], and neither a path nor, as runs/modle might be, a mistyped one."""
    match = _NAME.fullmatch(name)
    if not match or Path(name).exists():
        return False
    return not Path(match[1]).is_dir() or _cached(name) is not None


def downloaded(name: str) -> Path | None:
    """The model's folder, if all of it is in the cache. This makes no network call."""
    folder = _cached(name)
    return folder if folder and _is_complete(folder) else None


def download_description(name: str) -> Path:
    """Fetch everything but the weights, and give the folder."""
    offered = _listing(name)
    if CONFIG not in offered:
        raise HeadwiseError(f"{name} has no {CONFIG} on the hub, so it is not a model that headwise opens.")
    folder = _download(name, name.partition("@")[2] or None, CONFIG).parent
    wanted = {*_SETTINGS, *chain(*_VOCABULARIES), "target_vocab.json", ADDED_TOKENS}
    for file in sorted(wanted & offered):
        _download(name, folder.name, file)
    return folder


def remote_shapes(name: str, folder: Path) -> dict[str, tuple[int, ...]]:
    """The tensors' shapes, from the headers of safetensors files on the hub. PyTorch files have no header."""
    from huggingface_hub import get_safetensors_metadata

    try:
        files = get_safetensors_metadata(name.partition("@")[0], revision=folder.name).files_metadata
    except Exception:  # whatever the cause, the shapes are checked again once the weights are here
        return {}
    return {key: tuple(tensor.shape) for file in files.values() for key, tensor in file.tensors.items()}


def download_weights(name: str, folder: Path) -> None:
    """Into the `folder` that `download_description` gave, and from the same commit."""
    offered = _listing(name)
    if file := next((file for file in WEIGHT_FILES if file in offered), None):
        _download(name, folder.name, file)
        for shard in weight_files(folder):
            if shard.name != file:
                _download(name, folder.name, shard.name)


def revision_of(folder: Path) -> str | None:
    """The commit, if the folder is a snapshot in a cache."""
    return folder.name if folder.parent.name == "snapshots" else None


def weight_files(folder: Path) -> list[Path]:
    """The one file of weights, or the shards that an index names; none if there is neither."""
    path = next((folder / name for name in WEIGHT_FILES if (folder / name).exists()), None)
    if path is None or path.suffix != ".json":
        return [path] if path else []
    places = read_json(path).get("weight_map")
    if not isinstance(places, dict):
        raise HeadwiseError(f"{path} is damaged: it has no weight_map.")
    shards = sorted(set(map(str, places.values())))
    for shard in shards:  # resolving the path would not do: the cache's files are links to another folder
        if not re.fullmatch(r"\w[\w.-]*", shard):
            raise HeadwiseError(f"{path} names the shard {shard!r}, which is not a file beside it.")
    return [folder / shard for shard in shards]


def _cached(name: str) -> Path | None:
    # The cache's layout is documented, and the library's own look-up takes a quarter of a second to import.
    from huggingface_hub.constants import HF_HUB_CACHE

    repository, _, revision = name.partition("@")
    home = Path(HF_HUB_CACHE, f"models--{repository.replace('/', '--')}")
    reference = home / "refs" / (revision or "main")
    commit = reference.read_text().strip() if reference.is_file() else revision
    folder = home / "snapshots" / commit
    return folder if commit and folder.is_dir() else None


def _is_complete(folder: Path) -> bool:
    weights = weight_files(folder)
    if not (weights and all(map(Path.exists, [folder / CONFIG, *weights]))):
        return False
    if any(all((folder / name).exists() for name in names) for names in _VOCABULARIES):
        return True
    # A model of pictures has no vocabulary. One of ours needs no more, and a published one its preprocessor.
    config = read_json(folder / CONFIG)
    if isinstance(shape := config.get("model"), dict):
        return bool(shape.get("image_size"))
    return config.get("model_type") == "vit" and (folder / PREPROCESSOR).exists()


def _listing(name: str) -> set[str]:
    """`snapshot_download` would list the repository's tree, which not every mirror of the hub serves."""
    from huggingface_hub import model_info

    repository, _, revision = name.partition("@")
    with _failures_explained(name):
        return {file.rfilename for file in model_info(repository, revision=revision or None).siblings or ()}


def _download(name: str, revision: str | None, file: str) -> Path:
    from huggingface_hub import hf_hub_download

    with _failures_explained(name):
        return Path(hf_hub_download(name.partition("@")[0], file, revision=revision))


@contextmanager
def _failures_explained(name: str) -> Iterator[None]:
    from huggingface_hub import errors

    repository, _, revision = name.partition("@")
    try:
        yield
    except errors.RevisionNotFoundError as error:
        raise HeadwiseError(f"{repository} has no revision {revision}. Check it on the hub.") from error
    except errors.RepositoryNotFoundError as error:
        raise HeadwiseError(
            f"{repository} is not a folder here, and the hub has no such model that you may read. "
            "Check the name; for a private or gated model, run `hf auth login`."
        ) from error
    except Exception as error:  # the network's exceptions change with the library's HTTP client
        cause = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
        raise HeadwiseError(
            f"{repository} is not a folder here, and it cannot be downloaded: {cause}. "
            "Check the name and the connection, or give a folder."
        ) from error
