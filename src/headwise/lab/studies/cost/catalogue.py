"""The table and plots of what every mechanism costs."""

from headwise.lab.common_size import COMMON
from headwise.lab.studies.findings import Figure, Lines, Series, Table
from headwise.lab.studies.study import Result, Results

CATALOGUE_WIDTH, MILLION = 256, 2**20


def catalogue_exhibits(listed: list[Result], trained: Results, length: int) -> list[Figure | Table]:
    def scatter(title: str, x: tuple[str, str, float], y: tuple[str, str, float], note: str) -> Lines:
        series = [
            Series(
                name,
                [each[x[1]] / x[2] for each in own],
                [each[y[1]] / y[2] for each in own],
                style="points",
                labels=[each.run.arm for each in own],
            )
            for name, grows in (("a cache that grows", True), ("a fixed state", False))
            if (own := [each for each in listed if each["cache_grows"] == grows and each[x[1]]])
        ]
        return Lines(title, x[0], y[0], series, log_x=True, log_y=True, note=note)

    measured = f"One layer of width {CATALOGUE_WIDTH}, with its default options, reads {length:,} tokens."
    counted = (
        f"A model of {COMMON['decoder_layers']} layers and width {COMMON['d_model']:,} writes one "
        f"more token after {MILLION:,}. Its cache is in fp32."
    )
    time, state = ("time over attention's", "relative_time", 1), ("state, kB", "state_bytes", 1e3)
    work, cache = ("GFLOP a token", "flops_at_a_million", 1e9), ("cache, MB", "cache_at_a_million", 1e6)
    shown = time, ("peak, MB", "peak_bytes", 1e6), state, work, cache
    rows = [[each.run.arm, *(each[key] / unit for _, key, unit in shown)] for each in listed]
    columns = {"mechanism": ""} | {
        heading: ",.2f" if unit in (1, 1e9) else ",.1f" for heading, _, unit in shown
    }
    for row, each in zip(rows, listed, strict=True):
        own = trained.where(arm=each.run.arm)
        row += [own.first["relative_time"], own.first["peak_bytes"] / 1e6] if own else [None, None]
    columns |= {"training time over attention's": ",.2f", "training peak, MB": ",.1f"}
    note = (
        f"{measured} Training is a pass forwards and backwards. A recipe's peaks are those of one round of "
        f"its layers. For GFLOP and cache: {counted}"
    )
    return [
        scatter("Compute against cache, measured", state, time, measured),
        scatter("Compute against cache at a million tokens, counted", cache, work, counted),
        Table("The catalogue", columns, rows, note),
    ]
