"""The lab's runner and report, with studies that train nothing."""

import json
import math
import os
import re
from dataclasses import dataclass

import filelock
import html5lib
import pytest

from headwise import HeadwiseError, plugins
from headwise.lab.studies.findings import Check, Findings, Heatmap, Intervals, Lines, Series, Table, Verdict
from headwise.lab.studies.fitting import best_rate, in_stages, sweep
from headwise.lab.studies.runner import run_study
from headwise.lab.studies.statistics import Estimate
from headwise.lab.studies.study import PREPARED, Run, Study
from headwise.training.loop import Diverged

MADE, FAULTS = [], {}
MARKUP = "<script>alert('$x_1$')</script> & 日本"


@dataclass(frozen=True, kw_only=True)
class Bowl(Study):
    """The loss is least at the rate `best`."""

    name = "bowl"
    question = MARKUP

    best: float = 2.0
    seeds: int = 2

    def prepare(self, into):
        (into / "note").write_text("shared")

    def grid(self, results):
        seeded = [Run("a", {"rate": best_rate("a", results, 2.0)}, seed) for seed in range(1, self.seeds + 1)]
        return in_stages([*seeded, *sweep("a", {}, [1.0, 2.0, 4.0], results)])

    def estimate(self, run, runtime, folder):
        if self.best < 0:
            raise HeadwiseError("It is impossible.")
        return FAULTS.get("seconds", 6) * self.scale

    def measure(self, run, runtime, folder):
        if fault := FAULTS.get((run.seed, run.config["rate"])):
            raise fault
        MADE.append((run.seed, run.config["rate"]))
        note = (folder / PREPARED / "note").read_text()
        return {"loss": abs(math.log(run.config["rate"] / self.best)), "note": note, "odd": math.nan}

    def findings(self, results):
        wide, alone = Estimate(2.0, 1.0, 3.0, 3), Estimate(1.0)
        series = [
            Series(MARKUP, [1, 2, 4], [wide, None, alone]),
            Series("_b", [1], [0.5], "points", ["spot"]),
        ]
        exhibits = [
            Lines(MARKUP, MARKUP, "y", series, True, True, x_marks={MARKUP: 2}, y_marks={"chance": 1}),
            Lines("nothing", "x", "y", [], True, True),
            Intervals(MARKUP, "x", {MARKUP: wide, "b": alone, "c": None}, beside={"b": 0.5}),
            Heatmap(MARKUP, "x", "y", ["1", MARKUP], ["a"], [[0.25, None]], note=MARKUP),
            Table(MARKUP, {MARKUP: "", "n": ".1f"}, [[MARKUP, wide], ["b", None]]),
        ]
        return Findings(
            MARKUP,
            [
                Verdict(
                    MARKUP, "uninformative", MARKUP, MARKUP, MARKUP, [Check("floor", False, MARKUP, MARKUP)]
                )
            ],
            exhibits,
            [MARKUP],
        )


@pytest.fixture
def run(tmp_path, monkeypatch):
    MADE.clear()
    FAULTS.clear()
    monkeypatch.setattr(plugins, "loaded_files", [])

    def run(study=None, **given):
        usual = {"in_process": True, "report": False, "threads": 1, "device": "cpu"}
        return run_study(study or Bowl(), tmp_path / "out", **usual | given)

    return run


def test_a_sweep_widens_until_it_holds_the_best_rate(run):
    said = []
    conclusion = run(Bowl(best=8.0), say=said.append)
    assert MADE == [(0, 1.0), (0, 2.0), (0, 4.0), (0, 8.0), (0, 16.0), (1, 8.0), (2, 8.0)]
    assert "5 runs. About 30 seconds" in said[0] and said[-1].startswith("[7/7] a (main, seed 2, rate 8)")
    assert conclusion.results.first.values == {"loss": math.log(8), "note": "shared", "odd": None}


def test_an_interrupted_study_ends_as_an_unbroken_one_would(run, tmp_path):
    FAULTS[0, 4.0] = KeyboardInterrupt()
    with pytest.raises(KeyboardInterrupt):
        run(Bowl(best=4.0))
    FAULTS.clear()
    run(Bowl(best=4.0))
    assert MADE == [(0, 1.0), (0, 2.0), (0, 4.0), (0, 8.0), (1, 4.0), (2, 4.0)]
    (tmp_path / "out" / "runs" / f"{Run('a', {'rate': 4.0}, 2).key}.json").write_text('{"status": "fin')
    run(Bowl(best=4.0))
    assert MADE[6:] == [(2, 4.0)]


def test_a_failure_is_tried_again_and_a_divergence_is_not(run):
    FAULTS.update({(0, 4.0): Diverged("It diverged. Use another --out."), (1, 2.0): ValueError("oh\nno")})
    conclusion = run()
    (failure,) = conclusion.failures
    assert re.fullmatch(r"ValueError in test_runner.py, line \d+: oh\.", failure["error"])
    assert (2, 2.0) in MADE and conclusion.document["runs"][2]["error"] == "It diverged."
    FAULTS.clear()
    assert not run().failures and (1, 2.0) in MADE and (0, 4.0) not in MADE


def test_more_seeds_go_on_from_the_runs_that_are_made(run):
    run()
    assert len(run(Bowl(seeds=3)).results) == 6 and MADE[5:] == [(3, 2.0)]


