"""`headwise train --task lm`, from text to a folder."""

import json
import math
import shutil
import signal
import tomllib

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch.testing import assert_close

import headwise
from headwise import ModelConfig
from headwise.attention import Linear, Mixer, register
from headwise.engine.hardware import Runtime
from headwise.engine.span import Context
from headwise.model.costs import parameters_by_part
from headwise.model.transformer import Transformer
from headwise.pretrained.opening import open_model
from headwise.pretrained.stored import SpecialTokens
from headwise.registry import entries
from headwise.tasks.lm.objective import rows_loss
from headwise.tasks.lm.recipes import make_plan
from headwise.tasks.settings import gather
from headwise.training.updates import Updater

SHAPE = {"d_model": 32, "d_ff": 48, "heads": 2, "decoder_layers": 1}
TOY = SHAPE | {
    "task": "lm",
    "vocabulary": "character",
    "max_length": 32,
    "batch_tokens": 128,
    "valid_tokens": 256,
}
LAPTOP, GPU = Runtime(torch.device("cpu"), "fp32", 2), Runtime(torch.device("cuda"), "bf16", 8)


@register("mixer", "fading-sum")
class FadingSum(Mixer):
    """A recurrence that knows nothing of borders, with a parameter that only its auxiliary loss reaches."""

    def __init__(self, site):
        super().__init__(site)
        self.output = Linear(site.d_model, site.d_model, bias=False)
        self.aside = torch.nn.Parameter(torch.zeros(1))

    def new_state(self, stores):
        return stores.cell()

    def forward(self, x, span, state):
        if self.training:
            span.context.losses.append((self.aside - 1).square().sum())
        sums = []
        for column in (x * (span.pos >= 0)[..., None]).unbind(1):
            state.value = column + (0 if state.value is None else state.value / 2)
            sums.append(state.value)
        return self.output(torch.stack(sums, 1))


def train(data, out, **settings):
    headwise.train(data, out, settings=TOY | settings, precision="fp32", device="cpu")
    return load_file(out / "model.safetensors")


def record(folder):
    return json.loads((folder / "training.json").read_text())


@pytest.fixture(scope="module")
def learnt(corpus, tmp_path_factory):
    """A model of the English side, validated on text of its own."""
    folder = tmp_path_factory.mktemp("lm")
    (folder / "valid.txt").write_text(corpus[0].read_text()[1000:1200])
    headwise.train(
        corpus[0], folder / "model", valid=folder / "valid.txt", steps=100, settings=TOY, quiet=True
    )
    return folder / "model"


def test_it_learns_and_its_validation_loss_is_each_characters_own(learnt):
    stored, result = open_model(learnt), record(learnt)["result"]
    ids = [0, *stored.vocabulary.encode([(learnt.parent / "valid.txt").read_text()])[0]]
    model, losses = Transformer(stored.config, dict(stored.weights)).eval(), []
    for start in range(0, 192, 32):
        row = torch.tensor([ids[start : start + 33]])
        logits = model.logits(model.decode(None, None, row[:, :-1], row[:, :-1] >= 0))
        losses.append(torch.nn.functional.cross_entropy(logits, row[0, 1:]).item())
    assert (result["valid_tokens"], result["target_tokens"]) == (192, 100 * 128)
    assert result["valid_loss"] == pytest.approx(np.mean(losses), abs=1e-4)
    assert result["valid_bits_per_byte"] == pytest.approx(np.mean(losses) / math.log(2), rel=0.01)
    assert result["valid_loss"] < 2.5  # letter frequencies alone give about 3
    assert isinstance(headwise.load(learnt, precision="fp32"), headwise.LanguageModel)


def test_the_folder_its_card_and_info(learnt, cli, corpus, tmp_path):
    names = {"README.md", "config.json", "curve.png", "metrics.jsonl", "model.safetensors", "training.json"}
    assert {path.name for path in learnt.iterdir()} == names | {"tokenizer.json"}
    settings = (learnt / "README.md").read_text(encoding="utf-8").split("```toml")[1].strip("`\n")
    assert tomllib.loads(settings)["training"]["vocabulary"] == "character"
    (tmp_path / "card.toml").write_text(settings)
    assert (
        cli(
            "train", corpus[0], "--out", tmp_path / "again", "--config", tmp_path / "card.toml", "--steps", 1
        )[0]
        == 0
    )
    assert open_model(tmp_path / "again").config == open_model(learnt).config
    assert "bits per byte" in cli("info", learnt)[1]
    assert json.loads(cli("info", learnt, "--json")[1])["task"] == "lm"
    report = json.loads(
        cli("data", corpus[0], "--task", "lm", "--valid", learnt.parent / "valid.txt", "--json")[1]
    )
    assert report == record(learnt)["data"] | {"dropped_places": {}}


