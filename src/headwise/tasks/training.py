"""`headwise.train` for any task: prepare the folder, run the trainer, write the card."""

import dataclasses
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import torch

from headwise.data.labelled import refuse_labels
from headwise.engine.hardware import Runtime, choose_runtime, keep_freed_memory, repeatable_cuda
from headwise.errors import HeadwiseError
from headwise.model.causality import require_causal
from headwise.model.config import ModelConfig
from headwise.model.transformer import Transformer
from headwise.pretrained.opening import open_model
from headwise.schema import build
from headwise.tasks import growing
from headwise.tasks.card import write_card
from headwise.tasks.loading import load
from headwise.tasks.preparation import prepare
from headwise.tasks.settings import gather
from headwise.tasks.table import DEFAULT_TASK
from headwise.tasks.task import Record, Request, Task
from headwise.tasks.vetting import check_companions, choose_task, open_apart
from headwise.training.checkpoints import Progress
from headwise.training.config import ADJUSTABLE, TrainingConfig
from headwise.training.devices import apple_gpu_complaint, training_runtime
from headwise.training.initialization import new_model
from headwise.training.loop import Trainer
from headwise.training.ranks import Ranks
from headwise.training.reporting import Reporter, clock
from headwise.training.run_folder import RunFolder
from headwise.training.updates import Updater

PathLike = str | os.PathLike[str]


def train(
    data: PathLike | Sequence[PathLike],
    out: PathLike,
    *,
    task: str | None = None,
    from_model: PathLike | None = None,
    teacher: PathLike | None = None,
    valid: PathLike | Sequence[PathLike] = (),
    general: PathLike | Sequence[PathLike] = (),
    both_directions: bool = False,
    monolingual: PathLike | Sequence[PathLike] = (),
    preset: str | None = None,
    recipe: str | None = None,
    minutes: float | None = None,
    steps: int | None = None,
    seed: int | None = None,
    config: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    source_lang: str | None = None,
    target_lang: str | None = None,
    encoding: str = "utf-8",
    device: str = "auto",
    precision: str = "auto",
    threads: int | None = None,
    quiet: bool = False,
) -> Any:
    """Train a model into the folder `out`, or resume the same run there, and return it as `load` does.

    The arguments are those of `headwise train`: `from_model` is `--from`, and `settings` is `--set` as a
    dictionary. The task is that of `from_model`, or else "translation", unless it is given.
    """
    flags = {
        "task": task,
        "preset": preset,
        "recipe": recipe,
        "minutes": minutes,
        "steps": steps,
        "seed": seed,
    }
    given = {name: value for name, value in flags.items() if value is not None}
    asked = gather(None if config is None else Path(config), settings or {}, given)
    runtime = training_runtime(device, precision, threads)
    base, teaching = open_apart("--from", from_model, Path(out)), open_apart("--teacher", teacher, Path(out))
    if (
        asked.task is None
        and not (source_lang or target_lang)
        and not (base and base.task == "classification")
    ):
        for first in _paths(data)[:1]:
            refuse_labels(first, encoding, base.task if base else DEFAULT_TASK)
    kind, asked = choose_task(asked, base)

    def make_task(ranks: int) -> Task:
        request = Request(
            data=_paths(data),
            valid=_paths(valid or ()),
            general=_paths(general or ()),
            out=Path(out),
            encoding=encoding,
            source_lang=source_lang,
            target_lang=target_lang,
            settings=asked,
            base=base,
            teacher=teaching,
            runtime=runtime,
            ranks=ranks,
            both_directions=both_directions,
            monolingual=_paths(monolingual or ()),
        )
        check_companions(request)
        return kind(request)

    try:
        record = run_task(make_task, runtime, quiet)
    except (RuntimeError, TypeError) as error:
        if (complaint := apple_gpu_complaint(runtime, error)) is None:
            raise
        problem = f"Apple's GPU cannot train this model ({complaint})."
        if device != "auto":
            raise HeadwiseError(f"{problem} Try --device cpu.") from error
        if not quiet:
            print(f"{problem} Going on with the CPU.", file=sys.stderr)
        runtime = training_runtime("cpu", precision, threads)
        record = run_task(make_task, runtime, quiet)
    if record and not quiet:
        _print_rows(kind.conclusions(record))
    # A sharded model may not fit on one GPU.
    device = "cpu" if asked.training.get("sharded") else runtime.inference_device
    return load(
        Path(out), device=device, precision="fp32" if precision == "fp32" else "auto", threads=threads
    )


def run_task(make_task: Callable[[int], Task], runtime: Runtime, quiet: bool) -> Record | None:
    """Begin, resume or find finished a run of the task that is made for so many ranks.

    Only the leader is given its record.
    """
    with ExitStack() as stack:
        ranks = stack.enter_context(Ranks(runtime.device))
        task = make_task(ranks.count)
        if runtime.device.type == "cuda" and task.request.settings.training.get("steps"):
            stack.enter_context(repeatable_cuda())
        record = _run(task, ranks, quiet or not ranks.leads)
        return record if ranks.leads else None


def _run(task: Task, ranks: Ranks, quiet: bool) -> Record:
    folder = RunFolder(task.request.out)
    with ExitStack() as stack:
        stack.callback(folder.release)
        reporter = stack.enter_context(closing(Reporter(folder.path, quiet, task.unit)))
        ranks.lead(folder.claim)
        record = ranks.lead(lambda: prepare(task, folder, reporter.say))
        if further := record.pop("further", None):
            record = _go_on(task, record, further, folder, ranks, reporter)
        elif "result" in record:
            reporter.say(f"{folder.path} already holds the finished model from this command.")
            ranks.lead(lambda: growing.clear_promoted(folder))
        else:
            record = _train(task, record, folder, ranks, reporter)
        ranks.lead(folder.tidy)
        return record