@pytest.mark.parametrize("written_up", [True, False])
def test_runs_of_an_earlier_design_are_judged_again_and_never_added_to(
    run, tmp_path, monkeypatch, written_up
):
    before = run().document["runs"]
    if not written_up:
        (tmp_path / "out" / "results.json").unlink()
    monkeypatch.setattr(Bowl, "design", 2)
    for _ in range(2):
        after = run(Bowl(seeds=3)).document["runs"]
        assert len(MADE) == len(after) == 5 and all(each in after for each in before)


def test_an_impossible_grid_leaves_nothing(run, tmp_path):
    with pytest.raises(HeadwiseError, match=r"Cannot run 'a', so nothing was started\. It is impossible"):
        run(Bowl(best=-1.0))
    assert not MADE and not (tmp_path / "out").exists()


def test_minutes_choose_a_scale_that_resuming_keeps(run):
    assert run(minutes=5).document["scale"] == 10  # five runs of six seconds
    FAULTS["seconds"] = 600
    assert run(minutes=5).document["scale"] == 10 and len(MADE) == 5


@pytest.mark.parametrize(("seconds", "scale"), [(6, 1), (2400, 0.1)])
def test_a_study_of_a_large_model_is_cut_down_to_twenty_minutes_of_work(run, monkeypatch, seconds, scale):
    monkeypatch.setattr(Bowl, "trains", False)
    FAULTS["seconds"] = seconds
    assert run(precision="fp32").document["scale"] == scale


def test_other_peoples_folders_are_refused(run, tmp_path):
    out = tmp_path / "out"
    out.mkdir()
    (out / "report.html").write_text("mine")
    with pytest.raises(HeadwiseError, match=r"not a study's, such as report\.html"):
        run()
    assert [path.read_text() for path in out.iterdir()] == ["mine"]
    (out / "report.html").unlink()
    run()
    with pytest.raises(HeadwiseError, match=r"best was 2\.0 and is now 3\.0; scale was 1\.0 and is now 2"):
        run(Bowl(best=3.0), scale=2)
    with filelock.FileLock(out / ".headwise.lock"), pytest.raises(HeadwiseError, match="Another study"):
        run()


@pytest.mark.parametrize(
    "budget", [{"scale": 0}, {"scale": math.nan}, {"minutes": math.inf}, {"scale": 1, "minutes": 1}]
)
def test_bad_budgets(run, budget):
    with pytest.raises(HeadwiseError, match=r"--scale|--minutes"):
        run(**budget)


def test_the_report_stands_alone_and_text_stays_text(run, tmp_path):
    FAULTS[1, 2.0] = HeadwiseError(MARKUP)
    run(report=True, command=MARKUP)
    text = (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    elements = list(html5lib.parse(text, namespaceHTMLElements=False).iter())
    tags = [str(element.tag).rpartition("}")[2] for element in elements]
    assert tags.count("svg") == 4 and not {"script", "link", "img", "image"} & set(tags)
    drawn = {element.text for element, tag in zip(elements, tags, strict=True) if tag == "text"}
    assert {MARKUP, "_b", "spot", "chance", "0.25", "published"} <= drawn
    ids = [element.get("id") for element in elements if element.get("id")]
    assert len(ids) == len(set(ids)) and "#0102" not in text and "1 of the runs failed" in text
    assert "Floor check failed" in text and "Could this study tell?" in text

    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    document = json.loads((tmp_path / "out" / "results.json").read_bytes(), parse_constant=refuse)
    assert [each["kind"] for each in document["exhibits"]][1:] == ["lines", "intervals", "heatmap", "table"]


FRAGILE = """
import os, signal, time
from headwise.lab.studies.findings import Findings
from headwise.lab.studies.study import Run, Study

class Fragile(Study):
    name = question = "fragile"

    def grid(self, results):
        return [Run("timing", alone=True), Run("killed"), Run("first"), Run("second")]

    def estimate(self, run, runtime, folder):
        return 1

    def measure(self, run, runtime, folder):
        import torch
        if run.arm == "killed":
            os.kill(os.getpid(), signal.SIGKILL)
        facts = {"process": os.getpid(), "threads": torch.get_num_threads(), "at": time.time()}
        return facts | {"plugged": os.environ.get("PLUGGED_IN") == str(os.getpid())}

    def findings(self, results):
        return Findings("", [], [])
"""


def test_a_killed_worker_takes_no_other_run(run, tmp_path, monkeypatch):
    monkeypatch.setenv("PLUGGED_IN", "")
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "fragile_study.py").write_text(FRAGILE)
    (tmp_path / "marker.py").write_text("import os\nos.environ['PLUGGED_IN'] = str(os.getpid())")
    plugins.load_file(tmp_path / "marker.py")
    conclusion = run(__import__("fragile_study").Fragile(), in_process=False)
    assert ["killed by signal 9" in each["error"] for each in conclusion.failures] == [True]
    timing, *others = conclusion.results
    assert len(others) == 2 and timing["at"] >= max(each["at"] for each in others)
    for result in conclusion.results:
        assert result["plugged"] and result["threads"] == 1 and result["process"] != os.getpid()
    with pytest.raises(ProcessLookupError):
        os.kill(timing["process"], 0)