@pytest.mark.parametrize("mixer", ["multi-head", "fading-sum"])
@pytest.mark.parametrize("start", [(), (5,)])
def test_nothing_crosses_from_one_document_to_the_next(mixer, start):
    torch.manual_seed(0)
    model = Transformer(ModelConfig(**SHAPE, vocab_size=20, encoder_layers=0, decoder_mixer=mixer)).eval()
    rows = np.array([[7, 8, 1, 9, 10, 11, 1], [1, 12, 13, 14, 1, 1, 15]])
    first = (*start, 1)[0]
    pieces = [[7, 8, 1], [first, 9, 10, 11, 1], [first, 12, 13, 14, 1], [first, 1], [first, 15]]
    wanted = 0
    for piece in map(torch.tensor, pieces):
        logits = model.logits(model.decode(None, None, piece[None, :-1], piece[None, :-1] >= 0, Context()))
        wanted += torch.nn.functional.cross_entropy(logits, piece[1:], reduction="sum")
    got, _ = rows_loss(model, rows[:, :-1], rows[:, 1:], SpecialTokens(start=start, eos=1, pad=0), 0.0)
    assert_close(got, wanted)


def test_a_mixer_that_does_not_pack_trains_on_its_auxiliary_loss_too(corpus, tmp_path):
    rows = tmp_path / "rows.jsonl"
    rows.write_text("".join(json.dumps({"text": line}) + "\n" for line in corpus[0].read_text().splitlines()))
    weights = train(rows, tmp_path / "model", steps=6, decoder_mixer="fading-sum", vocabulary="subword")
    assert weights["decoder.blocks.0.mixer.aside"] > 0.01


def test_a_row_is_no_longer_than_the_text(tmp_path):
    (tmp_path / "a.txt").write_text("some words\n" * 20)
    train(tmp_path / "a.txt", tmp_path / "model", steps=2, max_length=1000)
    assert record(tmp_path / "model")["result"]["epochs"] == 2


def test_checkpointing_and_smaller_passes_leave_the_updates_unchanged(corpus, tmp_path):
    same = {
        "steps": 3,
        "adam_eps": 1e-5,
        "feed_forward": "experts(count=4, balance='bias')",
        "vocabulary": "byte",
    }
    plain = train(corpus, tmp_path / "plain", **same)
    frugal = train(corpus, tmp_path / "frugal", activation_checkpointing=True, micro_batch_tokens=32, **same)
    assert_close(frugal, plain, atol=1e-4, rtol=0)
    moves = plain["decoder.blocks.0.feed_forward.choice_bias"] / 0.001
    assert_close(moves, moves.round())
    assert moves.min() < 0 < moves.max()


def test_a_stopped_run_resumes_to_the_same_weights(corpus, tmp_path, monkeypatch, capsys):
    settings, gradients = {"steps": 8, "dropout": 0.1, "vocabulary": "subword"}, Updater.gradients

    def signalled(self, step):
        if step == 4:
            signal.raise_signal(signal.SIGTERM)
        return gradients(self, step)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt, match="Stopped at step 5"):
        patch.setattr(Updater, "gradients", signalled)
        train(corpus, tmp_path / "broken", **settings)
    with pytest.raises(headwise.HeadwiseError, match="the data differs"):
        train(corpus[0], tmp_path / "broken", **settings)
    (shutil.copytree(tmp_path / "broken", tmp_path / "spoilt") / "tokenizer.json").write_text("{}")
    with pytest.raises(headwise.HeadwiseError, match="not the vocabulary that this run began with"):
        train(corpus, tmp_path / "spoilt", **settings)
    (tmp_path / "broken" / "tokens" / "valid.ids").write_bytes(b"junk")
    resumed = train(corpus, tmp_path / "broken", **settings)
    assert "Resuming from step 5" in capsys.readouterr().err
    assert_close(resumed, train(corpus, tmp_path / "unbroken", **settings), atol=0, rtol=0)


def test_going_on_from_a_model_starts_where_it_ended(learnt, tmp_path):
    text = learnt.parent / "valid.txt"
    (tmp_path / "more.txt").write_text(text.read_text() * 3)
    headwise.train(
        tmp_path / "more.txt", tmp_path / "model", from_model=learnt, valid=text, steps=10, quiet=True
    )
    result = record(tmp_path / "model")["result"]
    assert (
        result["valid_loss"] < result["start_loss"] == pytest.approx(record(learnt)["result"]["valid_loss"])
    )
    assert "trained further from model" in (tmp_path / "model" / "README.md").read_text(encoding="utf-8")


