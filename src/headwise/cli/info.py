"""`headwise info`."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument

from headwise.cli import options

if TYPE_CHECKING:
    from headwise.model.config import ModelConfig
    from headwise.pretrained.stored import StoredModel

LABELS_SHOWN = 6


def info(
    model: Annotated[
        str,
        Argument(metavar="MODEL", help="A model folder, a hub name, or a preset such as base or gpt2."),
    ],
    as_json: options.Json = False,
) -> None:
    """Show a model's use, shape, parameters by part, and origin or training record."""
    from headwise.model.config import PRESETS, ModelConfig
    from headwise.model.costs import cache_bytes_per_token, parameters_by_part
    from headwise.pretrained.opening import open_model
    from headwise.tasks.card import record_rows
    from headwise.training.run_folder import RECORD, RunFolder

    folder = Path(model)
    stored = None if model in PRESETS and not folder.is_dir() else open_model(model, unfinished=True)
    shape = stored.config if stored else ModelConfig.preset(model)
    record = RunFolder(folder).record() if stored and (folder / RECORD).is_file() else None
    parts, cache = parameters_by_part(shape), cache_bytes_per_token(shape)
    total = sum(parts.values())
    if as_json:
        counts = {"parameters": total, "parameters_by_part": parts, "cache_bytes_per_token": cache}
        options.print_json(
            (_fields(stored) if stored else {})
            | {"model": dataclasses.asdict(shape)}
            | counts
            | {"training": record}
        )
        return

    sections = ({"Use": _rows(stored)} if stored else {}) | {
        "Shape": _shape_rows(shape),
        "Parameters": {
            name: f"{count:>11,}  {count / total:6.1%}" for name, count in (parts | {"total": total}).items()
        },
    }
    if record is not None:
        sections["Training"] = record_rows(record)
    for title, rows in sections.items():
        print(title)
        options.print_rows(rows, indent="  ")


def _shape_rows(shape: "ModelConfig") -> dict[str, str]:
    from headwise.model.costs import cache_bytes, cache_bytes_per_token

    depths = {"encoder": shape.encoder_layers, "decoder": shape.decoder_layers}
    mixers = {use: getattr(shape, f"{use}_mixer") for use, depth in depths.items() if depth}
    if all(depths.values()):
        mixers["cross"] = shape.cross_mixer
    alike, (d_k, d_v) = len(set(mixers.values())) == 1, shape.head_widths
    shared = "" if shape.kv_heads in (None, shape.heads) else f", sharing {shape.kv_heads} of keys and values"
    head_norms = ", and on queries and keys" if shape.qk_norm else ""
    rows = {
        "layers": ", ".join(f"{depth} {use}" for use, depth in depths.items() if depth),
        "mixers": next(iter(mixers.values()))
        if alike
        else "; ".join(f"{use}: {name}" for use, name in mixers.items()),
        "feed-forward": f"{shape.feed_forward}, with {shape.activation}",
        "norms": f"{shape.norm_placement}-norm, {shape.norm}{head_norms}",
        "widths": f"d_model {shape.d_model}, d_ff {shape.d_ff}",
        "heads": f"{shape.heads}{shared}, with d_k {d_k} and d_v {d_v}",
        "positions": f"{shape.positions}, up to {shape.max_positions:,}",
    }
    if shape.mel_bands:
        rows["sound"] = f"{shape.mel_bands} bands, in {shape.sound_positions:,} positions"
    if size := shape.image_size:
        rows["pictures"] = f"{size} × {size} × {shape.channels}, in patches of {shape.patch_size}"
    elif shape.source_vocab_size:
        rows["vocabulary"] = (
            f"{shape.source_vocab_size:,} for the source, {shape.vocab_size:,} for the target"
        )
    else:
        rows["vocabulary"] = f"{shape.vocab_size:,}{', tied' if shape.tie_embeddings else ''}"
    if not shape.decoder_layers:
        return rows | {"pooling": f"{shape.pooling}, then {shape.pooler}" if shape.pooler else shape.pooling}
    if shape.decoding == "mask-predict":  # which keeps nothing from one pass to the next
        return rows | {"decoding": shape.decoding}
    if shape.is_parallel:
        rows["decoding"] = f"{shape.decoding}, in blocks of {shape.block_tokens}"
    return rows | {
        "cache": f"{cache_bytes_per_token(shape):,} bytes a token, "
        f"and {cache_bytes(shape, shape.max_positions):,} at the last position, in fp32"
    }


def _fields(model: "StoredModel") -> dict[str, Any]:
    fields = {
        "task": model.task,
        "origin": model.origin and dataclasses.asdict(model.origin),
        "notices": model.notices,
    }
    if model.task == "lm":
        return fields | {"sampling": dict(model.sampling), "chat": model.chat is not None}
    if model.task == "speech":
        return fields | {"source_langs": _spoken(model)}
    if model.task != "translation":
        return fields | {"labels": model.details.get("labels", [])}
    sides = {"source_lang": model.languages.sources, "target_lang": model.languages.targets}
    return fields | {
        **{name: tags[0] if len(tags) == 1 else None for name, tags in sides.items()},
        **{f"{name}s": tags for name, tags in sides.items()},
        "search": _search(model),
    }


def _rows(model: "StoredModel") -> dict[str, str]:
    if model.task == "lm":
        rows = {
            "task": "language model, with a chat template" if model.chat else "language model",
            "context": f"{model.config.max_positions:,} tokens",
        } | ({"sampling": _listed(model.sampling)} if model.sampling else {})
    elif model.task == "speech":
        rows = {"task": "speech to text", "languages": ", ".join(_spoken(model))}
    elif model.task != "translation":
        rows = _predictor_rows(model)
    else:
        rows = {
            "languages": str(model.languages),
            "search": _listed(_search(model)),
            "longest source": f"{model.max_source_tokens:,} tokens; more are translated in pieces",
        }
    if origin := model.origin:
        revision = f", revision {origin.revision}" if origin.revision else ""
        rows["origin"] = f"{origin.name} ({origin.family}){revision}"
    return rows | ({"notices": " ".join(model.notices)} if model.notices else {})


def _spoken(model: "StoredModel") -> list[str]:
    return list(model.details["languages"]) or ["en"]


def _predictor_rows(model: "StoredModel") -> dict[str, str]:
    shape, labels = model.config, list(map(options.printable, model.details.get("labels", ())))
    has_head = shape.decoder_layers or shape.word_head or shape.labels
    rows = {"task": model.task if has_head else "none, since it has no head: for embeddings and fine-tuning"}
    if labels:
        shown = labels if len(labels) <= LABELS_SHOWN else [*labels[:LABELS_SHOWN], "..."]
        rows["labels"] = f"{len(labels):,}: {'; '.join(shown)}"
    if not (shape.image_size or shape.decoder_layers):
        rows["longest text"] = f"{shape.max_positions:,} tokens"
    return rows


def _search(model: "StoredModel") -> dict[str, Any]:
    from headwise.decoding.beam import SearchConfig, unused_settings
    from headwise.schema import build

    search = dataclasses.asdict(build(SearchConfig, model.search))
    return {name: value for name, value in search.items() if name not in unused_settings(model.config)}


def _listed(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{name} {value}" for name, value in values.items() if value is not None)
