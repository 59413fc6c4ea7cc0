"""`headwise attention convert`, on a toy that has learnt to use its attention."""

import itertools
import json
import math
import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch.testing import assert_close

import headwise
from headwise import HeadwiseError, ModelConfig, Transformer, registry
from headwise.engine.hardware import choose_runtime
from headwise.pretrained.opening import open_model
from headwise.tasks.converting import run
from headwise.tasks.converting.objective import Imitation
from headwise.tasks.converting.passes import read_rows
from headwise.tasks.converting.predictions import Predictions
from headwise.tasks.converting.starting import fit_layers, with_new_layers
from headwise.tasks.converting.target import changed_layers, target_shape
from headwise.tasks.converting.task import Conversion
from headwise.tasks.translation.synthetic import synthetic_pairs

pytestmark = pytest.mark.usefixtures("no_curves", "little_fitting")
QUICK = "--steps", 8, "--set", "batch_tokens=128", "--set", "valid_tokens=512", "--precision", "fp32"
GROUPED = "grouped-query(kv_heads=2)"


@pytest.fixture
def little_fitting(monkeypatch):
    monkeypatch.setattr("headwise.tasks.converting.task.FITTING_TOKENS", 1024)


@pytest.fixture(scope="module")
def texts(tmp_path_factory):
    folder, lines = tmp_path_factory.mktemp("texts"), [english for english, _ in synthetic_pairs(2000)]
    (folder / "train.txt").write_text("\n".join(lines[10:]))
    (folder / "test.txt").write_text(lines[0] + "\n" + lines[1])
    return folder / "train.txt", folder / "test.txt"


@pytest.fixture(scope="module")
def original(texts):
    shape = {"d_model": 32, "d_ff": 32, "heads": 4, "decoder_layers": 2, "vocab_size": 400, "max_length": 64}
    folder, settings = texts[0].with_name("original"), shape | {"batch_tokens": 512, "valid_tokens": 64}
    headwise.train(texts[0], folder, task="lm", steps=100, settings=settings, device="cpu", quiet=True)
    return folder


@pytest.fixture
def convert(cli, original, texts, tmp_path):
    def command(to, *more, out="out"):
        arguments = "--to", to, "--out", tmp_path / out, "--device", "cpu", *QUICK, "--json", *more
        code, printed, err = cli("attention", "convert", original, texts[0], *arguments)
        assert code == 0, err
        return json.loads(printed)

    return command


@pytest.mark.parametrize(
    ("to", "layers", "cache_share"),
    [
        (GROUPED, [0, 1], 1 / 2),
        ("latent(rank=24, rotary_width=8)", [0, 1], 1 / 2),
        ("attention-sinks(sinks=2, window=6)", [0, 1], 8 / 64),
        ("hybrid(ratio=1)", [0], 1 / 2 + (4 * 8 * 8 + 3 * 96) / (2 * 64 * 64)),
    ],
)
def test_the_result_is_a_model_of_which_the_report_is_true(
    to, layers, cache_share, convert, cli, original, texts, tmp_path
):
    report, out = convert(to, "--test", texts[1]), tmp_path / "out"
    before, after = report["costs"]
    assert report["layers"] == layers
    assert after["cache_bytes"] / before["cache_bytes"] == cache_share
    assert min(after["read_per_second"], after["written_per_second"]) > 0

    # The scorer steps through a cache. The report also predicts the end of the document.
    for folder, stage in (original, "original"), (out, report["kept"]):
        model, tested = headwise.load(folder, precision="fp32"), report["quality"][1]
        scored = model.score(texts[1].read_text())
        ids = [model.stored.tokens.eos, *model.stored.vocabulary.encode([texts[1].read_text()])[0]]
        end = headwise.load_transformer(folder)[0](torch.tensor([ids])).logits[0, -1].log_softmax(0)[ids[0]]
        assert tested["tokens"] == scored.tokens + 1
        total = scored.loss * scored.tokens - end.item()
        assert tested[stage]["loss"] * tested["tokens"] == pytest.approx(total, rel=1e-4)

    old, new = (load_file(folder / "model.safetensors") for folder in (original, out))
    changed = {name for name in new if name not in old or not torch.equal(old[name], new[name])}
    assert {int(re.match(r"decoder\.blocks\.(\d)\.mixer\.", name)[1]) for name in changed} == set(layers)
    for precision in "fp32", "int8":
        assert headwise.load(out, precision=precision).generate("The", max_tokens=4, seed=0).tokens
    assert "converted from original" in (out / "README.md").read_text()
    assert "perplexity" in cli("info", out)[1]
    assert not (out / "tokens").exists()