def test_with_no_budget_a_model_that_only_gets_worse_is_kept_as_it_was(learnt, tmp_path, capsys):
    (tmp_path / "noise.txt").write_text("zq" * 500)
    valid, settings = learnt.parent / "valid.txt", {"validate_every": 2, "learning_rate": 0.01}
    headwise.train(
        tmp_path / "noise.txt", tmp_path / "model", from_model=learnt, valid=valid, settings=settings
    )
    assert "no better than the one that it began as" in capsys.readouterr().err
    assert_close(
        *(load_file(each / "model.safetensors") for each in (tmp_path / "model", learnt)), atol=0, rtol=0
    )


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("a.txt --task lms", "Did you mean 'lm'"),
        ("empty.txt --task lm", "no text in empty.txt"),
        ("short.txt --task lm", "too little text"),
        ("latin.txt --task lm", "--encoding"),
        ("missing.txt --task lm", "missing.txt"),
        ("a.txt --task lm --set vocabulary=words", "vocabulary cannot be 'words'"),
        ("a.txt --task lm --set beam=2", "beam is not for the task lm"),
        ("a.txt --task lm --set encoder_layers=2", "has no encoder"),
        ("a.txt --task lm --set max_length=99 --set max_positions=50", "max_positions, is 50"),
        ("a.txt --task lm --set heads=7", "7 heads do not divide"),
        ("a.txt --task lm --recipe paper", "is for translation"),
        ("a.txt --task lm --source-lang en", "are for translation"),
        ("a.txt", "--task lm for plain text"),
        ("a.txt a.txt --preset gpt2", "Add --task lm"),
        ("a.txt a.txt --set vocabulary=byte", "not for the task translation"),
        ("a.txt --from MODEL --task translation", "is for the task lm"),
        ("a.txt --from MODEL --set d_ff=64", "do not fit these settings"),
        ("a.txt --from MODEL --preset llama", "is for a new model"),
        ("a.txt --from MODEL --out MODEL", "would be lost"),
        ("a.txt --from nowhere", "no such folder"),
    ],
)
def test_mistakes_get_one_message_and_leave_nothing(cli, learnt, tmp_path, monkeypatch, arguments, cause):
    files = {"a.txt": b"some words\n" * 20, "empty.txt": b"", "short.txt": b"a", "latin.txt": b"caf\xe9"}
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    monkeypatch.chdir(tmp_path)
    words = [learnt if word == "MODEL" else word for word in arguments.split()]
    code, output, report = cli("train", "--out", "model", *words)
    assert (code, output, report.count("Error: ")) == (2, "", 1)
    assert cause in report.partition("Error: ")[2]
    assert {path.name for path in tmp_path.iterdir()} == files.keys()


def plan(text_bytes, runtime=LAPTOP, **settings):
    return make_plan(gather(None, settings), text_bytes, runtime, 1)


def test_the_recipe_grows_with_text_and_budget():
    sizes = [
        sum(parameters_by_part(plan(text_bytes, runtime, minutes=minutes)[0]).values())
        for text_bytes, runtime, minutes in [(10**9, LAPTOP, 2), (10**9, LAPTOP, 600), (10**9, GPU, 600)]
    ]
    assert sizes[0] < sizes[1] < sizes[2]
    assert 0 == plan(10**9, minutes=60)[0].dropout < plan(10**6, minutes=60)[0].dropout
    assert plan(10**8, steps=5000) == plan(10**8, GPU, steps=5000)


def test_every_causal_mixer_can_be_planned_for_and_given_a_gradient():
    causal = [
        entry for entry in entries() if entry.kind == "mixer" and entry.card and "causal" in entry.make.forms
    ]
    rows = np.array([[7, 8, 0, 9, 10, 11, 0], [0, 12, 13, 14, 15, 16, 17]])
    assert causal
    for entry in causal:
        sizes = SHAPE | {"decoder_layers": 2, "decoder_mixer": f"{entry.name}({entry.card.small[0]})"}
        model = Transformer(plan(10**4, minutes=1, **sizes | dict(entry.card.settings))[0])
        rows_loss(model, rows[:, :-1], rows[:, 1:], SpecialTokens(start=(), eos=0, pad=0), 0.0)[0].backward()
        grads = [parameter.grad for parameter in model.parameters() if parameter.grad is not None]
        assert 0 < torch.nn.utils.get_total_norm(grads) < math.inf, entry.name


def test_a_preset_keeps_its_parts():
    assert plan(10**9, preset="gpt2", dropout=0.1)[0] == ModelConfig.preset("gpt2")
    small = plan(10**6, preset="small")[0]
    assert (small.encoder_layers, small.decoder_layers, small.d_model, small.positions) == (
        0,
        3,
        256,
        "rotary",
    )
