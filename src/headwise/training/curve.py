"""The picture of a run: its losses, and its validation scores, against updates."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from headwise.files import atomic


def draw_curve(
    path: Path,
    history: list[dict[str, Any]],
    score_names: dict[str, str],
    show: Callable[[str, float], str],
    unit: str,
) -> None:
    figure = Figure(figsize=(10, 3.8), dpi=110, layout="constrained")
    losses, scores = figure.subplots(1, 2, sharex=True)

    def plot(axes: Any, key: str, label: str, **style: Any) -> None:
        # By step, so that the final model's scores replace any others at the last step.
        if points := {entry["step"]: entry[key] for entry in history if key in entry}:
            style.setdefault("marker", "." if len(points) == 1 else "")  # one point makes no line
            axes.plot(
                points.keys(),
                points.values(),
                label=f"{label}: {show(key, list(points.values())[-1])}",
                **style,
            )

    plot(losses, "loss", "training", linewidth=1.2)
    plot(losses, "valid_loss", "validation", marker="o")
    for key, name in score_names.items():
        if key != "valid_loss":
            plot(scores, key, name, marker="o", color=f"C{len(scores.lines) + 2}")
    for axes, title in (losses, f"Loss for each {unit}"), (scores, "Validation scores"):
        axes.set_title(title, loc="left")
        axes.set(xlabel="update", ylim=(0, axes.get_ylim()[1] * 1.05))
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
        axes.legend(frameon=False)
    with atomic(path) as partial:
        figure.savefig(partial, format="png")
