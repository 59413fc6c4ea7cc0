"""Translation in int8 on a CPU beside CTranslate2, which takes turns with headwise in one run (Linux).

    python benchmarks/decoding.py                everything below; about 20 minutes, or an hour on AVX2
    python benchmarks/decoding.py t5 small       speed, BLEU and peak memory, at beam 4 and greedy
    python benchmarks/decoding.py flat           memory from 10,000 to 100,000 lines

`t5` is google-t5/t5-small on every tenth line of newstest2014, and `small` a model of that preset on Multi30k
test2016. CTranslate2's set-up is chosen first, on validation sentences. Both clocks run from text to text,
with the full vocabulary. Run nothing else meanwhile.
"""

import argparse
import gzip
import os
import subprocess
import sys
import time
from contextlib import suppress
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

from turns import peak_mb, streaming_run, take_turns

T5 = "google-t5/t5-small"
HEADWISE = [sys.executable, "-m", "headwise"]
ALONE = 10  # one sentence in this many is also translated by itself


class Case(NamedTuple):
    model: str
    prefix: str  # what CTranslate2 must be given before each source
    valid: list[str]
    sources: list[str]
    references: list[str]


def lines(path):
    data = path.read_bytes()
    return (gzip.decompress(data) if path.suffix == ".gz" else data).decode().split("\n")[:-1]


def t5(args):
    folder = args.data / "wmt-newstest"
    texts = [lines(folder / f"newstest2014.en-de.{language}")[::10] for language in ("en", "de")]
    compare(
        Case(T5, "translate English to German: ", lines(folder / "newstest2013.en-de.en")[::30], *texts), args
    )


def small(args):
    folder = args.data / "multi30k"
    texts = [lines(folder / f"test2016.{language}.gz") for language in ("en", "de")]
    compare(Case(args.small or trained("small", 600, args), "", lines(folder / "val.en.gz"), *texts), args)


def trained(preset, steps, args):
    """A Multi30k model. A finished run is not repeated."""
    files, out = [args.data / "multi30k" / f"train.{side}.gz" for side in ("en", "de")], args.work / preset
    if not (out / "README.md").exists():
        command = ["train", *files, f"--out={out}", f"--preset={preset}", f"--steps={steps}"]
        subprocess.run([*HEADWISE, *command], check=True)
    return str(out)


def ours(model, batches, beam, precision="int8"):
    import headwise

    translate = partial(
        headwise.load(model, device="cpu", precision=precision).translate, beam=beam, raw=True
    )
    return lambda: [result.text for batch in batches for result in translate(batch, target_lang="de")]


def rival(folder, prefix, batches, beam, workers, threads, batch_size):
    sys.modules["torch"] = sys.modules["transformers"] = None  # which only its converters need
    import ctranslate2
    import tokenizers

    translator = ctranslate2.Translator(
        folder, compute_type="int8", inter_threads=workers, intra_threads=threads
    )
    tokenizer = tokenizers.Tokenizer.from_file(f"{folder}/tokenizer.json")

    def translate(batch):
        rows = [row.tokens for row in tokenizer.encode_batch([prefix + text for text in batch])]
        results = translator.translate_batch(rows, beam_size=beam, max_batch_size=batch_size)
        return [tokenizer.decoder.decode(result.hypotheses[0]) for result in results]

    return lambda: [text for batch in batches for text in translate(batch)]


def products_run(threads):
    """The matrix limit: our product alone, on operands that stay in the cache. It gives its operations."""
    import numpy as np
    import torch

    from headwise.engine.int8.matrix import Matrix, checked_target, new_quantized
    from headwise.engine.int8.product import product
    from headwise.engine.int8.program import Program
    from headwise.engine.vector.compiler import Call

    matrix, rows, repeats = Matrix(torch.randn(256 * threads, 512), checked_target()), 48, 5000
    x = new_quantized(rows, 512)
    x.codes[:], x.terms[:], x.starts[:] = 1, 1, 0
    out = np.empty((rows, matrix.padded), np.float32)
    call = Call.of(product, x, matrix.packed, matrix.bias(None), None, out, activation=None)
    program = Program(matrix.target, [call] * repeats)
    return lambda: program.run(rows, threads) or 2 * rows * matrix.inputs * matrix.outputs * repeats


def best_set_up(label, build, set_ups):
    found = take_turns({set_up: partial(build, *set_up) for set_up in set_ups}, rounds=0)
    best = min(found, key=lambda set_up: found[set_up].seconds)
    print(f"  CTranslate2 {label}: workers, threads and batch size {best}")
    return best


