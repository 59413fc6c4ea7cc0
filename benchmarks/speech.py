"""Whisper in headwise and in faster-whisper: errors, speed and memory. Install faster-whisper first.

    python benchmarks/speech.py errors TABLE    each clip alone, and each speaker's clips joined
    python benchmarks/speech.py short TABLE     the time for one clip after another
    python benchmarks/speech.py long TABLE      the time for all the clips as one recording
    python benchmarks/speech.py memory TABLE    the peak for 10 minutes of sound, and for 100

TABLE is what `headwise evaluate` reads. Its LibriSpeech clips are used, whose names begin with the speaker.
Both run in int8 from the same weights, with the same beam, and are told the language. Errors are counted by
jiwer after OpenAI's English normaliser, as in the Whisper paper.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
import time
import wave
from functools import partial
from itertools import cycle, groupby
from pathlib import Path

import numpy as np
from turns import take_turns

RIVALS = {  # whether it is batched, and its options
    "default": (False, {}),
    "vad": (False, {"vad_filter": True, "condition_on_previous_text": False}),
    "untimed": (False, {"without_timestamps": True, "condition_on_previous_text": False, "temperature": 0}),
    "batched": (True, {"batch_size": 8, "without_timestamps": False}),
    "batched-untimed": (True, {"batch_size": 8}),
}


def ours(arguments, files, precision="int8"):
    import headwise

    model = headwise.load(arguments.model, device="cpu", precision=precision, threads=arguments.threads)
    return lambda: [model.transcribe(file, source_lang="en", beam=arguments.beam).text for file in files]


def rival(arguments, files, folder, batched, options):
    from faster_whisper import BatchedInferencePipeline, WhisperModel

    model = WhisperModel(str(folder), device="cpu", compute_type="int8", cpu_threads=arguments.threads)
    transcribe = partial(
        (BatchedInferencePipeline(model) if batched else model).transcribe,
        language="en",
        beam_size=arguments.beam,
        **options,
    )
    return lambda: ["".join(segment.text for segment in transcribe(str(file))[0]) for file in files]


def contenders(arguments, files):
    from headwise.files import cache_folder

    folder = cache_folder() / "benchmarks" / f"{arguments.model.replace('/', '--')}-ct2"
    if not folder.is_dir():
        from ctranslate2.converters import TransformersConverter

        copied = ["tokenizer.json", "preprocessor_config.json"]
        TransformersConverter(arguments.model, copy_files=copied).convert(str(folder), quantization="int8")
    return {"headwise": partial(ours, arguments, files)} | {
        f"faster-whisper, {name}": partial(rival, arguments, files, folder, *RIVALS[name])
        for name in arguments.rivals
    }


def error_rate(clips, texts):
    import jiwer
    from huggingface_hub import hf_hub_download
    from transformers.models.whisper.english_normalizer import EnglishTextNormalizer

    spellings = json.loads(Path(hf_hub_download("openai/whisper-tiny", "normalizer.json")).read_text())
    normal = EnglishTextNormalizer(spellings)
    return 100 * jiwer.wer(
        [normal(" ".join(clip.text for clip in each)) for each in clips], list(map(normal, texts))
    )


def joined(clips, path, minutes=None):
    """Write the clips end to end, and with `minutes` again and again for that long."""
    from headwise.data.audio import AudioFile

    with wave.open(str(path), "wb") as out:
        out.setparams((1, 2, 16000, 0, "NONE", ""))
        for clip in cycle(clips) if minutes else clips:
            if minutes and out.getnframes() >= minutes * 60 * 16000:
                break
            with clip.path.open("rb") as file:
                out.writeframes((np.concatenate(list(AudioFile(file, ""))) * 32768).astype("<i2").tobytes())
        return out.getnframes() / 16000


def errors(arguments, clips, scratch):
    speakers = [list(own) for _, own in groupby(clips, lambda clip: clip.path.name.partition("-")[0])]
    for title, groups in ("each clip", [[clip] for clip in clips]), ("joined by speaker", speakers):
        files = [scratch / f"{number}.wav" for number in range(len(groups))]
        print(f"{title}: {len(files)} recordings, {sum(map(joined, groups, files)):.0f} s")
        builders = {"headwise, fp32": partial(ours, arguments, files, "fp32")} if arguments.fp32 else {}
        for label, build in (builders | contenders(arguments, files)).items():
            print(f"  {label:34} {error_rate(groups, build()()):5.2f}%", flush=True)


def speed(arguments, groups, scratch):
    files = [scratch / f"{number}.wav" for number in range(len(groups))]
    seconds = sum(map(joined, groups, files))
    print(f"{len(files)} recordings, {seconds:.0f} s, beam {arguments.beam}, {arguments.threads} threads")
    builders = {label: partial(with_cpu_time, build) for label, build in contenders(arguments, files).items()}
    outcomes = take_turns(builders, arguments.rounds)
    own_wall, (own_cpu, _), _ = outcomes["headwise"]
    for label, (wall, (cpu, texts), peak) in outcomes.items():
        print(
            f"  {label:34} {wall:6.2f} s ({wall / own_wall:.2f}×)  CPU {cpu:6.2f} s ({cpu / own_cpu:.2f}×)  "
            f"{peak:5.0f} MB  {error_rate(groups, texts):5.2f}% errors"
        )


def with_cpu_time(build):
    """On a busy machine, the CPU time of one thread can still be compared."""
    run = build()

    def timed():
        began, texts = time.process_time(), run()
        return time.process_time() - began, texts

    return timed


def memory(arguments, clips, scratch):
    program = (
        "import atexit, turns, headwise.cli; "
        "atexit.register(lambda: print(f'  peak {turns.peak_mb():.0f} MB')); headwise.cli.main()"
    )
    for minutes in 10, 100:
        print(f"{joined(clips, scratch / 'sound.wav', minutes) / 60:.0f} minutes", flush=True)
        options = "--beam", arguments.beam, "--threads", arguments.threads, "-o", scratch / f"{minutes}.srt"
        command = [
            sys.executable,
            "-c",
            program,
            "transcribe",
            arguments.model,
            scratch / "sound.wav",
            *options,
        ]
        subprocess.run(
            list(map(str, command)), cwd=Path(__file__).parent, check=True, stderr=subprocess.DEVNULL
        )


def main():
    from headwise.data.recordings import read_recordings

    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("measure", choices=["errors", "short", "long", "memory"])
    parser.add_argument("table")
    parser.add_argument("--model", default="openai/whisper-tiny")
    parser.add_argument("--beam", type=int, default=5)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--every", type=int, default=1, help="take every Nth clip")
    parser.add_argument("--rivals", nargs="*", choices=RIVALS, default=list(RIVALS))
    parser.add_argument("--fp32", action="store_true", help="count headwise's errors in fp32 too")
    arguments = parser.parse_args()
    rows = read_recordings([arguments.table])
    clips = [row for row in rows if re.fullmatch(r"\d+-\d+-\d+", row.path.stem)][:: arguments.every]
    with tempfile.TemporaryDirectory() as scratch:
        if arguments.measure in ("short", "long"):
            speed(
                arguments,
                [clips] if arguments.measure == "long" else [[clip] for clip in clips],
                Path(scratch),
            )
        else:
            {"errors": errors, "memory": memory}[arguments.measure](arguments, clips, Path(scratch))


if __name__ == "__main__":
    main()
