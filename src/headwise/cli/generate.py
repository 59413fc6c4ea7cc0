"""`headwise generate`."""

import json
import sys
from itertools import chain
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from headwise.cli import options
from headwise.errors import HeadwiseError

if TYPE_CHECKING:
    from headwise.tasks.lm.language_model import Completion, Prompt

MAX_PROMPT_CHARACTERS = 10_000_000  # on standard input, which may never end


def generate(
    model: options.Model,
    prompt: Annotated[
        str | None, Argument(metavar="PROMPT", help="The text to continue. By default, standard input.")
    ] = None,
    prompts: Annotated[
        str | None,
        Option(metavar="FILE", help="A prompt on each line, or - for standard input. Implies --json."),
    ] = None,
    chat: Annotated[
        bool, Option("--chat", help="Send the prompt as a user's message to a chat model.")
    ] = False,
    system: Annotated[str | None, Option(metavar="TEXT", help="A system message. Implies --chat.")] = None,
    think: Annotated[
        bool, Option("--think", help="Let a model such as Qwen3 reason before it answers. Implies --chat.")
    ] = False,
    max_tokens: Annotated[
        int | None, Option(metavar="N", help="The most to generate. By default the model's own, or 256.")
    ] = None,
    temperature: Annotated[
        float | None, Option(metavar="T", help="0 is greedy. By default the model's own, or 0.8.")
    ] = None,
    top_k: Annotated[int | None, Option(metavar="K", help="Draw from the K likeliest tokens.")] = None,
    top_p: Annotated[
        float | None, Option(metavar="P", help="Draw from the fewest tokens that hold probability P.")
    ] = None,
    min_p: Annotated[
        float | None, Option(metavar="P", help="Draw from tokens at least P times as likely as the best.")
    ] = None,
    seed: Annotated[int | None, Option(metavar="S", help="Makes sampling repeat.")] = None,
    stop: Annotated[
        list[str] | None, Option(metavar="TEXT", help="End before this text. May be given more than once.")
    ] = None,
    draft: Annotated[
        str | None,
        Option(metavar="MODEL", help="Speculate: a smaller model with the same vocabulary guesses."),
    ] = None,
    prompt_lookup: Annotated[
        bool,
        Option("--prompt-lookup", help="Speculate: guess that the output repeats the prompt, or itself."),
    ] = False,
    beam: Annotated[
        int | None, Option(metavar="N", help="For T5 and BART, the beam width. By default the model's own.")
    ] = None,
    passes: Annotated[
        int | None,
        Option(
            metavar="N", help="A diffusion model's passes over each block. By default, one for each token."
        ),
    ] = None,
    show_passes: Annotated[
        bool, Option("--show-passes", help="Show a diffusion model's text filling in, on standard error.")
    ] = False,
    as_json: Annotated[bool, Option("--json", help="Print a line with text, finish and tokens.")] = False,
    assignments: options.Changes = None,
    encoding: options.Encoding = "utf-8",
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    threads: options.Threads = None,
) -> None:
    """Continue a prompt, chat, or have T5 or BART summarise or follow an instruction."""
    texts = _read_prompts(prompt, prompts, encoding)

    from headwise.tasks.lm.language_model import whole

    opening = [] if system is None else [{"role": "system", "content": system}]
    asked: list[Prompt] = [
        [*opening, {"role": "user", "content": text}] if chat or think or opening else text for text in texts
    ]
    pieces = options.load_model(model, "lm", device, precision, threads, assignments).stream(
        asked,
        max_tokens=max_tokens,
        temperature=temperature,
        top_k=top_k,
        top_p=top_p,
        min_p=min_p,
        seed=seed,
        stop=stop or (),
        draft=None if draft is None else options.load_model(draft, "lm", device, precision, threads),
        prompt_lookup=prompt_lookup,
        beam=beam,
        think=think,
        passes=passes,
        on_pass=(lambda block: print(options.printable(block), file=sys.stderr)) if show_passes else None,
    )
    if as_json or prompts is not None:
        for done in whole(pieces):
            fields = {"text": done.text, "finish": done.finish, "tokens": done.tokens}
            print(json.dumps(fields, ensure_ascii=False), flush=True)
            _note_cut_off(done, "The text" if prompts is None else f"The text for line {done.index + 1:,}")
        return
    for piece in whole(pieces) if show_passes else pieces:
        print(piece.text, end="\n" if piece.finish else "", flush=True)
        _note_cut_off(piece, "The text")


def _note_cut_off(piece: "Completion", what: str) -> None:
    if piece.cut_off:
        cause = "by --max-tokens or the model's context"
        print(f"{what} was cut off after {piece.tokens:,} tokens, {cause}.", file=sys.stderr)


def _read_prompts(prompt: str | None, file: str | None, encoding: str) -> list[str]:
    from headwise.data.text import arriving_lines, read_lines

    if prompt is not None and file is not None:
        raise HeadwiseError("Give a PROMPT or --prompts, not both.")
    if prompt not in (None, "-"):
        return [prompt]
    if file not in (None, "-"):
        return list(read_lines(file, encoding))
    if prompt is None and file is None and sys.stdin.isatty():
        raise HeadwiseError('Give a PROMPT, or pipe one in. With "", the model starts from nothing.')
    lines, size = [], 0
    for line in chain.from_iterable(arriving_lines(sys.stdin.buffer, "standard input", encoding)):
        lines.append(line)
        if file is None and (size := size + len(line) + 1) > MAX_PROMPT_CHARACTERS:
            raise HeadwiseError(f"The prompt has over {MAX_PROMPT_CHARACTERS:,} characters. Shorten it.")
    return ["\n".join(lines)] if file is None else lines
