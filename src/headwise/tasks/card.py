"""The model card: a README that says what a model is, what it learnt from and how well it did."""

import dataclasses
import json
import re
from pathlib import Path
from pkgutil import resolve_name

from headwise.files import write_text
from headwise.model.costs import parameters_by_part
from headwise.pretrained.stored import StoredModel
from headwise.tasks.table import task_class
from headwise.tasks.task import Record, Task
from headwise.training.reporting import CURVE, clock

CARD = "README.md"

_QUERY = re.compile(r"\?[^?]*=.*")  # version 1.0.0 recorded a URL's signature as part of the file's name


def record_rows(record: Record) -> dict[str, str]:
    """The training record in words, for the card and for `headwise info`."""
    task, result = _task_of(record), record.get("result")
    rows = {
        name: record[key] for key, name in (("from", "began as"), ("teacher", "teacher")) if record.get(key)
    }
    rows |= {
        "data": ", ".join(_QUERY.sub("", name) for name in record["files"]),
        **task.data_rows(record),
        "recipe": record["request"]["recipe"],
    }
    if result is None:
        return rows | {"training": "not finished; the same command resumes it"}
    targets = "target tokens" if task.unit == "token" else f"{task.unit}s"
    steps = ", ".join(f"{step:,}" for step in result["weights_from_steps"])
    is_mean = len(result["weights_from_steps"]) > 1
    skipped = f" ({result['skipped_steps']:,} skipped)" if result["skipped_steps"] else ""
    rows |= {
        "updates": f"{result['steps']:,}{skipped}",
        "weights": f"the mean of steps {steps}" if is_mean else f"from step {steps}",
        targets: f"{result['target_tokens']:,} ({result['epochs']:.1f} epochs)",
        "time": f"{clock(result['seconds'])}, at {result['tokens_per_second']:,.0f} {targets}/s",
        "training FLOPs": f"{result['flops']:.2e}",
        "hardware": result["hardware"],
        "validation": task.scores(record),
    }
    if result.get("start_loss") is not None:
        rows["loss at the start"] = f"{result['start_loss']:.3f}"
    return rows | task.conclusions(record)


def write_card(folder: Path, record: Record, model: StoredModel) -> None:
    task, base = _task_of(record), record["from"]
    heading, parameters = task.heading(model), sum(parameters_by_part(model.config).values())
    sections = {
        "model": dataclasses.asdict(model.config),
        "training": record["training"],
        "search": model.search,
    }
    unused = task.unused_settings() + (("vocabulary", "initialization") if base else ())
    if base and record["result"].get("comparison", {}).get("kept") == "base":
        history = f"those of {_text(base)}, unchanged: the fine-tuning below did not improve on them.\n"
        history += "That model's licence and limits apply."
    elif "to" in record["request"]:
        history = f"converted from {_text(base)} with headwise. That model's licence and limits apply."
    elif base:
        history = f"trained further from {_text(base)} with headwise. That model's licence and limits apply."
    elif teacher := record.get("teacher"):
        history = f"distilled from {_text(teacher)} with headwise. That model's licence may apply.\n"
        history += "It knows only the text below, and will do worse on text of any other kind."
    else:
        history = "trained from scratch with headwise.\n"
        history += "It knows only the data below, and will do worse on data of any other kind."
    lines = [
        "---",
        "library_name: headwise",
        *(f"{name}: {json.dumps(value)}" for name, value in heading.metadata.items()),
        "---",
        "",
        f"# {_text(heading.title)}",
        "",
        f"A Transformer with {parameters:,} parameters, {history}",
        "",
        f"    {heading.usage}",
        "",
        "## Training",
        "",
        "| | |",
        "|---|---|",
        *(f"| {_text(name)} | {_text(value)} |" for name, value in record_rows(record).items()),
        "",
        "FLOPs count the model's matrix products, forwards and backwards, and not the optimiser's.",
        "",
        f"![Losses and validation scores during training]({CURVE})",
        "",
        "## Settings",
        "",
        task.settings_note,
        "",
        "```toml",
        *(f"{name} = {json.dumps(record['request'][name])}" for name in ("task", "recipe")),
    ]
    for section, values in sections.items():
        shown = [name for name in values if values[name] is not None and name not in unused]
        if shown:
            lines += ["", f"[{section}]", *(f"{name} = {json.dumps(values[name])}" for name in shown)]
    write_text(folder / CARD, "\n".join([*lines, "```", ""]))


def _task_of(record: Record) -> type[Task]:
    if "to" in record["request"]:  # its model is a language model like any other, but its run is not
        return resolve_name("headwise.tasks.converting.task:ConversionTask")
    return task_class(record["request"].get("task", "translation"))


def _text(value: str) -> str:
    """A user's words, such as a file name, as text that Markdown will not act on."""
    return re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", " ".join(value.split()))
