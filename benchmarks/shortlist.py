"""What a shortlist costs and gains, and the fastest CPU translators with theirs (Linux).

    python benchmarks/shortlist.py cost --model MODEL       BLEU and scores on news, from a fit on captions
    python benchmarks/shortlist.py firefox --model MODEL    a Firefox-shaped model in pymarian and fxtranslate
    python benchmarks/shortlist.py ctranslate2 [--isa ISA]  t5-small, perhaps with both on fewer instructions

It needs `pip install pymarian fxtranslate ctranslate2`. A rival's set-up is chosen on validation sentences,
and its shortlist is counted from --corpus. One thread is timed by processor time, and more by the clock.
"""

import argparse
import os
import shutil
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import pairwise, product
from pathlib import Path
from unittest.mock import patch

import numpy as np
import sacrebleu
from decoding import T5, lines
from turns import seconds, take_turns

ALONE = 10  # one sentence in this many is also translated by itself
BEST = 50  # targets for each source piece, as in Mozilla's shortlists
LOWERED = {
    "avx2": {"ATEN_CPU_CAPABILITY": "avx2", "CT2_FORCE_CPU_ISA": "AVX2", "ONEDNN_MAX_CPU_ISA": "AVX2"},
    "avx512": {"ONEDNN_MAX_CPU_ISA": "AVX512_CORE"},
}


def with_shortlist(args):
    """A copy of the model with a shortlist, made on captions so that news is another domain."""
    from headwise.tasks.translation.screening import make_shortlist

    out, text = args.work / f"{Path(args.model).name}-shortlist", args.data / "multi30k" / "train.en.gz"
    if not out.exists():
        print(make_shortlist(args.model, [str(text)], out, target_lang="de", threads=args.threads))
    return out


def test_set(args, name):
    stem, suffix = ("multi30k", ".gz") if name in ("val", "test2016") else ("wmt-newstest", "")
    name = name if suffix else f"{name}.en-de"
    return [lines(args.data / stem / f"{name}.{side}{suffix}")[:: args.every] for side in ("en", "de")]


def counted_lists(args, commonest):
    """The commonest target pieces, and for each source piece the others that go with it most."""
    from headwise.pretrained.opening import open_model

    model = open_model(args.model)
    size, sides = model.config.vocab_size, [model.vocabulary.encode(lines(file)) for file in args.corpus]
    sources, targets = ([np.unique(np.array(row, int)) for row in side] for side in sides)
    source_counts, target_counts = (
        np.bincount(np.hstack(side), minlength=size) for side in (sources, targets)
    )
    always = np.union1d(np.argsort(-target_counts)[:commonest], [model.tokens.eos])
    is_rare = ~np.isin(np.arange(size), always)
    pairs = [(a[:, None] * size + b[is_rare[b]]).ravel() for a, b in zip(sources, targets, strict=True)]
    pairs, counts = np.unique(np.hstack(pairs), return_counts=True)
    source, target = np.divmod(pairs, size)
    target = target[np.lexsort((-(counts**2) / source_counts[source] / target_counts[target], source))]
    edges = pairwise(np.searchsorted(source, np.arange(size + 1)))
    return model, always.tolist(), [target[start:end][:BEST].tolist() for start, end in edges]


def ours(args, model, beam, shortlist):
    import headwise
    from headwise.engine.int8 import matrix
    from headwise.engine.vector import targets

    if args.isa == "avx512":  # no setting of PyTorch's turns off only VNNI
        matrix.checked_target = lambda: targets.AVX512
    translator = headwise.load(model, device="cpu", threads=args.threads, settings={"shortlist": shortlist})
    translate = partial(translator.translate, beam=beam, raw=True, target_lang="de")
    return lambda batch: [each.text for each in translate(batch)]


def in_marian(folder, weights, threads, batch_size):
    import pymarian

    vocabulary, shortlist = next(folder.glob("vocab*.spm")), folder / "lex.bin"
    return pymarian.Translator(
        f"-m {folder / weights} -v {vocabulary} {vocabulary} --shortlist {shortlist} 0 --beam-size 1 "
        f"--skip-cost --cpu-threads {threads} --workspace 128 --max-length-factor 2 --quiet "
        f"--mini-batch {batch_size} --maxi-batch 1000 --maxi-batch-sort src"
    ).translate


