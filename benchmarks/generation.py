"""Generation beside CTranslate2 and transformers, which take turns with headwise in one run.

python benchmarks/generation.py speed MODEL        tokens/s for one stream, and the limit from memory
python benchmarks/generation.py quality MODEL TEXT perplexity in int8 and in fp32
python benchmarks/generation.py memory MODEL       growth while generating, beside the cache's size (Linux)
python benchmarks/generation.py speculation        where guessing pays, and where it does not
"""

import argparse
import os
import statistics
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

from turns import peak_mb, streaming_run, take_turns

GPT2, DISTILGPT2, SMOLLM2 = (
    "openai-community/gpt2",
    "distilbert/distilgpt2",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
)
STORY = "The lighthouse keeper had not seen a ship for eleven days, and on the twelfth morning"
LETTER = (
    "Dear Ms Hale, thank you for your letter of 3 May about the broken window in the north reading room. "
    "A glazier will visit on Tuesday between nine and eleven, and the room will stay closed until the work "
    "is done. Readers who have booked a desk may use the map room on the second floor instead."
)


def open_ours(name, precision, threads, tokens, device="cpu"):
    """A model that may not end its text before `tokens`."""
    from headwise import LanguageModel
    from headwise.engine.hardware import choose_runtime
    from headwise.pretrained.opening import open_model

    stored = replace(open_model(name), search={"min_length": tokens})
    return LanguageModel(stored, choose_runtime(device, precision, threads, training=False)), stored.config


def headwise_run(name, tokens, threads, **sampling):
    return partial(open_ours(name, "int8", threads, tokens)[0].generate, STORY, max_tokens=tokens, **sampling)


def ctranslate2_run(folder, pieces, tokens, threads):
    os.environ["CT2_USE_EXPERIMENTAL_PACKED_GEMM"] = "1"  # it helps where CTranslate2 chooses MKL
    import ctranslate2

    generator = ctranslate2.Generator(folder, compute_type="int8", intra_threads=threads)
    lengths = {"min_length": tokens, "max_length": tokens, "include_prompt_in_result": False}

    def run():
        assert len(generator.generate_batch([pieces], **lengths)[0].sequences_ids[0]) == tokens

    return run


def transformers_run(name, ids, tokens, threads, dtype):
    import torch
    import transformers

    torch.set_num_threads(threads)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=dtype)
    lengths = {"min_new_tokens": tokens, "max_new_tokens": tokens}
    run = torch.inference_mode()(model.generate)
    return lambda: run(torch.tensor([ids]), do_sample=False, **lengths).tolist()


