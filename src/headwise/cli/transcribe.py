"""`headwise transcribe`."""

import dataclasses
import json
import sys
from collections import Counter
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from headwise.cli import options
from headwise.cli.progress import Pace
from headwise.errors import HeadwiseError, unknown_name
from headwise.files import open_output, refuse_to_replace, require_writable

if TYPE_CHECKING:
    from headwise.tasks.speech.transcriber import Transcriber
    from headwise.tasks.speech.transcript import Transcript
    from headwise.translating.translator import Translator

FORMATS = "txt", "srt", "vtt", "json"


def transcribe(
    model: Annotated[
        str, Argument(metavar="MODEL", help="A Whisper folder, or a hub name such as openai/whisper-base.")
    ],
    audio: Annotated[
        list[str], Argument(metavar="AUDIO...", help="WAV, FLAC, MP3, Ogg, M4A, videos and their like.")
    ],
    output: Annotated[
        str | None,
        Option(
            "--out", "-o", metavar="PATH", help="Write to this file, or a file for each into this folder."
        ),
    ] = None,
    format_name: Annotated[
        str | None,
        Option("--format", metavar="NAME", help="txt, srt, vtt or json. By default, that of --out, or txt."),
    ] = None,
    as_json: Annotated[bool, Option("--json", help="The same as --format json.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace transcripts that exist.")] = False,
    source_lang: Annotated[
        str | None, Option(metavar="TAG", help="The language that is spoken. By default it is detected.")
    ] = None,
    target_lang: Annotated[str | None, Option(metavar="TAG", help="Translate into this language.")] = None,
    translator: Annotated[
        str | None,
        Option(
            metavar="MODEL", help="What translates. By default one of Firefox's is chosen and downloaded."
        ),
    ] = None,
    beam: Annotated[int | None, Option(metavar="N", help="Beam width; 1 is greedy. By default 5.")] = None,
    fail_on_flags: Annotated[
        bool, Option("--fail-on-flags", help="Exit with code 1 if anything is flagged.")
    ] = False,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    threads: options.Threads = None,
) -> None:
    """Write down speech, as text or subtitles, in its own language or another.

    If a file is damaged it is named, the others go on, and the exit code is 2.
    """
    from headwise.data.audio import require_decoder

    if Path(model).is_file():
        raise HeadwiseError(f"{model} is a file. Name a model first, such as openai/whisper-base.")
    if translator and not target_lang:
        raise HeadwiseError("--translator needs --target-lang, the language to translate into.")
    output = None if output == "-" else output
    kind = _format_of(format_name, as_json, output)
    targets = _targets(audio, output, kind, overwrite)
    require_decoder()
    transcriber: Transcriber = options.load_model(model, "speech", device, precision, threads)
    if transcriber.language(source_lang) is None:  # a bad language or beam is no file's fault
        source_lang = None
    transcriber.beam(beam)
    load = partial(
        options.load_model, task="translation", device=device, precision=precision, threads=threads
    )
    translating = _Translating(load, translator, source_lang, target_lang) if target_lang else None

    has_failed = has_flags = False
    for name, target in zip(audio, targets, strict=True):
        try:
            transcript = _listen(transcriber, name, source_lang, beam)
            if translating:
                transcript = translating.translated(transcript, name)
            text = _rendered(transcript, kind, name, names_lines=not output and len(audio) > 1)
            _write(text, target, overwrite)
        except HeadwiseError as error:
            _say(f"Error: {error}")
            has_failed = True
            continue
        _report(transcript, name)
        has_failed |= transcript.damage is not None
        has_flags |= any(segment.flags for segment in transcript.segments)
    raise Exit(2 if has_failed else int(fail_on_flags and has_flags))


def _format_of(asked: str | None, as_json: bool, output: str | None) -> str:
    from headwise.translating.file_plan import names_folder

    if asked is not None and asked not in FORMATS:
        raise unknown_name("format", asked, FORMATS)
    suffix = Path(output).suffix.lower().lstrip(".") if output and not names_folder(output) else ""
    named = [name for name in FORMATS if name in (asked, suffix) or (name == "json" and as_json)]
    if len(named) > 1:
        raise HeadwiseError(f"Both {' and '.join(named)} are asked for. Choose one format.")
    if suffix and not named:
        raise HeadwiseError(f"The name {output} gives no format. End it with .txt, .srt, .vtt or .json.")
    return named[0] if named else "txt"