def _go_on(
    task: Task, finished: Record, further: Record, folder: RunFolder, ranks: Ranks, reporter: Reporter
) -> Record:
    kept = folder.path / ranks.lead(lambda: growing.keep_earlier(folder, finished))
    more = "".join(f" for {amount:,g} more {unit}" for unit, amount in further["budget"].items())
    reporter.say(f"Going on from the finished model in {folder.path}{more}. A copy of it stays in {kept}.")
    request = growing.request_from(kept, finished, task.request, further["budget"])
    record = _run(type(task)(request), ranks, reporter.console.quiet)
    reporter.say(ranks.lead(lambda: growing.promote(record, folder, further["request"])))
    return record


def _paths(paths: PathLike | Sequence[PathLike]) -> list[str]:
    return [os.fspath(paths)] if isinstance(paths, str | os.PathLike) else [os.fspath(path) for path in paths]


def _train(task: Task, record: Record, folder: RunFolder, ranks: Ranks, reporter: Reporter) -> Record:
    asked, base, runtime = task.request.settings, task.request.base, task.request.runtime
    if ranks.sum(not folder.tokens.is_dir())[0]:
        raise HeadwiseError(
            f"Not every machine can see {folder.path}. Put --out on a file system that they share."
        )

    adjusted = {name: asked.training.get(name, getattr(TrainingConfig, name)) for name in ADJUSTABLE}
    config = build(TrainingConfig, record["training"] | adjusted)
    if config.tensorboard:
        ranks.lead(reporter.use_tensorboard)
    stored = open_model(folder.path, unfinished=True)
    token_flops = task.token_flops(stored.config, record)
    keep_freed_memory()
    if base is None:
        model, already_able = new_model(stored.config, config), False
    else:
        weights, already_able = task.starting_weights(base, stored, config.seed)
        # Copies, since a published file may be mapped into memory.
        model = Transformer(stored.config, {name: weights[name].clone().contiguous() for name in weights})
    for name, parameter in model.named_parameters():
        if not task.trains(name):
            parameter.requires_grad_(False)
    require_causal(model, config.max_length, torch.device(runtime.inference_device))
    parameters = sum(parameter.numel() for parameter in model.parameters())
    hardware = f"{ranks.count} × {runtime}" if ranks.count > 1 else str(runtime)
    reporter.say(f"Model: {_describe(model.config)}, {parameters:,} parameters. On {hardware}.")

    # Scores are of the weights as trained, and not of a quantised copy.
    precision = "auto" if runtime.device.type == "cuda" else "fp32"
    scoring_runtime = choose_runtime(runtime.inference_device, precision, runtime.threads, training=False)
    validator = task.validator(stored, config, folder.tokens, scoring_runtime) if ranks.leads else None
    objective = task.objective(stored, config, folder.tokens)
    new_rows = task.new_rows(base, stored) if base else None
    updater = Updater(model, objective, config, runtime, ranks, task.tokens_per_target(record), new_rows)
    if config.lora_rank:
        trained = sum(parameter.numel() for parameter in model.parameters() if parameter.requires_grad)
        reporter.say(f"LoRA of rank {config.lora_rank} trains {trained:,} parameters, which are then merged.")
    progress = Trainer(updater, validator, folder, reporter).run(trained=already_able)
    if updater.has_left_fp16:
        hardware += " and then fp32"
        reporter.say("This model overflowed in fp16, so training went on in fp32.")
    del model, updater  # a conclusion may need their memory

    result = _result(record, progress, token_flops) | {"hardware": hardware}
    result |= ranks.lead(lambda: task.conclude(reporter.say))
    record = {**record, "training": dataclasses.asdict(config), "result": result}
    ranks.lead(lambda: write_card(folder.path, record, stored))
    ranks.lead(lambda: folder.write_record(record))
    place = "" if task.request.earlier else f" The model is in {folder.path}."  # or it is about to move
    reporter.say(
        f"Trained for {progress.step:,} steps in {clock(progress.seconds)}, "
        f"at {result['tokens_per_second']:,.0f} {task.unit}s/s.{place}"
    )
    return record


def _print_rows(rows: Mapping[str, str]) -> None:
    for name, words in rows.items():
        print(f"  {name:{max(map(len, rows))}}  {words}", file=sys.stderr)


def _describe(shape: ModelConfig) -> str:
    layers = "+".join(str(depth) for depth in (shape.encoder_layers, shape.decoder_layers) if depth)
    reads = f"{shape.source_vocab_size or shape.vocab_size:,} pieces"
    if shape.image_size:
        reads = f"{shape.image_size}×{shape.image_size} pixels in patches of {shape.patch_size}"
    return f"{layers} layers of width {shape.d_model}, {reads}, dropout {shape.dropout:g}"


def _result(record: Record, progress: Progress, token_flops: float) -> dict[str, Any]:
    return {
        "steps": progress.step,
        "skipped_steps": progress.skipped,
        "seconds": progress.seconds,
        "target_tokens": progress.tokens,
        "tokens_per_second": progress.tokens / max(progress.update_seconds, 1e-9),
        "epochs": progress.tokens / record["tokens"]["target"],
        "flops": token_flops * progress.tokens,
        "weights_from_steps": progress.snapshots or [progress.step],
        "start_loss": progress.start_loss,
    } | {
        key: value
        for key, value in (record["tokens"] | progress.history[-1]).items()
        if key.startswith("valid_")
    }
