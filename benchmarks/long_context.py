"""Reading and generating after a long prompt, beside llama.cpp at Q8_0, which takes turns with headwise.

python benchmarks/long_context.py speed MODEL GGUF TEXT     tokens/s at each length of prompt
python benchmarks/long_context.py quality MODEL GGUF TEXT   perplexity of the same tokens

Install llama-cpp-python from source, so that it is compiled for this processor, and make GGUF with
llama.cpp's `convert_hf_to_gguf.py --outtype q8_0`.
"""

import argparse
import math
import statistics
import time
from collections import defaultdict
from contextlib import contextmanager
from functools import partial

import numpy as np
from turns import take_turns

OURS = "headwise int8"
GENERATED = 32
FLASH = {"flash": True, "plain": False}
GGML_TYPES = {"f32": 0, "f16": 1, "q8_0": 8, "bf16": 30}
CLOCKS = {"wall": time.perf_counter, "cpu": time.process_time}


def open_runner(name, precision, threads):
    from headwise.decoding.runner import Runner
    from headwise.engine.hardware import choose_runtime
    from headwise.pretrained.opening import open_model

    stored = open_model(name)
    return Runner(stored.config, stored.weights, choose_runtime("cpu", precision, threads, training=False))


def open_llama(path, context, threads, **settings):
    from llama_cpp import Llama

    return Llama(path, n_ctx=context, n_threads=threads, n_threads_batch=threads, verbose=False, **settings)


def headwise_texts(name, threads, context):
    """Gives a context manager, which starts a text and gives a function that adds tokens to it."""
    from headwise.decoding.sampling import prefill

    runner, banned = open_runner(name, "int8", threads), np.zeros(0, np.int64)

    @contextmanager
    def new_text():
        with runner.start(None, 1, context) as stepper:
            yield lambda ids: stepper.best(prefill(stepper, np.array([ids])), 1, banned)

    return new_text


def llama_texts(path, threads, settings, context):
    """The same. It computes the last token's logits, and is spared choosing among them."""
    attention, cache, batch = settings.split(":")
    types = dict.fromkeys(["type_k", "type_v"], GGML_TYPES[cache])
    sizes = dict.fromkeys(["n_batch", "n_ubatch"], int(batch))
    model = open_llama(path, context, threads, flash_attn=FLASH[attention], **types, **sizes)

    @contextmanager
    def new_text():
        model.reset()
        yield model.eval

    return new_text


def timed_run(open_texts, ids, schedule, clock):
    """Each call takes the schedule's next length, and gives all the rates so far."""
    new_text, lengths, rates = open_texts(max(schedule) + GENERATED), iter(schedule), []

    def run():
        length = next(lengths)
        with new_text() as add:
            began = clock()
            add(ids[:length])
            read = clock()
            for token in ids[length : length + GENERATED]:
                add([token])
            rates.append((length, length / (read - began), GENERATED / (clock() - read)))
        return rates

    return run


def first_tokens(args, count):
    from headwise.data.monolingual import read_documents
    from headwise.pretrained.opening import open_model

    text = "".join(read_documents([args.text]))[: 10 * count]
    ids = open_model(args.model).vocabulary.encode([text])[0][:count]
    if len(ids) < count:
        raise SystemExit(f"{args.text} has {len(ids):,} tokens, and {count:,} are needed.")
    return ids


def speed(args):
    contenders = {OURS: partial(headwise_texts, args.model, args.threads)}
    for threads in args.rival_threads or [args.threads]:
        for settings in args.rival_settings:
            label = f"llama.cpp, {threads} threads, {settings}"
            contenders[label] = partial(llama_texts, args.gguf, threads, settings)
    # Short prompts are timed more often, since they are quicker and noisier. The first turn warms up.
    schedule = [length for length in args.lengths for _ in range(args.rounds * (3 if length < 1000 else 1))]
    job = first_tokens(args, max(schedule) + GENERATED), [min(schedule), *schedule], CLOCKS[args.clock]
    builders = {label: partial(timed_run, texts, *job) for label, texts in contenders.items()}
    rates = defaultdict(list)
    for label, outcome in take_turns(builders, len(schedule)).items():
        for length, reading, generating in outcome.result[1:]:
            rates["reading", label, length].append(reading)
            rates["generating", label, length].append(generating)

    print(f"{args.model} on {args.threads} threads, in tokens for each second of {args.clock} time")
    for work in "reading", "generating":
        table = {
            label: np.array([statistics.median(rates[work, label, length]) for length in args.lengths])
            for label in contenders
        }
        ours, rival = table[OURS], np.max([row for label, row in table.items() if label != OURS], 0)
        print_row(f"\n{work}, with a prompt of", args.lengths, "d")
        for label, row in table.items():
            print_row(label, row, ".1f")
        print_row("over llama.cpp's best (target 1.3)", ours / rival, ".2f")
        print_row("of our best (target 0.5 at 3,000)", ours / ours.max(), ".2f")


def print_row(label, numbers, style):
    print(label + " " * (40 - len(label.strip())) + "".join(f"{number:9{style}}" for number in numbers))


def headwise_losses(name, precision, threads, windows):
    from headwise.tasks.lm.scoring import Window, score_windows

    scored = [Window(ids, len(ids) - 1) for ids in windows]
    return [
        -each.log_prob / each.tokens for each in score_windows(open_runner(name, precision, threads), scored)
    ]


def llama_losses(path, threads, windows):
    from scipy.special import logsumexp

    model, losses = open_llama(path, windows.shape[1], threads, flash_attn=True, logits_all=True), []
    for ids in windows:
        model.reset()
        model.eval(ids[:-1].tolist())
        pairs = zip(model.scores, ids[1:], strict=False)
        losses.append(statistics.fmean(logsumexp(logits) - logits[gold] for logits, gold in pairs))
    return losses


def quality(args):
    windows = np.array(first_tokens(args, args.windows * args.length)).reshape(args.windows, -1)
    print(f"Perplexity in {args.windows} windows of {args.length:,} tokens, and in each")
    for label, find in {
        "headwise fp32": partial(headwise_losses, args.model, "fp32"),
        OURS: partial(headwise_losses, args.model, "int8"),
        "llama.cpp": partial(llama_losses, args.gguf),
    }.items():
        losses = find(args.threads, windows)
        print_row(label, map(math.exp, [statistics.fmean(losses), *losses]), ".3f")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    commands = parser.add_subparsers(required=True)

    def command(run):
        each = commands.add_parser(run.__name__)
        each.set_defaults(run=run)
        for name in "model", "gguf", "text":
            each.add_argument(name)
        each.add_argument("--threads", type=int, default=2)
        return each

    timing, scoring = command(speed), command(quality)
    timing.add_argument("--lengths", type=int, nargs="+", default=[16, 512, 3000, 8000])
    timing.add_argument("--rival-threads", type=int, nargs="+", help="each is tried, and the best counts")
    timing.add_argument(
        "--rival-settings",
        nargs="+",
        default=["flash:f16:512", "flash:f32:512", "plain:bf16:128"],
        metavar="ATTENTION:CACHE:BATCH",
        help=f"likewise; attention is {' or '.join(FLASH)}, and the cache one of {', '.join(GGML_TYPES)}",
    )
    timing.add_argument("--rounds", type=int, default=3)
    timing.add_argument(
        "--clock", choices=CLOCKS, default="wall", help="cpu suits one thread on a busy machine"
    )
    scoring.add_argument("--length", type=int, default=3000)
    scoring.add_argument("--windows", type=int, default=4)
    args = parser.parse_args()
    args.run(args)


if __name__ == "__main__":
    main()
