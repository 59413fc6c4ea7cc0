"""`headwise evaluate`."""

import dataclasses
import sys
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from headwise.cli import options
from headwise.cli.progress import Pace
from headwise.errors import HeadwiseError
from headwise.tasks.predictor import Predictor

if TYPE_CHECKING:
    from headwise.tasks.lm.language_model import LanguageModel
    from headwise.tasks.lm.scoring import TextScores
    from headwise.tasks.speech.scoring import WordErrors
    from headwise.tasks.speech.transcriber import Transcriber
    from headwise.tasks.translation.scoring import Scores


def evaluate(
    model: Annotated[
        str,
        Argument(
            metavar="MODEL",
            help="A model folder, a hub name, an endpoint, or a file of existing translations.",
        ),
    ],
    data: Annotated[
        list[str],
        Argument(metavar="DATA...", help="Test data, such as `train` reads for the model's task."),
    ],
    against: Annotated[
        str | None, Option(metavar="MODEL", help="Another model or file, to compare with.")
    ] = None,
    beam: options.Beam = None,
    raw: options.Raw = False,
    formality: options.Formality = None,
    instructions: options.Instructions = None,
    context: Annotated[
        int | None, Option(metavar="N", help="A language model's window. By default its own, up to 2,048.")
    ] = None,
    stride: Annotated[
        int | None, Option(metavar="N", help="How far that window moves. By default, half of it.")
    ] = None,
    assignments: options.Changes = None,
    as_json: options.Json = False,
    source_lang: options.SourceLang = None,
    target_lang: options.TargetLang = None,
    encoding: options.Encoding = "utf-8",
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    threads: options.Threads = None,
) -> None:
    """Score a translator or its output with BLEU and chrF, or any other model by its task's measure.

    A chat model is scored as a translator if it is given languages, or is compared with a translator.
    """
    from headwise.data.streams import local_path
    from headwise.pretrained.ensembles import member_names
    from headwise.pretrained.firefox import names_firefox
    from headwise.pretrained.hub import is_hub_name
    from headwise.translating.backends import names_backend

    names = [model] if against is None else [model, against]
    for name in names:
        is_named = is_hub_name(name) or names_backend(name) or names_firefox(name) or member_names(name)
        if not ("://" in name or local_path(name).exists() or is_named):
            raise HeadwiseError(f"There is no such file or folder as {name}. A hub name is OWNER/NAME.")
    settings, languages = options.read_assignments(assignments), (source_lang, target_lang)
    systems = _load(names, settings, languages, device, precision, threads)
    if formality or instructions:
        if not any(map(_is_chat, systems)):
            _refuse(
                {"--formality": formality, "--instructions": instructions},
                "anything but a chat model that translates",
            )
        systems = [each.instructed(formality, instructions) if _is_chat(each) else each for each in systems]
    if against and _is_scored_alone(systems[1]) and not _is_scored_alone(systems[0]):
        raise HeadwiseError(
            f"{against} cannot be compared with {model}. Run `headwise evaluate` on it alone."
        )
    if hasattr(systems[0], "transcribe"):
        unfit = {"--against": against, "--raw": raw or None, "--context": context, "--stride": stride}
        _refuse(unfit | {"--target-lang": target_lang}, "a transcriber")
        return _print_result(_score_speech(systems[0], data, encoding, source_lang, beam), as_json)
    if isinstance(systems[0], Predictor):
        unfit = {"--against": against, "--beam": beam, "--raw": raw or None, "--context": context}
        unfit |= {"--stride": stride, "--source-lang": source_lang, "--target-lang": target_lang}
        _refuse(unfit, "a parser, a classifier or a masked model")
        return _print_result(systems[0].evaluate_files(data, encoding), as_json)
    scorers = [each for each in systems if hasattr(each, "score")]
    if 0 < len(scorers) < len(names):
        raise HeadwiseError(
            f"Only one of {model} and {against} is a language model, so they cannot be compared. "
            "To score a chat model as a translator, give --source-lang and --target-lang."
        )
    strays: dict[str, object] = {"--context": context, "--stride": stride}
    strays["--set"] = (assignments or None) if isinstance(systems[0], str) else None
    if scorers:
        strays = {
            "--beam": beam,
            "--raw": raw or None,
            "--source-lang": source_lang,
            "--target-lang": target_lang,
        }
    _refuse(strays, "a language model" if scorers else "translations")

    if scorers:
        own, *others = (_score_text(scorer, data, encoding, context, stride) for scorer in scorers)
        other = others[0] if others else None
        if as_json:
            options.print_json(dataclasses.asdict(own) | {"against": other and dataclasses.asdict(other)})
        else:
            _print_text_scores(own, other, against)
        return
    from headwise.tasks.translation.evaluation import score_systems

    search = {"beam": beam, "raw": raw}
    scores = score_systems(systems, data, encoding, languages, search, options.print_notices)
    if as_json:
        options.print_json(dataclasses.asdict(scores))
    else:
        print_scores(scores, against)


def _is_scored_alone(model: object) -> bool:
    return isinstance(model, Predictor) or hasattr(model, "transcribe")


def _print_result(result: Any, as_json: bool) -> None:
    if as_json:
        options.print_json(dataclasses.asdict(result))
    else:
        options.print_rows(result.rows())


def _score_speech(
    transcriber: "Transcriber", data: list[str], encoding: str, source_lang: str | None, beam: int | None
) -> "WordErrors":
    from headwise.data.recordings import read_recordings
    from headwise.tasks.speech.scoring import score_recordings

    recordings = read_recordings(data, encoding)
    with Pace(lambda: len(recordings), "recording", wanted=True) as pace:
        return score_recordings(transcriber, recordings, source_lang, beam, lambda: pace.advance(1, 1))