def product_run(size, passes, threads):
    """Our own product of one row with one matrix of `size` bytes, in case that reads faster."""
    import torch

    from headwise.engine.int8.matrix import Matrix, checked_target

    torch.set_num_threads(threads)
    matrix, row = Matrix(torch.rand(size // 4096, 4096), checked_target()), torch.rand(1, 4096)
    return lambda: len([matrix.multiply(row, None, None) for _ in range(passes)])


def converted(name, work):
    folder = work / name.replace("/", "--")
    if not (folder / "model.bin").exists():
        from ctranslate2.converters import TransformersConverter

        TransformersConverter(name).convert(str(folder), quantization="int8", force=True)
    return str(folder)


def speed(args):
    import torch

    from headwise.engine.hardware import choose_runtime, has_native_bf16
    from headwise.engine.roles import parameter_roles
    from headwise.model.transformer import Transformer
    from headwise.pretrained.opening import open_model

    stored, runtime = open_model(args.model), choose_runtime("cpu", "int8", args.threads, training=False)
    ids = [*stored.tokens.start, *stored.vocabulary.encode([STORY])[0]]
    pieces = list(map(stored.vocabulary.pieces().__getitem__, ids))
    looked_up = () if stored.config.tie_embeddings else ("tables.target.weight",)
    roles = parameter_roles(Transformer(stored.config, {}))
    size = sum(weight.numel() for name, weight, role in roles if role.quantizes and name not in looked_up)

    work = args.tokens, runtime.threads
    builders = {
        "headwise int8": partial(headwise_run, args.model, *work, temperature=0),
        "headwise int8, top-p 0.9": partial(headwise_run, args.model, *work, top_p=0.9, seed=0),
        "reading, by a sum": partial(streaming_run, size, *work),
        "reading, by one product": partial(product_run, size, *work),
        "CTranslate2 int8": partial(ctranslate2_run, converted(args.model, args.work), pieces, *work),
    }
    for dtype in ["float32"] + ["bfloat16"] * has_native_bf16(torch.device("cpu")):
        builders[f"transformers {dtype}"] = partial(transformers_run, args.model, ids, *work, dtype)
    rates = {label: args.tokens / turn.seconds for label, turn in take_turns(builders, args.rounds).items()}

    print(f"{args.model} on {runtime}: {len(ids)} tokens of prompt, {args.tokens} generated")
    for label, rate in rates.items():
        print(f"{label:32}{rate:8.1f} tokens/s")
    for peer, target in ("CTranslate2", 1.5), ("transformers", 3), ("reading", 0.6):
        best = max(rate for label, rate in rates.items() if label.startswith(peer))
        print(f"{rates['headwise int8'] / best:.2f} times {peer} (target {target})")
    print(f"The weights are {size / 1e6:.0f} MB, and memory is read at {size * best / 1e9:.1f} GB/s")


def quality(args):
    import headwise
    from headwise.data.monolingual import read_documents

    text, scores = next(read_documents([args.text]))[: args.characters], []
    for precision in "fp32", "int8":
        model = headwise.load(args.model, device="cpu", precision=precision, threads=args.threads)
        scores.append(model.score(text, context=1024, stride=1024))
        print(scores[-1])
    change = scores[1].perplexity / scores[0].perplexity - 1
    print(f"int8 changes perplexity by {change:+.2%} (target: within 2%)")


def memory(args):
    model, config = open_ours(args.model, args.precision, args.threads, args.tokens)
    model.generate(STORY, max_tokens=2, temperature=0)
    Path("/proc/self/clear_refs").write_text("5")  # starts the peak again
    before, number = peak_mb(), 4 if args.precision == "fp32" else 2  # the int8 engine's cache has 16 bits
    each = config.decoder_layers * (config.kv_heads or config.heads) * sum(config.head_widths) * number
    print(f"{args.model} in {args.precision}: {before:.0f} MB before generating")
    due = args.tokens // 4
    for piece in model.stream(STORY, max_tokens=args.tokens, temperature=0):
        if piece.tokens >= due:
            grown, due = peak_mb() - before, due + args.tokens // 4
            cache = piece.tokens * each / 1e6
            print(f"{piece.tokens:6} tokens: peak +{grown:5.1f} MB, cache {cache:5.1f} MB")


def speculation(args):
    from headwise.decoding.runner import Runner
    from headwise.decoding.sampling import Generation, Rules, SamplingConfig
    from headwise.decoding.speculative import Speculation
    from headwise.engine.hardware import choose_runtime
    from headwise.pretrained.opening import open_model
    from headwise.tasks.lm.chat import encode_conversation

    runtime = choose_runtime(args.device, args.precision, args.threads, training=False)
    stored = {name: open_model(name) for name in (GPT2, DISTILGPT2, SMOLLM2)}
    runners = {name: Runner(model.config, model.weights, runtime) for name, model in stored.items()}
    edit = f"Copy this letter exactly, but change Tuesday to Friday.\n\n{LETTER}"
    prompts = {
        "edit": encode_conversation(stored[SMOLLM2], [{"role": "user", "content": edit}]),
        "explain": encode_conversation(
            stored[SMOLLM2], [{"role": "user", "content": "Why is the sea salty?"}]
        ),
        "story": stored[GPT2].vocabulary.encode([STORY])[0],
    }
    print(runtime)
    for name, task, temperature, draft in [
        (SMOLLM2, "edit", 0, None),
        (SMOLLM2, "explain", 0, None),
        (SMOLLM2, "explain", 0.8, None),
        (GPT2, "story", 0, DISTILGPT2),
        (GPT2, "story", 0.8, DISTILGPT2),
    ]:
        rates, texts = ([], []), ([], [])
        for seed in range(args.rounds):
            config = SamplingConfig(temperature=temperature, seed=seed, max_tokens=args.tokens)
            job = runners[name], [prompts[task]], config, Rules(ends=stored[name].tokens.ends)
            guessing = Speculation(*job, draft=runners.get(draft))
            for generation, rate, text in zip((Generation(*job), guessing), rates, texts, strict=True):
                began = time.perf_counter()
                text.append(list(generation))
                rate.append(len(text[-1]) / (time.perf_counter() - began))
        plain, fast = map(statistics.median, rates)
        print(
            f"{name}, {task}, temperature {temperature}, {draft or 'prompt-lookup'}: "
            f"{plain:.0f} to {fast:.0f} tokens/s, {fast / plain:.2f} times; "
            f"{guessing.accepted} of {guessing.drafted} guesses accepted; "
            f"{'the same' if texts[0] == texts[1] else 'another'} text"
        )


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    commands = parser.add_subparsers(required=True)

    def command(run, *positional, **defaults):
        each = commands.add_parser(run.__name__)
        each.set_defaults(run=run)
        each.add_argument("--threads", type=int)
        for name in positional:
            each.add_argument(name)
        for name, value in defaults.items():
            each.add_argument(f"--{name}", type=type(value), default=value)

    command(speed, "model", tokens=128, rounds=3, work=Path.home() / ".cache" / "headwise" / "benchmarks")
    command(quality, "model", "text", characters=200_000)
    command(memory, "model", tokens=1000, precision="int8")
    command(speculation, tokens=96, rounds=3, precision="int8", device="cpu")
    args = parser.parse_args()
    args.run(args)


if __name__ == "__main__":
    main()