def test_old_weights_beat_random_ones_and_training_helps_both(convert):
    inherited, random = (
        convert(GROUPED, "--steps", 24, *flags, out=f"out{len(flags)}")["quality"][0]
        for flags in ([], ["--random-start"])
    )
    assert inherited["trained"]["divergence"] < inherited["start"]["divergence"]
    assert inherited["start"]["divergence"] < random["trained"]["divergence"] < random["start"]["divergence"]


@pytest.mark.parametrize(("to", "wanted"), [(GROUPED, {True, False}), ("sinusoidal", {False})])
def test_the_stages_follow_the_clock_and_layers_are_matched_only_on_their_own_inputs(
    to, wanted, original, texts, cli, tmp_path, monkeypatch
):
    stages, loss, ticks = [], Imitation.loss, itertools.count()
    monkeypatch.setattr(
        Imitation, "loss", lambda self, *given: stages.append(self.matches) or loss(self, *given)
    )
    monkeypatch.setattr("headwise.training.loop.monotonic", lambda: next(ticks))  # a very slow machine
    options = "--to", to, "--minutes", 0.3, "--out", tmp_path / "out", "--set", "valid_tokens=64"
    assert cli("attention", "convert", original, texts[0], "--device", "cpu", *options)[0] == 0
    assert set(stages) == wanted and not stages[-1]


def test_a_start_that_training_harms_is_kept(convert, original, tmp_path):
    assert convert("sliding-window(window=63)", "--set", "learning_rate=0.05")["kept"] == "start"
    assert_close(*(load_file(folder / "model.safetensors") for folder in (tmp_path / "out", original)))


def test_a_stopped_run_resumes_exactly_and_another_is_refused(original, texts, stop_at, tmp_path):
    def convert(out, to=GROUPED):
        settings = {"steps": 8, "batch_tokens": 64, "valid_tokens": 64}
        given = {"valid": [], "tests": [], "settings": settings, "encoding": "utf-8"}
        asked = Conversion(to=to, random_start=False, test_tokens=1)
        runtime = choose_runtime("cpu", "fp32", 1, training=True)
        run.convert(str(original), [str(texts[0])], tmp_path / out, asked, runtime=runtime, **given)
        return load_file(tmp_path / out / "model.safetensors")

    stop_at(3, lambda: convert("stopped"))
    (tmp_path / "stopped" / "tokens" / "start.safetensors").write_bytes(b"damaged")
    stop_at(7, lambda: convert("stopped"))
    assert_close(convert("stopped"), convert("whole"), rtol=0, atol=0)
    with pytest.raises(HeadwiseError, match=r"to was grouped-query\(kv_heads=2\) and is now multi-query"):
        convert("whole", "multi-query")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--to", "gqa"], "Did you mean 'grouped-query'"),
        (["--to", "grouped-query(kv_heads=3)"], "must divide heads"),
        (["--to", "grouped-query(kv_heads=4)"], "leave every layer of this model as it is"),
        (["--to", "scaled-dot-product"], "cannot change heads"),
        (["--to", "linformer"], "no causal form"),
        (["--to", "hybrid"], "names 4 layers"),
        (["--to", "latent", "--set", "d_ff=8"], "cannot change d_ff"),
        (["--to", "latent", "--set", "lora_rank=8"], "lora_rank is not for a conversion"),
        (["--to", "latent", "--context", 65], "the model's 64 tokens"),
        (["--to", "latent", "--test", "missing.txt"], "missing.txt"),
        (["--to", "latent", "--test", "DATA"], "also training data"),
        (["--to", "latent", "--valid", "OTHER", "--test", "OTHER"], "also validation data"),
        (["--to", "latent", "--set", "decoder_mixer=mamba"], "sets decoder_mixer itself"),
        (["--to", "latent(rank=24)", "--set", "kv_heads=2"], "kv_heads would change nothing"),
        (["--to", "sliding-window(window=64)"], "never tried in rows of 64"),
        (["--to", "attention-sinks(window=500)"], "never tried in rows of 64"),
        (["--to", "latent", "--out", "MODEL"], "which would be lost"),
    ],
)
def test_a_mistake_is_refused_and_leaves_nothing(arguments, words, cli, original, texts, tmp_path):
    arguments = [
        {"DATA": texts[0], "OTHER": texts[1], "MODEL": original}.get(each, each) for each in arguments
    ]
    code, _, err = cli("attention", "convert", original, texts[0], "--out", tmp_path / "out", *arguments)
    assert code == 2 and words in err
    assert not (tmp_path / "out").exists()