def in_fxtranslate(folder, threads, is_listed):
    import fxtranslate

    files = (next(folder.glob(pattern)) for pattern in ("model.*.bin", "lex.*.bin", "vocab.*.spm"))
    model, shortlist, vocabulary = (file.read_bytes() for file in files)
    translator = fxtranslate.Translator(model, vocabulary, vocabulary, shortlist if is_listed else None)
    workers = ThreadPoolExecutor(threads)
    return lambda batch: list((workers.map if threads > 1 else map)(translator.translate, batch))


def in_ctranslate2(folder, beam, use_vmap, workers, threads, batch_size):
    sys.modules["torch"] = sys.modules["transformers"] = None  # which only its converters need
    import ctranslate2
    import tokenizers

    engine = ctranslate2.Translator(
        str(folder), compute_type="int8", inter_threads=workers, intra_threads=threads
    )
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))

    def translate(batch):
        rows = [
            row.tokens for row in tokenizer.encode_batch([f"translate English to German: {x}" for x in batch])
        ]
        results = engine.translate_batch(rows, beam_size=beam, max_batch_size=batch_size, use_vmap=use_vmap)
        return [tokenizer.decoder.decode(result.hypotheses[0]) for result in results]

    return translate


def contender(label, build, set_ups, valid, test, clock):
    """The fastest set-up on the batches of `valid`, ready to translate those of `test`."""

    def run(translate, batches):
        return [text for batch in batches for text in translate(batch)]

    def trial(set_up):
        run(translate := build(*set_up), [valid[0][:2]])
        return seconds(partial(run, translate, valid), clock)

    best = min(set_ups, key=trial) if len(set_ups) > 1 else set_ups[0]
    if len(set_ups) > 1:
        print(f"  {label} is fastest with {best}", flush=True)
    run(translate := build(*best), [test[0][:2]])
    return partial(run, translate, test)


def race(args, entrants, valid, sources, references):
    """An entrant is a builder, its set-ups in bulk, and those for one sentence. Ratios are to the first."""
    clock = time.process_time if args.threads == 1 else time.perf_counter
    singly = [[[text] for text in texts[::ALONE]] for texts in (valid, sources)]
    found = []
    for mode, batches in enumerate([([valid], [sources]), singly]):
        builders = {
            label: partial(contender, label, build, set_ups[mode], *batches, clock)
            for label, (build, *set_ups) in entrants.items()
        }
        found.append(take_turns(builders, args.rounds, clock))
    (bulk, alone), first = found, next(iter(entrants))
    print(f"  {'':32}{'BLEU':>6}{'sentences/s':>13}{'ratio':>7}{'alone, ms':>11}{'ratio':>7}")
    for label in entrants:
        together, apart = bulk[label].seconds, alone[label].seconds
        print(
            f"  {label:32}{sacrebleu.corpus_bleu(bulk[label].result, [references]).score:6.2f}"
            f"{len(sources) / together:13.1f}{together / bulk[first].seconds:7.2f}"
            f"{apart / len(singly[1]) * 1e3:11.2f}{apart / alone[first].seconds:7.2f}",
            flush=True,
        )


def firefox(args):
    from marian import firefox_files, marian

    from headwise.export import to_firefox
    from headwise.export.exporting import export
    from headwise.pretrained.lexicon import LexicalShortlist

    exact, rounded = (args.work / f"{Path(args.model).name}-{precision}" for precision in ("fp32", "int8"))
    kinds = "intgemm8", "intgemm8avx512vnni", "packed8avx512"
    if not (exact / "lex.bin").exists():
        export(args.model, exact, format="firefox", precision="fp32", overwrite=True, threads=args.threads)
        for kind in kinds:
            marian(f"convert --from model.npz --to {kind}.bin --gemm-type {kind}", exact)
        model, always, lists = counted_lists(args, 2 * BEST)
        lists[model.tokens.eos] = always  # every source has it, and our first ids are not the commonest
        lists[-1] = lists[-1] or always[:1]  # Marian takes an empty last list for damage
        # An export's own lists are longer than Mozilla's, which would slow the rivals.
        with patch.object(to_firefox, "make_shortlist", return_value=LexicalShortlist.of(lists, BEST, BEST)):
            export(args.model, rounded, format="firefox", overwrite=True, threads=args.threads)
        shutil.copy(firefox_files(rounded)[1], exact / "lex.bin")
    weights, threads, screened = [f"{kind}.bin" for kind in kinds], args.threads, with_shortlist(args)
    for_fxtranslate = list(product({1, threads}, [True, False]))
    entrants = {
        "headwise, its shortlist": (partial(ours, args, screened, 1, True), [()], [()]),
        "headwise, Marian's shortlist": (partial(ours, args, rounded, 1, True), [()], [()]),
        "headwise, no shortlist": (partial(ours, args, screened, 1, False), [()], [()]),
        "pymarian": (
            partial(in_marian, exact),
            list(product(weights, [threads], [8, 16, 32, 64])),
            list(product(weights, [1], [1])),
        ),
        "fxtranslate": (partial(in_fxtranslate, rounded), for_fxtranslate, [(1, True), (1, False)]),
    }
    race(args, entrants, test_set(args, "val")[0][::4], *test_set(args, "test2016"))


