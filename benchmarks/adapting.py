"""Fine-tuning and distilling google-t5/t5-small on Multi30k English-German. Run nothing else meanwhile.

    python benchmarks/adapting.py tune --work DIR        +3 BLEU from 2,000 pairs, in ten minutes
    python benchmarks/adapting.py shuffled --work DIR    pairs with shuffled targets are not promoted
    python benchmarks/adapting.py distil --work DIR      five times as fast, within 3 BLEU, in 20 minutes

DIR keeps the models and the teacher's translations, so a command that is repeated goes on
from where it stopped. Delete a model's folder to train it again. A missed target gives exit code 1.
"""

import argparse
import random
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import torch

import headwise
from headwise.data.text import read_lines
from headwise.engine.hardware import choose_runtime
from headwise.files import read_json, write_text
from headwise.pretrained.opening import open_model
from headwise.tasks.translation.scoring import score
from headwise.tasks.translation.teacher import Teacher
from headwise.training.run_folder import RECORD, TEACHINGS

SHARED = Path(__file__).parents[2] / "shared" / "data"
BASE, LANGUAGES = "google-t5/t5-small", ("en", "de")


class Bench:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self.arguments, self.work = arguments, arguments.work
        self.work.mkdir(parents=True, exist_ok=True)
        self.runtime = choose_runtime("cpu", "auto", arguments.threads, training=False)
        print(f"{self.runtime}; PyTorch {torch.__version__}", flush=True)

    def pairs(self, split: str) -> list[tuple[str, str]]:
        sides = (read_lines(str(self.arguments.data / f"{split}.{language}.gz")) for language in LANGUAGES)
        return list(zip(*sides, strict=True))

    def save(self, name: str, pairs: list[tuple[str, str]]) -> list[Path]:
        files = [self.work / f"{name}.{language}" for language in LANGUAGES]
        for file, lines in zip(files, zip(*pairs, strict=True), strict=True):
            write_text(file, "\n".join(lines) + "\n")
        return files

    def train(self, out: Path, minutes: float, *flags: object) -> dict[str, Any]:
        """Run `headwise train`, and give its result."""
        command = ["train", *flags, f"--out={out}", f"--minutes={self.arguments.minutes or minutes}"]
        command += ["--device=cpu", f"--threads={self.runtime.threads}"]
        command += [f"--set={setting}" for setting in self.arguments.set]
        start = time.monotonic()
        subprocess.run([sys.executable, "-m", "headwise", *map(str, command)], check=True)
        result = read_json(out / RECORD)["result"]
        print(
            f"{result['steps']:,} updates, {result['epochs']:.1f} epochs, "
            f"{result['seconds']:.0f} s of training; {time.monotonic() - start:.0f} s for the whole command",
            flush=True,
        )
        return result

    def test(self, model: str | Path) -> dict[str, Any]:
        """Translate the test set with the model's defaults, timed once its kernels are compiled."""
        translator = headwise.load(model, device="cpu", threads=self.runtime.threads)
        sources = [source for source, _ in self.pairs(self.arguments.split)[: self.arguments.sentences]]
        translator.translate([source for source, _ in self.pairs("train")[:32]], target_lang="de")
        start = time.monotonic()
        texts = [result.text for result in translator.translate(sources, target_lang="de")]
        return {"texts": texts, "speed": len(sources) / (time.monotonic() - start)}

    def against_base(self, model: Path) -> tuple[float, float]:
        """The gain in BLEU, and the ratio of speeds."""
        arguments = self.arguments
        base, ours = self.test(BASE), self.test(model)
        references = [target for _, target in self.pairs(arguments.split)[: arguments.sentences]]
        scores = score(ours["texts"], references, "de", against=base["texts"])
        assert scores.against is not None
        for name, each, run in (BASE, scores.against, base), (model.name, scores, ours):
            print(f"{name}: BLEU {each.bleu:.1f}, chrF {each.chrf:.1f}, {run['speed']:.1f} sentences/s")
        gain, ratio = scores.bleu - scores.against.bleu, ours["speed"] / base["speed"]
        print(f"{gain:+.1f} BLEU (p = {scores.against.bleu_p_value:.4f}), at {ratio:.1f} times the speed")
        return gain, ratio

    def folder(self, name: str) -> Path:
        return self.work / "-".join([name, *self.arguments.set])


def tune(bench: Bench) -> bool:
    files, out = bench.save("memory", bench.pairs("train")[::14][:2000]), bench.folder("tuned")
    valid = [f"--valid={file}" for file in bench.save("valid", bench.pairs("val")[:300])]
    bench.train(out, 7, *files, f"--from={BASE}", *valid)  # which leaves time to start, and to compare
    return bench.against_base(out)[0] >= 3


def shuffled(bench: Bench) -> bool:
    sources, targets = map(list, zip(*bench.pairs("train")[:2300], strict=True))
    random.Random(0).shuffle(targets)
    pairs = list(zip(sources, targets, strict=True))
    valid = [f"--valid={file}" for file in bench.save("shuffled-valid", pairs[2000:])]
    files = bench.save("shuffled", pairs[:2000])
    result = bench.train(bench.folder("shuffled"), 1, *files, f"--from={BASE}", *valid)
    return result["comparison"]["kept"] == "base"


def distil(bench: Bench) -> bool:
    out, pairs = bench.folder("student"), bench.pairs("train")
    sources = [source.strip() for source, _ in pairs]
    # `train` would do this by itself, but would delete the translations when it finished.
    teacher, start = (
        Teacher(open_model(BASE), LANGUAGES, 1, bench.runtime, bench.work / TEACHINGS),
        time.monotonic(),
    )
    teacher.translate(sources, len(sources), lambda text: print(text, file=sys.stderr))
    print(f"The teacher took {time.monotonic() - start:.0f} s over what it had not translated before.")
    if not out.exists():
        out.mkdir()
        shutil.copy(teacher.path, out)
    bench.train(out, 20, bench.arguments.data / "train.en.gz", f"--teacher={BASE}", "--target-lang=de")
    gain, ratio = bench.against_base(out)
    return gain >= -3 and ratio >= 5


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    benchmarks = {benchmark.__name__: benchmark for benchmark in (tune, shuffled, distil)}
    parser.add_argument("benchmark", choices=benchmarks)
    parser.add_argument("--work", type=Path, required=True, metavar="DIR")
    parser.add_argument("--data", type=Path, default=SHARED / "multi30k")
    parser.add_argument("--minutes", type=float, help="of training, in place of the target's")
    parser.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="such as lora_rank=16"
    )
    parser.add_argument("--split", choices=["test2016", "val"], default="test2016", help="val, for tuning")
    parser.add_argument("--sentences", type=int, default=1000, help="of that split to score")
    parser.add_argument("--threads", type=int)
    arguments = parser.parse_args()
    met = benchmarks[arguments.benchmark](Bench(arguments))
    print("The target is met." if met else "The target is missed.")
    sys.exit(not met)
