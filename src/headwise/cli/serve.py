"""`headwise serve`."""

import re
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from headwise.cli import options
from headwise.errors import HeadwiseError

_COMMENT = re.compile(
    r"(^|\s)#.*"
)  # a # inside a key is part of it, since cutting there would weaken the key


def serve(
    models: Annotated[
        list[str] | None,
        Argument(
            metavar="[MODEL]...",
            help="Translators, language models and Whisper: folders or hub names. The default, firefox, is "
            "all of Firefox's directions, each downloaded when it is first asked for.",
        ),
    ] = None,
    host: options.Host = "127.0.0.1",
    port: options.Port = 5000,
    api_keys: Annotated[
        str | None, Option(metavar="FILE", help="Require one of the keys in this file, one on each line.")
    ] = None,
    allow_origin: Annotated[
        list[str] | None,
        Option(metavar="URL", help="Let the pages of this site call the server, or of any with '*'."),
    ] = None,
    glossary_folder: Annotated[
        Path | None, Option(metavar="DIR", help="Keep clients' glossaries here, so that they outlast a stop.")
    ] = None,
    queue: Annotated[
        int,
        Option(metavar="N", min=1, max=4096, help="The most requests in hand. More are answered with 429."),
    ] = 128,
    model_memory: Annotated[
        int, Option(metavar="MB", min=1, help="The most memory for the models that firefox loads on demand.")
    ] = 1000,
    beam: options.Beam = None,
    source_lang: options.SourceLang = None,
    target_lang: options.TargetLang = None,
    encoding: options.Encoding = "utf-8",
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    threads: options.Threads = None,
) -> None:
    """Serve models to LibreTranslate, DeepL and OpenAI clients, and on a page.

    A request goes to the first translator that has its pair of languages. --source-lang and --target-lang
    name the languages of a model that states none, or narrow those of one that has many.
    """
    from headwise.documents.encodings import decode

    decode(b"", "", encoding)  # refuse an unknown encoding now, and not at the first upload
    keys = _read_keys(api_keys, encoding) if api_keys is not None else []
    with options.needing_extra("serve"):
        from headwise.server import hosting

        listener = hosting.listen(host, port)
        from headwise.server.api.app import create_app
    from headwise.engine.hardware import choose_runtime
    from headwise.server.api.service import Options, Service

    asked = Options(
        queue=queue,
        keys=keys,
        origins=[origin.rstrip("/") for origin in allow_origin or ()],
        glossaries=glossary_folder,
        model_memory=model_memory,
        beam=beam,
        source_lang=source_lang,
        target_lang=target_lang,
        encoding=encoding,
    )
    with listener:
        service = Service(models or [], choose_runtime(device, precision, threads, training=False), asked)
        lines = [
            f"{each.name}: {', '.join(each.sources)} → {', '.join(each.targets)}" for each in service.offers
        ]
        lines += [f"{name}: completions, at {hosting.address(listener)}/v1" for name in service.writers]
        lines += [
            f"{name}: transcription, at {hosting.address(listener)}/v1" for name in service.transcribers
        ]
        if not (keys or hosting.is_private(listener)):
            lines.append("Anyone who can reach this address may use it. --api-keys would limit that.")
        options.print_notices([*service.notices, *lines])
        # The decoder needs the GIL after every step. By default, a thread that is parsing a document could
        # make it wait 5 ms each time.
        sys.setswitchinterval(0.0005)
        hosting.run(create_app(service), listener, asked.origins)


def _read_keys(path: str, encoding: str) -> list[str]:
    from headwise.data.text import read_lines

    keys = []
    for number, line in enumerate(read_lines(path, encoding), 1):
        if key := _COMMENT.sub("", line).strip():
            if not (key.isascii() and key.isprintable()) or " " in key:
                raise HeadwiseError(
                    f"{path}, line {number}, is no key. A key is one word in ASCII, "
                    "and a comment after it starts with a space and #."
                )
            keys.append(key)
    if not keys:
        raise HeadwiseError(f"{path} has no keys. Put one on each line.")
    return keys
