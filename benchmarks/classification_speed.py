"""Classification in int8 beside transformers in fp32: inputs a second, and how many labels are unchanged.

python benchmarks/classification_speed.py MODEL TEXT           one text on each line
python benchmarks/classification_speed.py MODEL FOLDER         random crops of its pictures
python benchmarks/classification_speed.py MODEL TEXT --memory  `predict` on ten times the texts (Linux)

Both sides are given the same batches, sorted by length so that transformers pads little, and both are timed
from texts or decoded pictures to labels. They take turns at each batch. It exits with 1 at a missed target.
To stand in for an AVX2 processor, set
ATEN_CPU_CAPABILITY=avx2 ONEDNN_MAX_CPU_ISA=AVX2 MKL_ENABLE_INSTRUCTIONS=AVX2
"""

import argparse
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
import transformers

import headwise
from headwise.data.images import image_files, read_picture
from headwise.data.text import read_lines
from headwise.engine.int8.matrix import checked_target
from headwise.engine.vector.targets import VNNI

LEAST_UNCHANGED, MOST_GROWTH = 0.99, 1.05
PREDICT = """
import atexit, sys
from turns import peak_mb
from headwise.cli import main
atexit.register(lambda: print(peak_mb(), file=sys.stderr))
main()
"""


def memory(name, texts, threads):
    peaks = []
    for copies in 1, 10:
        with tempfile.NamedTemporaryFile("w", encoding="utf-8") as file:
            print(*texts * copies, sep="\n", file=file, flush=True)
            command = [sys.executable, "-c", PREDICT, "predict", name, file.name, "--threads", str(threads)]
            done = subprocess.run(
                command, cwd=Path(__file__).parent, capture_output=True, text=True, check=True
            )
        peaks.append(float(done.stderr.split()[-1]))
        print(f"{len(done.stdout.splitlines()):,} texts: {peaks[-1]:,.0f} MB at the peak.")
    return "Missed." if peaks[1] > MOST_GROWTH * peaks[0] else None


def sample(file, count):
    lines = [line for line in read_lines(str(file)) if line.strip()]
    return random.Random(0).sample(lines, min(len(lines), count))


def crops(folder, count):
    """Each keeps at least 60% of its picture's width and height."""
    chance, pictures = random.Random(0), [read_picture(path).convert("RGB") for path in image_files(folder)]
    for index in range(count):
        picture = pictures[index % len(pictures)]
        width, height = (round(side * chance.uniform(0.6, 1)) for side in picture.size)
        left, top = chance.randint(0, picture.width - width), chance.randint(0, picture.height - height)
        yield picture.crop((left, top, left + width, top + height))


def rival(name, reads_pictures):
    """The best label and its probability for each input of a batch."""
    if reads_pictures:
        prepare, options = transformers.ViTImageProcessorPil.from_pretrained(name), {}
        model = transformers.AutoModelForImageClassification.from_pretrained(name)
    else:
        prepare, options = (
            transformers.AutoTokenizer.from_pretrained(name),
            {"padding": True, "truncation": True},
        )
        model = transformers.AutoModelForSequenceClassification.from_pretrained(name)

    @torch.inference_mode()
    def classify(batch):
        chances, best = model(**prepare(batch, return_tensors="pt", **options)).logits.softmax(-1).max(-1)
        return list(zip(map(model.config.id2label.get, best.tolist()), chances.tolist(), strict=True))

    return classify, prepare


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("data", type=Path)
    parser.add_argument("--count", type=int, help="of inputs; by default 3,000 texts or 200 pictures")
    parser.add_argument("--batch", type=int, help="by default 32 texts or 8 pictures")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--cpu-time", action="store_true", help="for one thread on a busy machine")
    parser.add_argument("--memory", action="store_true")
    arguments = parser.parse_args()
    if arguments.memory:
        name = str(Path(arguments.model).resolve()) if Path(arguments.model).exists() else arguments.model
        texts = sample(arguments.data, arguments.count or 3000)
        return memory(name, texts, arguments.threads or torch.get_num_threads())
    transformers.logging.disable_progress_bar()
    model = headwise.load(arguments.model, device="cpu", precision="int8", threads=arguments.threads)
    theirs, prepare = rival(arguments.model, reads_pictures := arguments.data.is_dir())
    if reads_pictures:
        inputs, size = list(crops(arguments.data, arguments.count or 200)), arguments.batch or 8
    else:
        inputs, size = sample(arguments.data, arguments.count or 3000), arguments.batch or 32
        inputs.sort(key=lambda text: len(prepare.tokenize(text)))

    def ours(batch):
        return [(each.label, each.probability) for each in model.classify(batch)]

    clock = time.process_time if arguments.cpu_time else time.perf_counter
    seconds, results = {ours: 0.0, theirs: 0.0}, {ours: [], theirs: []}
    for side in seconds:
        side(inputs[-2:])
    for start in range(0, len(inputs), size):
        for side in seconds:
            began = clock()
            results[side] += side(inputs[start : start + size])
            seconds[side] += clock() - began

    pairs = list(zip(results[ours], results[theirs], strict=True))
    moves = [abs(own[1] - other[1]) for own, other in pairs if own[0] == other[0]]
    changed = [other[1] for own, other in pairs if own[0] != other[0]]
    ratio, wanted = seconds[theirs] / seconds[ours], 2.0 if checked_target() == VNNI else 1.5
    print(
        f"{model.runner.runtime} with {checked_target().name}; {len(inputs):,} inputs in batches of {size}."
    )
    print(
        f"Inputs a second: {len(inputs) / seconds[ours]:,.1f}, against {len(inputs) / seconds[theirs]:,.1f}."
    )
    print(f"Speed-up: {ratio:.2f} (target {wanted}).")
    print(f"Labels unchanged: {len(moves) / len(inputs):.2%} (target {LEAST_UNCHANGED:.0%}).")
    print(f"Their probabilities move by {np.mean(moves):.4f} on average, and at most {max(moves):.4f}.")
    if changed:
        print(f"The likeliest of the {len(changed)} that changed had a probability of {max(changed):.2f}.")
    return "Missed." if ratio < wanted or len(moves) < LEAST_UNCHANGED * len(inputs) else None


if __name__ == "__main__":
    sys.exit(main())
