"""Speed on a GPU, with random weights and random tokens, in bf16.

    python benchmarks/gpu.py training    target tokens a second, and the share of the card's matrix rate
    python benchmarks/gpu.py decoding    a search for 64 tokens at t5-small's shape, beside transformers

Reading a loss or a search's result waits for the device, so a wall clock is enough. With `--device cpu` the
work shrinks to a rehearsal, whose figures mean nothing.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
import transformers
from torch import Tensor

from headwise import ModelConfig
from headwise.decoding.beam import SearchConfig, Tokens
from headwise.decoding.runner import Runner
from headwise.engine.hardware import HALF_TYPES, Runtime, choose_runtime
from headwise.model.costs import training_flops
from headwise.model.transformer import Transformer
from headwise.tasks.translation.objective import pair_loss
from headwise.tasks.translation.recipes import EXPORTABLE
from headwise.training.config import TrainingConfig
from headwise.training.devices import training_runtime
from headwise.training.initialization import new_model
from headwise.training.ranks import Ranks
from headwise.training.updates import Updater

# A preset, the target tokens in an update, and a sentence's mean length: captions, and then news.
WORKLOADS = ("small", 8192, 14), ("base", 25000, 28), ("big", 25000, 28)
PAD, LONGEST = 1, 200


def median_seconds(work: Callable[[], object], rounds: int) -> float:
    """After one round that is not counted, in which libraries set themselves up."""
    seconds = []
    for _ in range(rounds + 1):
        began = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - began)
    return statistics.median(seconds[1:])


class RandomPairs:
    """An `Objective` whose every batch has another shape, as batches of real sentences have."""

    def __init__(self, vocab_size: int, tokens: int, mean_length: int, device: torch.device) -> None:
        random = np.random.default_rng(0)
        self.rows, self.device = tokens // mean_length, device
        self.lengths = random.gamma(4, mean_length / 4, 20_000).round().astype(int).clip(2, LONGEST)
        self.ids = random.integers(4, vocab_size, (len(self.lengths), LONGEST))

    def batch(self, step: int) -> tuple[np.ndarray, int]:
        rows = np.random.default_rng(step).integers(len(self.lengths), size=self.rows)
        return rows, int(self.lengths[rows].sum())

    def loss(self, model: Transformer, examples: np.ndarray) -> tuple[Tensor, Tensor]:
        def padded(lengths: np.ndarray) -> Tensor:
            real = np.arange(lengths.max()) < lengths[:, None]
            return torch.from_numpy(np.where(real, self.ids[examples, : lengths.max()], PAD)).to(self.device)

        lengths = self.lengths[examples]
        return pair_loss(model, padded((lengths + examples % 5 - 2).clip(2, LONGEST)), padded(lengths), 0.1)


def matrix_rate(runtime: Runtime, size: int) -> float:
    kind = HALF_TYPES.get(runtime.precision, torch.float32)
    a, b = torch.randn(2, size, size, dtype=kind, device=runtime.device)
    return 10 * 2 * size**3 / median_seconds(lambda: [a @ b for _ in range(10)][-1][0, 0].item(), 5)


def training(device: str, rehearsal: bool) -> None:
    runtime = training_runtime(device, "auto", None)
    limit = matrix_rate(runtime, 256 if rehearsal else 8192)
    print(f"{runtime}: a large matrix product runs at {limit / 1e12:.0f} TFLOP/s")
    for preset, tokens, mean_length in [("tiny", 256, 14)] if rehearsal else WORKLOADS:
        shape = ModelConfig.preset(preset, **EXPORTABLE)
        config = TrainingConfig(optimizer="muon", initialization="identity", batch_tokens=tokens)
        pairs = RandomPairs(shape.vocab_size, tokens, mean_length, runtime.device)
        updater = Updater(new_model(shape, config), pairs, config, runtime, Ranks(runtime.device))
        began = time.perf_counter()
        updater.warm_up()
        warming, seconds = time.perf_counter() - began, []
        for step in range(4 if rehearsal else 30):
            began = time.perf_counter()
            updater.gradients(step)  # which waits for the previous step's optimiser too
            updater.step(1e-3)
            seconds.append(time.perf_counter() - began)
        update = statistics.median(seconds[2:])
        flops = training_flops(shape, mean_length, mean_length) / mean_length * tokens / update
        print(
            f"{preset}, {tokens:,} tokens an update: {update * 1e3:.1f} ms, {tokens / update:,.0f} tokens/s, "
            f"{flops / limit:.0%} of that rate; {warming:.0f} s to start"
        )


def decoding(device: str, rehearsal: bool) -> None:
    """transformers is timed with and without cuDNN's attention, and the quicker counts."""
    runtime, length = choose_runtime(device, "fp32" if rehearsal else "auto", None, training=False), 64
    parts = {"positions": "t5-bias", "norm": "rms", "norm_placement": "pre"}
    config = ModelConfig(vocab_size=32128, attention_bias=False, feed_forward_bias=False, **parts)
    ours = Runner(config, Transformer(config).state_dict(), runtime)
    theirs = transformers.T5ForConditionalGeneration(transformers.T5Config(decoder_start_token_id=0)).eval()
    theirs.to(runtime.device, torch.bfloat16 if runtime.precision == "bf16" else torch.float32)
    jobs = [(1, 1), (1, 4), (32, 1), (32, 4), (256, 4)]
    if rehearsal:
        jobs, length = jobs[:2], 3

    def our_search(sources: Tensor, beam: int) -> object:
        search = SearchConfig(beam=beam, min_length=length, max_length_ratio=0, max_length_extra=length)
        return ours.search(sources.tolist(), Tokens([0], 1, config.vocab_size), search)

    @torch.inference_mode()
    def their_search(sources: Tensor, beam: int, cudnn: bool) -> object:
        usual = torch.backends.cuda.cudnn_sdp_enabled()
        torch.backends.cuda.enable_cudnn_sdp(cudnn)
        lengths = {"min_new_tokens": length, "max_new_tokens": length}
        found = theirs.generate(sources.to(runtime.device), num_beams=beam, **lengths).tolist()
        torch.backends.cuda.enable_cudnn_sdp(usual)
        return found

    print(f"{ours.runtime}, with the {ours.backend.name} backend; transformers {transformers.__version__}")
    for count, beam in jobs:
        job = torch.randint(2, 32000, (count, 32)), beam
        own = median_seconds(partial(our_search, *job), 5)
        other = min(median_seconds(partial(their_search, *job, cudnn), 2) for cudnn in (False, True))
        print(
            f"{count} sentences, beam {beam}: {own * 1e3:.0f} ms against {other * 1e3:.0f} ms, "
            f"{other / own:.1f} times as fast"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    benchmarks = {benchmark.__name__: benchmark for benchmark in (training, decoding)}
    parser.add_argument("benchmark", choices=benchmarks)
    parser.add_argument("--device", default="cuda")
    arguments = parser.parse_args()
    benchmarks[arguments.benchmark](arguments.device, rehearsal=arguments.device == "cpu")
