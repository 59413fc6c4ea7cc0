"""A Marian model's files as a stored model: its weights, vocabulary, languages and way of searching."""

import hashlib
import re
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sentencepiece import SentencePieceProcessor

from headwise.data.piece_vocabulary import SOURCE_MODEL, TARGET_MODEL, PieceSide, PieceVocabulary
from headwise.errors import HeadwiseError
from headwise.languages import language_of_tag, plain_tag
from headwise.model.config import ModelConfig
from headwise.pretrained.directions import Languages, Marks, Route
from headwise.pretrained.lexicon import LexicalShortlist
from headwise.pretrained.marian import layout
from headwise.pretrained.marian.bundle import Bundle, pair_in, parse_yaml
from headwise.pretrained.marian.tensor_files import SETTINGS, read_bin, read_npz
from headwise.pretrained.stored import Origin, SpecialTokens, StoredModel
from headwise.pretrained.tensors import PublishedTensors
from headwise.pretrained.weight_map import mapped_weights
from headwise.schema import check_values

METADATA = "metadata.json"
OWN_SECTION = "headwise"  # of the metadata, in which an export keeps these fields of its StoredModel
OWN_FIELDS: dict[str, Any] = {"search": dict, "max_source_tokens": int, "doubt_limit": float}
ACTIVATION_SCALE = "_QuantMultA"  # ends the names of numbers that only Firefox's 8-bit products need
FIREFOX_SOURCE_TOKENS = 128  # Firefox cuts longer sentences
_END, _UNKNOWN = "</s>", "<unk>"


def read_marian(path: Path, name: str) -> StoredModel:
    bundle = Bundle(path)
    content = bundle.read(bundle.weights)
    config, tensors = _read_tensors(bundle, content)
    what = f"{bundle.shown(bundle.weights)} does not fit its own settings"
    weights = mapped_weights(config, layout.weight_map(config), tensors, (), what)
    vocabulary = _vocabulary(bundle, config)
    lexicon = read_shortlist(bundle)
    metadata = _metadata(bundle, content)
    try:
        own = check_values(OWN_FIELDS, dict(metadata.get(OWN_SECTION, {})), "setting")
    except (TypeError, ValueError, HeadwiseError) as error:
        raise HeadwiseError(f"{bundle.shown(METADATA)} is damaged: {error}") from error
    return StoredModel(
        name=name,
        task="translation",
        config=config,
        weights=weights,
        vocabulary=vocabulary,
        tokens=_tokens(vocabulary, config, bundle),
        languages=_languages(bundle, metadata, vocabulary),
        lexicon=lexicon,
        origin=Origin(name=name, family="marian"),
        **_usual_limits(config) | own,
    )


def read_shortlist(bundle: Bundle) -> LexicalShortlist | None:
    found = bundle.beside_weights("lex.*.bin")
    return LexicalShortlist.read(bundle.read(found[0]), bundle.shown(found[0])) if found else None


def _metadata(bundle: Bundle, weights: bytes) -> dict[str, Any]:
    """Its hash shows damage that a .bin cannot, and which of several models in a folder it describes."""
    if not bundle.find(METADATA):
        return {}
    metadata = parse_yaml(bundle.read(METADATA), bundle.shown(METADATA))
    if "hash" in metadata and metadata["hash"] == hashlib.sha256(weights).hexdigest():
        return metadata
    if len(bundle.models) > 1:
        return {}
    if "hash" in metadata:
        raise HeadwiseError(
            f"{bundle.shown(bundle.weights)} is damaged: its checksum is not the one in {METADATA}. "
            f"Download or copy it again. If you changed it on purpose, remove the hash from {METADATA}."
        )
    return metadata


def _read_tensors(bundle: Bundle, content: bytes) -> tuple[ModelConfig, PublishedTensors]:
    shown, read = bundle.shown(bundle.weights), read_npz if bundle.weights.endswith(".npz") else read_bin
    arrays = read(content, shown)
    if SETTINGS not in arrays:
        raise HeadwiseError(f"{shown} is not one of Marian's models: it has no {SETTINGS}.")
    settings = parse_yaml(arrays.pop(SETTINGS).tobytes().partition(b"\0")[0], f"The {SETTINGS} in {shown}")
    try:
        config = layout.read_config(settings)
    except HeadwiseError as error:
        raise HeadwiseError(f"{shown} cannot be used: {error}") from error
    tensors = {}
    for name in [name for name in arrays if not name.endswith(ACTIVATION_SCALE)]:
        array = arrays.pop(name)
        if array.dtype.kind != "f" or not np.isfinite(array).all():
            raise HeadwiseError(f"{shown} is damaged: {name} holds values that are not finite numbers.")
        ours = np.require(layout.our_way_round(name, array), np.float32, ["C", "WRITEABLE"])
        # Before 2019 an untied output matrix was stored as the others are, under another name.
        tensors[f"{name}t" if name == "decoder_ff_logit_out_W" else name] = torch.from_numpy(ours)
    return config, PublishedTensors({name: tuple(each.shape) for name, each in tensors.items()}, tensors)


def _usual_limits(config: ModelConfig) -> dict[str, Any]:
    """A model with Firefox's decoder is a distilled student, which Firefox runs greedily."""
    is_student = config.decoder_mixer == "ssru"
    return {
        "search": {"beam": 1 if is_student else 4, "max_length_ratio": 3.0, "max_length_extra": 10},
        "max_source_tokens": FIREFOX_SOURCE_TOKENS if is_student else 512,
    }