def _targets(audio: list[str], output: str | None, kind: str, overwrite: bool) -> list[Path | None]:
    """Where each transcript goes. Whatever would stop one being written is refused before any work."""
    from headwise.translating.file_plan import names_folder

    if output is None:
        if len(audio) > 1 and kind in ("srt", "vtt"):
            raise HeadwiseError("Each recording needs a subtitle file of its own. Name a folder with -o.")
        return [None] * len(audio)
    if names_folder(output) or not Path(output).suffix:
        targets = [Path(output, f"{Path(name).stem}.{kind}") for name in audio]
    elif len(audio) > 1:
        raise HeadwiseError(
            f"Several recordings cannot all go into {output}. Give -o a folder, such as out/."
        )
    else:
        targets = [Path(output)]
    if shared := [target for target, count in Counter(targets).items() if count > 1]:
        raise HeadwiseError(f"Two recordings would both be written to {shared[0]}. Rename one of them.")
    recordings = {Path(name).resolve() for name in audio}
    for target in targets:
        if target.resolve() in recordings:
            raise HeadwiseError(f"{target} is one of the recordings. Give -o another name.")
        if not overwrite:
            refuse_to_replace(target)
    require_writable(targets[0].parent)
    return list(targets)


class _Translating:
    """With no translator named, each recording's language has one of Firefox's chosen for it."""

    def __init__(
        self, load: Callable[[str], "Translator"], model: str | None, source: str | None, target: str
    ) -> None:
        """Refuses now, and not after an hour of sound, what can be known to fail."""
        from headwise.languages import closest_tag, language_of_flag, language_of_name
        from headwise.pretrained.firefox import ALL_PAIRS

        if (tag := language_of_name(target)) is None:
            raise HeadwiseError(f"--target-lang {target} is no known language. Give a tag such as de.")
        self._load, self._model, self._target = cache(load), None if model == ALL_PAIRS else model, tag
        if source := language_of_flag(source):
            if not closest_tag(tag, [source]):
                self._translator_from(source).options(source, tag)
        elif (
            self._model
            and (offered := self._load(self._model).target_langs)
            and not closest_tag(tag, offered)
        ):
            raise HeadwiseError(f"{model} does not write {target}. It writes {', '.join(offered)}.")

    def translated(self, transcript: "Transcript", name: str) -> "Transcript":
        if not (transcript.language and transcript.needs_translating(self._target)):
            return transcript
        try:
            return transcript.translated(self._translator_from(transcript.language), self._target)
        except HeadwiseError as error:
            raise HeadwiseError(
                f"{name} is in {transcript.language}, and was not translated. {error}"
            ) from error

    def _translator_from(self, source: str) -> "Translator":
        from headwise.pretrained.firefox.catalogue import name_for

        return self._load(self._model or name_for(source, self._target))


def _listen(transcriber: "Transcriber", name: str, source_lang: str | None, beam: int | None) -> "Transcript":
    with Pace(lambda: 1, "second", wanted=True) as pace:
        shown = 0.0, 0

        def show(seconds: float, total: float | None) -> None:
            nonlocal shown
            before, shown = shown, (seconds / total if total else 0.0, int(seconds))
            pace.advance(shown[0] - before[0], shown[1] - before[1])

        return transcriber.transcribe(name, source_lang=source_lang, beam=beam, progress=show)


def _rendered(transcript: "Transcript", kind: str, name: str, names_lines: bool) -> str:
    if kind == "json":
        fields = {"file": name, "text": transcript.text} | dataclasses.asdict(transcript)
        return json.dumps(fields, ensure_ascii=False) + "\n"
    if kind == "txt":
        lead = f"{options.printable(name)}\t" if names_lines else ""
        return "".join(f"{lead}{segment.text}\n" for segment in transcript.segments if segment.text)
    return transcript.srt() if kind == "srt" else transcript.vtt()


def _write(text: str, target: Path | None, overwrite: bool) -> None:
    if target is None:
        print(text, end="", flush=True)
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    with open_output(target, overwrite) as stream:
        stream.write(text.encode(errors="backslashreplace"))  # a file's name may not be UTF-8


def _report(transcript: "Transcript", name: str) -> None:
    from headwise.tasks.speech.subtitles import clock

    if transcript.damage:
        _say(f"Error: {transcript.damage} What could be read is transcribed.")
    for segment in transcript.segments:
        for flag, note in zip(segment.flags, segment.notes, strict=True):
            _say(f"{name}, {clock(segment.start)} to {clock(segment.end)}: {flag}. {note}")
    if not transcript.text:
        _say(f"{name}: no speech was found in its {transcript.seconds:,.1f} s.")


def _say(message: str) -> None:
    print(options.printable(message), file=sys.stderr)