def _is_chat(model: object) -> bool:
    from headwise.translating.translator import Translator

    return isinstance(model, Translator) and model.backend.follows_instructions


def _refuse(strays: Mapping[str, object], kind: str) -> None:
    if flags := [flag for flag, value in strays.items() if value is not None]:
        raise HeadwiseError(f"{flags[0]} is not for {kind}. Leave it out.")


def _load(
    names: list[str],
    settings: dict[str, str],
    languages: tuple[str | None, str | None],
    device: str,
    precision: str,
    threads: int | None,
) -> list[Any]:
    """Each name's model, or for a file of translations the name itself. The `settings` are for the first."""
    from headwise.pretrained.ensembles import member_names
    from headwise.pretrained.firefox import ALL_PAIRS, names_firefox
    from headwise.pretrained.hub import is_hub_name
    from headwise.tasks.loading import is_chat_model, load
    from headwise.translating.backends import names_backend

    def task_of(name: str) -> str | None:
        if names_backend(name) or names_firefox(name) or _is_marian(Path(name)):
            return "translation"
        if not (Path(name).is_dir() or is_hub_name(name) or member_names(name)):
            return None
        from headwise.pretrained.opening import open_to_run

        stored = open_to_run(name)
        return "chat" if is_chat_model(stored) else stored.task

    tasks, systems = list(map(task_of, names)), list[Any]()
    chats_translate = any(languages) or "translation" in tasks
    for name, task, own in zip(names, tasks, [settings, {}], strict=False):
        if task == "chat":
            task = "translation" if chats_translate else "lm"
        if task is None:
            systems.append(name)
            continue
        if name == ALL_PAIRS and names_firefox(name):
            name = _firefox_for(*languages)
        # A perplexity is compared with published ones, to its last digits.
        exact = "fp32" if task == "lm" and precision == "auto" else precision
        systems.append(load(name, task=task, device=device, precision=exact, threads=threads, settings=own))
        options.print_notices(systems[-1].notices)
    return systems


def _is_marian(path: Path) -> bool:
    """A zip may hold translations instead."""
    from headwise.pretrained.marian.bundle import is_marian

    if path.suffix == ".zip" and zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            return any(name.endswith((".npz", ".bin", ".npz.gz", ".bin.gz")) for name in archive.namelist())
    return is_marian(path)


def _firefox_for(source_lang: str | None, target_lang: str | None) -> str:
    from headwise.pretrained.firefox.catalogue import name_for

    if not (source_lang and target_lang):
        raise HeadwiseError("firefox has many directions. Give --source-lang and --target-lang.")
    return name_for(source_lang, target_lang)


def _score_text(
    model: "LanguageModel", data: list[str], encoding: str, context: int | None, stride: int | None
) -> "TextScores":
    from rich.console import Console
    from rich.progress import Progress

    from headwise.data.monolingual import read_documents

    with Progress(console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()) as bar:
        task = bar.add_task("Scoring", total=1)
        return model.score(
            read_documents(data, encoding),
            context=context,
            stride=stride,
            progress=lambda share: bar.update(task, completed=share),
        )


def _print_text_scores(scores: "TextScores", other: "TextScores | None", against: str | None) -> None:
    documents = "1 document" if scores.documents == 1 else f"{scores.documents:,} documents"
    bound = "at most " if scores.is_bound else ""
    rows = {
        "text": f"{scores.tokens:,} tokens, {scores.bytes:,} bytes, {documents}",
        "window": f"{scores.context:,} tokens, stride {scores.stride:,}, {scores.precision}",
        "loss": f"{bound}{scores.loss:.4f} nats a token",
        "perplexity": f"{bound}{scores.perplexity:.2f}",
        "bits per byte": f"{bound}{scores.bits_per_byte:.4f}",
    }
    if other:  # only this figure compares two vocabularies
        rows["against"] = (
            f"{scores.bits_per_byte - other.bits_per_byte:+.4f} on the {other.bits_per_byte:.4f} "
            f"bits per byte of {against} ({other.context:,} tokens, stride {other.stride:,})"
        )
        if scores.is_bound or other.is_bound:
            rows["against"] += (
                "\nA diffusion model's figure is an upper bound, so it may be better than this."
            )
    options.print_rows(rows)


def print_scores(scores: "Scores", against: str | None = None) -> None:
    def figure(value: float, interval: tuple[float, float], signature: str) -> str:
        return f"{value:.2f}  (95%: {interval[0]:.2f} to {interval[1]:.2f})  {signature}"

    rows = {
        "sentences": f"{scores.sentences:,}",
        "BLEU": figure(scores.bleu, scores.bleu_interval, scores.bleu_signature),
        "chrF": figure(scores.chrf, scores.chrf_interval, scores.chrf_signature),
    }
    if scores.compound_split_bleu is not None:
        rows["compound-split BLEU"] = (
            f"{scores.compound_split_bleu:.2f}  (the 2017 paper's method; not sacreBLEU)"
        )
    if other := scores.against:
        for name, own, theirs, p in (
            ("BLEU", scores.bleu, other.bleu, other.bleu_p_value),
            ("chrF", scores.chrf, other.chrf, other.chrf_p_value),
        ):
            verdict = "no difference shown" if p >= 0.05 else "better" if own > theirs else "worse"
            rows[f"{name} against"] = (
                f"{own - theirs:+.2f} on the {theirs:.2f} of {against}: {verdict} (p = {p:.4f})"
            )
    options.print_rows(rows)