def compare(case, args):
    import sacrebleu

    from headwise.engine.hardware import choose_runtime
    from headwise.export.exporting import export

    runtime, work = choose_runtime("cpu", "int8", None, training=False), Work(case)
    folder, cores = args.work / f"{Path(case.model).name}-ctranslate2", runtime.threads
    export(case.model, folder, format="ctranslate2", precision="int8", overwrite=True)
    build, singly = partial(rival, str(folder), case.prefix), [[text] for text in case.sources[::ALONE]]
    torch_mb = take_turns({"": bare_torch}, rounds=0)[""].peak_mb

    for beam in args.beams:
        print(f"\n{case.model}, beam {beam}: {len(case.sources)} sentences on {runtime}")
        set_ups = [(cores, 1, size) for size in (8, 16, 32, 64)] + [(1, cores, 32)]
        in_bulk = best_set_up("in bulk", partial(build, [case.valid], beam), set_ups)
        valid_singly = [[text] for text in case.valid[::ALONE]]
        alone = best_set_up("alone", partial(build, valid_singly, beam), [(1, 1, 1), (1, cores, 1)])
        found = take_turns(
            {
                "ours": partial(ours, case.model, [case.sources], beam),
                "rival": partial(build, [case.sources], beam, *in_bulk),
                "products": partial(products_run, cores),
                "ours alone": partial(ours, case.model, singly, beam),
                "rival alone": partial(build, singly, beam, *alone),
                "reading": partial(streaming_run, work.step_weights, 100, cores),
            },
            args.rounds,
        )
        found |= take_turns({"fp32": partial(ours, case.model, [case.sources], beam, "fp32")}, rounds=0)

        print(f"  {'':18}{'sentences/s':>12}{'alone, ms':>11}{'BLEU':>7}{'peak MB':>9}")
        for key, label in ("ours", "headwise int8"), ("rival", "CTranslate2 int8"), ("fp32", "headwise fp32"):
            bulk, bleu = found[key], sacrebleu.corpus_bleu(found[key].result, [case.references]).score
            each = f"{found[f'{key} alone'].seconds / len(singly) * 1e3:.1f}" if key != "fp32" else ""
            print(
                f"  {label:18}{len(bulk.result) / bulk.seconds:12.1f}{each:>11}{bleu:7.2f}{bulk.peak_mb:9.0f}"
            )

        bulk, single = found["ours"], found["ours alone"]
        rate = found["products"].result / found["products"].seconds
        bandwidth = 100 * work.step_weights / found["reading"].seconds
        differing = sum(a != b for a, b in zip(bulk.result[::ALONE], single.result, strict=True))
        matrix_share = work.operations(bulk.result, beam) / bulk.seconds / rate
        memory_share = work.bytes_read(single.result) / single.seconds / bandwidth
        print(
            f"  in bulk {found['rival'].seconds / bulk.seconds:.2f} times (target 2), "
            f"{matrix_share:.0%} of {rate / 1e9:.0f} G operations/s\n"
            f"  alone {found['rival alone'].seconds / single.seconds:.2f} times (target 5), "
            f"{memory_share:.0%} of {bandwidth / 1e9:.0f} GB/s; "
            f"{differing} of {len(singly)} differ from bulk\n"
            f"  memory allowed: {torch_mb:.0f} MB for torch + {found['rival'].peak_mb:.0f} MB"
        )


def bare_torch():
    import torch

    return lambda: str(torch.__version__)


class Work:
    """What dense products need: every beam takes as many steps as the output has tokens."""

    def __init__(self, case):
        from headwise.engine.roles import parameter_roles
        from headwise.model.costs import weightless
        from headwise.pretrained.opening import open_model

        stored = open_model(case.model)
        self.vocabulary, config = stored.vocabulary, stored.config
        maps = {name: x.numel() for name, x, role in parameter_roles(weightless(config)) if role.linear_map}
        once = [name for name in maps if name.startswith("encoder") or ".cross_mixer.key_value" in name]
        self.source_weights = sum(map(maps.pop, once))
        self.step_weights = sum(maps.values()) + config.vocab_size * config.d_model
        self.source_tokens = self.tokens([case.prefix + text for text in case.sources])

    def tokens(self, texts):
        return sum(len(row) + 1 for row in self.vocabulary.encode(texts))

    def operations(self, outputs, beam):
        rows = beam * self.tokens(outputs) - (beam - 1) * len(outputs)  # the first step has one beam
        return 2 * (self.source_tokens * self.source_weights + rows * self.step_weights)

    def bytes_read(self, outputs):
        return len(outputs) * self.source_weights + self.tokens(outputs) * self.step_weights


def flat(args):
    model, texts = trained("tiny", 300, args), lines(args.data / "multi30k" / "train.en.gz")
    print("\nPeak memory of `headwise translate` with a tiny model")
    for count in 10_000, 100_000:
        (source := args.work / "lines.txt").write_text(
            "\n".join(islice(cycle(texts), count)), encoding="utf-8"
        )
        process = subprocess.Popen([*HEADWISE, "translate", model, source, "-o", os.devnull, "--device=cpu"])
        while process.poll() is None:
            with suppress(TypeError):  # it has just ended
                peak = peak_mb(process.pid)
            time.sleep(0.02)
        print(f"  {count:,} lines: {peak:.0f} MB" if process.returncode == 0 else "  failed")


def main():
    parts = {part.__name__: part for part in (t5, small, flat)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    parser.add_argument("--data", type=Path, default=Path(__file__).parents[2] / "shared" / "data")
    parser.add_argument("--work", type=Path, default=Path.home() / ".cache" / "headwise" / "benchmarks")
    parser.add_argument("--small", help="a trained `small` model; by default one is trained, once")
    parser.add_argument("--beams", type=int, nargs="+", default=[4, 1])
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    for name in args.parts or parts:
        parts[name](args)


if __name__ == "__main__":
    main()
