"""`headwise export`: write a model for another runtime, run it there, and keep it only if it agrees."""

import dataclasses
import importlib.util
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from headwise.data.vocabulary import LearnedVocabulary
from headwise.decoding.runner import Runner
from headwise.engine.hardware import choose_runtime
from headwise.errors import HeadwiseError, missing_extra, unknown_name
from headwise.export import to_ctranslate2, to_firefox, to_transformers
from headwise.export.checking import Agreement, OwnDecoder, compare, sample_pairs, sample_passages
from headwise.export.interface import Format
from headwise.files import atomic, remove, rename, write_json
from headwise.pretrained.opening import open_model
from headwise.pretrained.stored import StoredModel
from headwise.tasks.table import TASKS

FORMATS: dict[str, Format] = {
    "ctranslate2": to_ctranslate2,
    "transformers": to_transformers,
    "firefox": to_firefox,
}
RECORD = "export.json"
MOST_DIFFERENCE = 0.01  # in a token's log-probability, in fp32; rounding gives a hundredth of this
MOST_INT8_LOSS = 0.1  # nats a token


@dataclass(frozen=True, kw_only=True)
class Exported:
    format: str
    runs_as: str  # the class that opens it in its runtime
    precision: str
    agreement: Agreement
    banned_tokens: tuple[str, ...]  # that a search should suppress
    notices: tuple[str, ...]


def export(
    model: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    format: str,
    precision: str = "auto",
    valid: Sequence[str | os.PathLike[str]] = (),
    source_lang: str | None = None,
    target_lang: str | None = None,
    encoding: str = "utf-8",
    overwrite: bool = False,
    threads: int | None = None,
) -> Exported:
    """The arguments are those of `headwise export`. `out` appears whole, or not at all."""
    writer, folder = _writer(format, precision), Path(out).resolve()
    precision = writer.PRECISIONS[0] if precision == "auto" else precision
    _check_destination(Path(out), Path(model), overwrite)
    runtime = choose_runtime("cpu", "fp32", threads, training=False)
    stored = open_model(model, vet=_require_exportable)
    _require_exportable(stored)
    paths = [os.fspath(path) for path in valid]
    if stored.config.encoder_layers:
        sample = sample_pairs(stored, paths, source_lang, target_lang, encoding)
    else:
        sample = sample_passages(stored, paths, encoding)

    with _replacing(folder, overwrite) as partial:
        written = writer.write(partial, stored, precision, [each.source for each in sample.examples])
        ours = OwnDecoder(Runner(stored.config, stored.weights, runtime), stored)
        theirs = writer.reopen(partial, stored, precision, runtime.threads)
        agreement = compare(stored, ours, theirs, sample)
        _require_agreement(agreement, format, precision)
        result = Exported(
            format=format,
            runs_as=written.runs_as,
            precision=precision,
            agreement=agreement,
            banned_tokens=_banned_spellings(stored),
            notices=written.notices,
        )
        write_json(partial / RECORD, dataclasses.asdict(result))
    return result


def _writer(format: str, precision: str) -> Format:
    if format not in FORMATS:
        raise unknown_name("format", format, FORMATS)
    if precision not in ("auto", *FORMATS[format].PRECISIONS):
        offered = " or ".join(FORMATS[format].PRECISIONS)
        raise HeadwiseError(f"An export to {format} has the precision {offered}, not {precision}.")
    if (package := FORMATS[format].RUNTIME) and importlib.util.find_spec(package) is None:
        raise missing_extra(package, "export")
    return FORMATS[format]


def _require_exportable(model: StoredModel) -> None:
    if model.task not in ("translation", "lm"):
        raise HeadwiseError(
            f"{model.name} is {TASKS[model.task].noun}, and only translators and language models can be "
            f"exported. Run it with `headwise {TASKS[model.task].command}`."
        )
    if isinstance(model.vocabulary, LearnedVocabulary) and len(model.languages.targets) > 1:
        raise HeadwiseError(
            f"{model.name} writes several languages, and an export would not know how to ask it for one. "
            "Make it the --teacher of a model for each direction, and export those."
        )


def _banned_spellings(model: StoredModel) -> tuple[str, ...]:
    pieces = model.vocabulary.pieces(target=True)
    return tuple(
        pieces[token] if token < len(pieces) else f"<unused{token}>" for token in model.tokens.banned
    )


def _check_destination(out: Path, model: Path, overwrite: bool) -> None:
    if not out.exists() or (out.is_dir() and not any(out.iterdir())):
        return
    if not (out / RECORD).is_file():
        raise HeadwiseError(f"{out} already exists, and is not an earlier export. Choose another --out.")
    if not overwrite:
        raise HeadwiseError(f"{out} already holds an export. Choose another --out, or add --overwrite.")
    if model.exists() and model.resolve().is_relative_to(out.resolve()):
        raise HeadwiseError(f"{out} holds the model that is being exported. Choose another --out.")


@contextmanager
def _replacing(folder: Path, overwrite: bool) -> Iterator[Path]:
    """An earlier export is deleted only once the new one is in its place."""
    earlier = folder.with_name(f"{folder.name}.{os.getpid()}.earlier")
    try:
        with atomic(folder) as partial:
            partial.mkdir(parents=True)
            yield partial
            if overwrite and (folder / RECORD).is_file():
                rename(folder, earlier)
    finally:
        if earlier.exists() and not folder.exists():
            rename(earlier, folder)
        remove(earlier)


def _require_agreement(agreement: Agreement, format: str, precision: str) -> None:
    """Each test is written as "not within", so that NaN fails it."""
    before, after = agreement.loss
    if precision == "int8" and not after - before <= MOST_INT8_LOSS:
        raise HeadwiseError(
            f"In {format}'s int8 the loss rises from {before:.3f} to {after:.3f} nats a token, "
            "so nothing was written. Export with --precision fp32."
        )
    if precision == "fp32" and not agreement.largest_difference <= MOST_DIFFERENCE:
        raise HeadwiseError(
            f"{format} does not compute this model as headwise does: a log-probability differs by "
            f"{agreement.largest_difference:.3g}, so nothing was written. Try the other --format."
        )
