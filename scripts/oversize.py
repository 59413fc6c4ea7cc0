"""Run each job on ten times a usual input, and past each stated limit, under caps on memory and time.

    python scripts/oversize.py [tenfold] [limits]

A large job must finish, and one past a limit must exit with code 2. Neither may show a traceback. The models
are tiny, and each command is forked from a process that has imported PyTorch. Linux only.
"""

import json
import multiprocessing
import os
import resource
import sys
import tempfile
import time
import zipfile
from pathlib import Path

from PIL import Image

from headwise import cli
from headwise.tasks.translation.synthetic import synthetic_pairs

MOST_BYTES, MOST_SECONDS = 4 << 30, 240
FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(["headwise.tasks.training", "headwise.tasks.loading"])
TINY = "--set d_model=32 --set d_ff=64 --set heads=2 --steps 5"

# In each, {n} stands for how many times the usual input it has.
TENFOLD = [
    "data {n}.en {n}.de",
    f"train {{n}}.en {{n}}.de --out translator{{n}} {TINY}",
    f"train {{n}}.en --task lm --out lm{{n}} {TINY}",
    f"train {{n}}.en --task masked --out masked{{n}} {TINY}",
    f"train {{n}}.csv --task classification --out classifier{{n}} {TINY}",
    f"train {{n}}.trees --task parsing --out parser{{n}} {TINY}",
    "translate good few{n}.en -o {n}.out",
    "translate good few{n}.md -o {n}.de.md --report {n}.html",
    "translate good few{n}.json -o {n}.de.json --glossary terms{n}.csv",
    "evaluate good few{n}.en few{n}.de",
    "evaluate lm1 few{n}.en",
    "generate lm1 The --max-tokens {n}00",
    "predict classifier1 few{n}.en",
    "predict parser1 fewer{n}.en",
]
LIMITS = [
    "data line.en line.de",
    "data line.jsonl",
    "data huge.po",
    "translate good line.en -o line.out",
    "translate good huge.md -o huge.de.md",
    "translate good deep.json -o deep.de.json",
    "translate good deep.yaml -o deep.de.yaml",
    "translate good bomb.docx -o bomb.de.docx",
    "translate good few1.en --glossary many.csv",
    "translate good few1.en --beam 100000",
    "predict pictures huge.png",
    "predict parser1 line.en",
    "evaluate lm1 line.jsonl",
    "train 1.en 1.de --out wide --steps 1 --set d_model=1048576",
    "train 1.en 1.de --out deep --steps 1 --set decoder_layers=100000000",
    "train 1.en --task lm --out long --steps 1 --set decoder_mixer=999999999*mamba",
]


def write(name, lines):
    Path(name).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")


def write_usual(pairs, n):
    english, german = zip(*pairs[: 20_000 * n], strict=True)
    for stem, count in ("", None), ("few", 2_000 * n), ("fewer", 100 * n):
        write(f"{stem}{n}.en", english[:count])
        write(f"{stem}{n}.de", german[:count])
    write(f"{n}.csv", ["text,label", *(f'"{text}",{"dog" in text}' for text in english)])
    leaves = (" ".join(f"(W {word})" for word in text.split()) for text in english[: 5_000 * n])
    write(f"{n}.trees", (f"(S {each})" for each in leaves))
    write(f"few{n}.md", (f"- *{text}*" for text in english[: 500 * n]))
    write(f"few{n}.json", [json.dumps(dict(enumerate(english[: 500 * n])))])
    write(f"terms{n}.csv", ["en,de", "dog,Hund", *(f"term{i},Wort{i}" for i in range(2_000 * n))])


def write_excessive():
    for language in "en", "de":
        write(f"line.{language}", ["word " * 2_000_000])
    write("line.jsonl", [json.dumps({"text": "word " * 5_000_000})])
    write("huge.po", ['msgid "a"\nmsgstr "b"\n'] * 4_000_000)
    write("huge.md", ["A dog runs.\n"] * 5_000_000)
    write("deep.json", ["[" * 1_000_000])
    write("deep.yaml", ["[" * 1_000_000])
    write("many.csv", ["en,de", *(f"term{i},Wort{i}" for i in range(600_000))])
    with zipfile.ZipFile("bomb.docx", "w", zipfile.ZIP_DEFLATED) as bomb:
        bomb.writestr("word/document.xml", b" " * (600 << 20))
    Image.new("1", (20_000, 20_000)).save("huge.png")
    for shade in range(0, 250, 10):
        Path("shades", str(shade > 100)).mkdir(parents=True, exist_ok=True)
        Image.new("L", (8, 8), shade).save(f"shades/{shade > 100}/{shade}.png")


def capped(folder, command, peak):
    os.chdir(folder)
    resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    os.dup2(os.open("log", os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 2)
    sys.argv = ["headwise", *command.split()]
    try:
        cli.main()
    finally:
        peak.value = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1000


def run(command, wanted=0):
    """Says whether it ended as it should."""
    peak, began = FORKS.Value("q", 0), time.monotonic()
    process = FORKS.Process(target=capped, args=(Path.cwd(), command, peak))
    process.start()
    process.join(MOST_SECONDS)
    process.kill()
    said = Path("log").read_text(encoding="utf-8").strip()
    passed = process.exitcode == wanted and "Traceback" not in said
    print(f"{'ok' if passed else 'FAILED':6} {time.monotonic() - began:5.1f} s {peak.value:5} MB  {command}")
    if wanted or not passed:
        print(f"{'':25}{said.splitlines()[-1][:200] if said else ''}", flush=True)
    return passed


def main():
    parts, pairs = sys.argv[1:] or ["tenfold", "limits"], list(synthetic_pairs(200_000))
    write_usual(pairs, 1)
    passed = [run(f"train 1.en 1.de --out good {TINY} --steps 400 --set batch_tokens=400")]
    if "tenfold" in parts:
        write_usual(pairs, 10)
        passed += [run(command.format(n=n)) for command in TENFOLD for n in (1, 10)]
    else:
        passed += [
            run(command.format(n=1)) for command in TENFOLD if " lm{" in command or "parser{" in command
        ]
    if "limits" in parts:
        write_excessive()
        passed += [run(f"train shades --task classification --out pictures {TINY}")]
        passed += [run(command, wanted=2) for command in LIMITS]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        sys.exit(main())