def _vocabulary(bundle: Bundle, config: ModelConfig) -> PieceVocabulary:
    files = bundle.vocabularies()
    if all(file.endswith(".spm") for file in files):
        sides = {file: PieceSide(_processor(bundle, file)) for file in dict.fromkeys(files)}
        source, target = (sides[file] for file in files)
    else:
        if not (bundle.find(SOURCE_MODEL) and bundle.find(TARGET_MODEL)):
            raise HeadwiseError(
                f"{bundle.place} has no {SOURCE_MODEL} and {TARGET_MODEL} to cut text with. "
                "Models that need Moses and subword-nmt, with a source.bpe, are not supported."
            )
        tables = {file: _table(bundle, file) for file in dict.fromkeys(files)}
        source = PieceSide(_processor(bundle, SOURCE_MODEL), tables[files[0]])
        target = PieceSide(_processor(bundle, TARGET_MODEL), tables[files[1]])
    rows = config.source_vocab_size or config.vocab_size, config.vocab_size
    for file, side, size in zip(files, (source, target), rows, strict=True):
        if side.size > size or (side.size < size and not side.table):  # --dim-vocabs may exceed a table
            raise HeadwiseError(
                f"{bundle.shown(file)} has {side.size:,} pieces, but {bundle.weights} has {size:,}: "
                "they are not from the same model."
            )
    return PieceVocabulary(source, target)


def _processor(bundle: Bundle, file: str) -> SentencePieceProcessor:
    processor = SentencePieceProcessor()
    try:
        processor.load_from_serialized_proto(bundle.read(file))
    except (RuntimeError, ValueError) as error:
        raise HeadwiseError(f"{bundle.shown(file)} is damaged, or is not a SentencePiece model.") from error
    return processor


def _table(bundle: Bundle, file: str) -> dict[str, int]:
    """YAML that gives each piece its id, or else one piece on each line."""
    content, shown = bundle.read(file), bundle.shown(file)
    damaged = HeadwiseError(f"{shown} is damaged: it should number pieces, {_END} and {_UNKNOWN} among them.")
    try:
        if file.endswith((".yml", ".yaml", ".json")):
            table = {piece: int(number) for piece, number in parse_yaml(content, shown, as_text=True).items()}
        else:
            table = {line.decode(): number for number, line in enumerate(content.splitlines())}
    except (TypeError, ValueError) as error:
        raise damaged from error
    if _END not in table or _UNKNOWN not in table or min(table.values()) < 0:
        raise damaged
    return table


def _tokens(vocabulary: PieceVocabulary, config: ModelConfig, bundle: Bundle) -> SpecialTokens:
    source_end, end = (
        side.table[_END] if side.table else side.processor.eos_id()
        for side in (vocabulary.source, vocabulary.target)
    )
    if source_end != end or end < 0:
        raise HeadwiseError(f"The vocabularies in {bundle.place} must both have {_END}, under one id.")
    target, banned = vocabulary.target, {vocabulary.unk_id, *range(len(vocabulary), config.vocab_size)}
    if not target.table:  # like Marian, never write a byte that would break a line
        controls = (f"<0x{byte:02X}>" for byte in range(32) if byte != ord("\t"))
        banned |= set(map(target.processor.piece_to_id, controls))
        banned |= set(filter(target.processor.is_control, range(target.size))) - {end}
    # Any token can start the decoder, which ignores it. Marian has none for padding.
    return SpecialTokens(start=(end,), eos=end, pad=-1, banned=tuple(sorted(banned)))


def _languages(bundle: Bundle, metadata: dict[str, Any], vocabulary: PieceVocabulary) -> Languages:
    stated = [metadata.get(key) for key in ("sourceLanguage", "targetLanguage")]
    sides = [[tag] if isinstance(tag, str) else [] for tag in stated]
    if not any(sides):
        sides = _languages_in_name(pair_in(bundle.weights)) or _languages_in_readme(bundle)
    sources, targets = ({plain_tag(tag) or tag: Marks() for tag in side} for side in sides)
    special = vocabulary.source.special_tokens
    marked = {token[2:-2]: Marks((number,)) for token, number in special.items() if token.startswith(">>")}
    if len(targets) != 1:  # a model with one target may still have marks, from the data that it shared
        targets = dict(sorted(marked.items()))
    return Languages((Route(sources, targets),))


def _languages_in_name(pair: str | None) -> list[list[str]]:
    """The one way, if there is one, to cut such as ende or hbsen into two languages."""
    cuts = [(pair[:at], pair[at:]) for at in range(2, len(pair) - 1)] if pair else []
    known = [cut for cut in cuts if all(map(language_of_tag, cut))]
    return [[tag] for tag in known[0]] if len(known) == 1 else []


def _languages_in_readme(bundle: Bundle) -> list[list[str]]:
    """OPUS-MT's lists them. In its first releases, only the address of the download names them."""
    text = bundle.read("README.md").decode(errors="replace") if bundle.find("README.md") else ""
    lists = [re.search(rf"(?m)^\* {side} language\(s\): (.+)", text) for side in ("source", "target")]
    if all(lists):
        return [match[1].split() for match in lists if match]
    address = re.search(r"/OPUS-MT-models/([a-z]{2})-([a-z]{2})/", text)
    return [[address[1]], [address[2]]] if address else [[], []]