def test_other_kinds_of_model_are_refused(cli, trained, original, texts, tmp_path):
    code, _, err = cli("attention", "convert", trained, texts[0], "--to", "latent", "--out", tmp_path / "out")
    assert code == 2 and "is a translator" in err
    config = shutil.copytree(original, tmp_path / "diffusion") / "config.json"
    described = json.loads(config.read_text())
    described["model"]["decoding"], described["tokens"]["mask"] = "diffusion", 1
    config.write_text(json.dumps(described))
    code, _, err = cli(
        "attention", "convert", config.parent, texts[0], "--to", "latent", "--out", tmp_path / "out"
    )
    assert code == 2 and "fills in masks" in err


def test_a_plug_in_takes_what_fits_and_the_manuals_hook_runs(convert, cli, forget):
    assert cli("attention", "new", "my_idea.py")[0] == 0
    plain = convert("my-idea", "--plugin", "my_idea.py")
    forget()
    page = (Path(__file__).parents[2] / "docs" / "plugins.md").read_text("utf-8")
    Path("apart.py").write_text(re.search(r"(?s)## Starting from.*?```python\n(.*?)```", page)[1])
    hooked = convert("apart", "--plugin", "apart.py", "--set", "positions=nope", out="hooked")
    forget()
    unturned = convert("nope", out="unturned")
    assert max(plain["errors"]) < 1
    assert hooked["errors"] == pytest.approx(unturned["errors"], rel=0.01)


CAUSAL = [
    f"{entry.name}({entry.card.small[0]})" if entry.card else entry.name
    for entry in registry.entries()
    if entry.plugin is None
    and entry.kind in ("mixer", "pattern", "weighting", "position", "recipe")
    and "causal" in getattr(entry.make, "forms", ["causal"])
    and entry.name not in ("multi-head", "rotary", "scaled-dot-product")  # no change, and a change of heads
]


@pytest.mark.parametrize("to", CAUSAL)
def test_every_mechanism_can_be_started_and_the_original_is_untouched(to, original, texts):
    stored = open_model(original)
    weights, ids = dict(stored.weights), stored.vocabulary.encode([texts[0].read_text()[:5000]])[0]
    old, rows = Transformer(stored.config, weights).eval(), torch.tensor(ids[:512]).view(-1, 32)
    shape = target_shape(stored.config, to, {})
    layers = changed_layers(stored.config, shape)
    new = with_new_layers(shape, weights, layers, seed=0)
    errors = fit_layers(new, old.requires_grad_(False), layers, rows, inherits=True)
    assert len(errors) == len(layers) and all(map(math.isfinite, errors))
    assert read_rows(new, rows).isfinite().all()
    assert_close(old.state_dict(), dict(stored.weights), rtol=0, atol=0)


@pytest.mark.parametrize("settings", [{}, {"logit_cap": 3.0, "output_bias": True}])
def test_the_divergence_and_its_gradient_are_pytorchs(settings, monkeypatch):
    monkeypatch.setattr("headwise.tasks.converting.predictions.LOGITS_AT_ONCE", {"cpu": 150})
    torch.manual_seed(0)
    shape = ModelConfig(vocab_size=50, encoder_layers=0, decoder_layers=1, d_model=8, d_ff=8, heads=1)
    model = Transformer(replace(shape, **settings)).requires_grad_(False)
    for parameter in model.parameters():
        parameter += 0.3 + 0.3 * torch.randn_like(parameter)
    hidden, wanted = torch.randn(10, 8, requires_grad=True), torch.randn(10, 8)
    found = Predictions(model, choose_runtime("cpu", "fp32", 1, training=True)).divergence(hidden, wanted)
    log_probs = (model.logits(each).log_softmax(-1) for each in (hidden, wanted))
    expected = F.kl_div(*log_probs, log_target=True, reduction="sum")
    assert_close(found, expected)
    assert_close(torch.autograd.grad(found, hidden), torch.autograd.grad(expected, hidden))