def ctranslate2(args):
    from headwise.export.exporting import export

    folder, cores, screened = args.work / "t5-small-vmap", args.threads, with_shortlist(args)
    if not (folder / "vmap.txt").exists():
        export(T5, folder, format="ctranslate2", precision="int8", overwrite=True, threads=cores)
        model, always, lists = counted_lists(args, 4000)
        pieces = model.vocabulary.pieces()
        entries = [("", always), *((piece, [number, *lists[number]]) for number, piece in enumerate(pieces))]
        text = "".join(f"{key}\t{' '.join(pieces[each] for each in ids)}\n" for key, ids in entries)
        (folder / "vmap.txt").write_text(text, encoding="utf-8")
    in_bulk = [(cores, 1, size) for size in args.batch_sizes] + [(1, cores, 32)] * (cores > 1)
    set_ups = in_bulk, [(1, threads, 1) for threads in {1, cores}]
    for beam in args.beams:
        print(f"t5-small, beam {beam}, {args.isa or 'all instructions'}")
        entrants = {
            "headwise, its shortlist": (partial(ours, args, screened, beam, True), [()], [()]),
            "headwise, no shortlist": (partial(ours, args, screened, beam, False), [()], [()]),
            "CTranslate2": (partial(in_ctranslate2, folder, beam, False), *set_ups),
            "CTranslate2, its shortlist": (partial(in_ctranslate2, folder, beam, True), *set_ups),
        }
        race(args, entrants, test_set(args, "newstest2013")[0], *test_set(args, "newstest2014"))


def cost(args):
    import headwise
    from headwise.translating.guards.unsure import doubts, unsure

    screened, (sources, references) = with_shortlist(args), test_set(args, "newstest2014")
    print(f"{len(sources):,} lines of newstest2014")
    for beam in args.beams:
        whole = None
        for shortlist in False, True:
            translator = headwise.load(screened, threads=args.threads, settings={"shortlist": shortlist})
            backend, options = translator.backend, translator.options(None, "de", beam)._replace(raw=True)
            found = [best for best, *_ in backend.translate(sources, options)]
            whole = whole or found
            shifts = [a.log_prob - b.log_prob for a, b in zip(found, whole, strict=True) if a.text == b.text]
            doubted = sum(bool(unsure(each, backend.doubt_limit)) for each in doubts(backend, sources, found))
            print(
                f"  beam {beam}, {'with' if shortlist else 'no'} shortlist: "
                f"BLEU {sacrebleu.corpus_bleu([each.text for each in found], [references]).score:.2f}, "
                f"{len(shifts) / len(found):.1%} the same, {np.mean(shifts):+.4f} nats a token, "
                f"{doubted} unsure",
                flush=True,
            )


def main():
    parts = {part.__name__: part for part in (cost, firefox, ctranslate2)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", choices=parts)
    parser.add_argument("--model", default=T5, help="from English into German")
    parser.add_argument("--corpus", type=Path, nargs=2, help="by default, Multi30k's training set")
    parser.add_argument("--data", type=Path, default=Path(__file__).parents[2] / "shared" / "data")
    parser.add_argument("--work", type=Path, default=Path.home() / ".cache" / "headwise" / "benchmarks")
    parser.add_argument("--isa", choices=LOWERED)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--every", type=int, default=1, help="take one line in so many")
    parser.add_argument("--beams", type=int, nargs="+", default=[4, 1])
    parser.add_argument("--batch-sizes", type=int, nargs="+", default=[8, 16, 32, 64], help="CTranslate2's")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    args.corpus = args.corpus or [args.data / "multi30k" / f"train.{side}.gz" for side in ("en", "de")]
    args.work = args.work.resolve()
    args.work.mkdir(parents=True, exist_ok=True)
    os.environ.update(LOWERED.get(args.isa, {}))
    parts[args.part](args)


if __name__ == "__main__":
    main()
