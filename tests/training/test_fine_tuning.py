"""`--from` for translators: LoRA, the scores before and after, and which model is kept."""

import json
import random
import re
import shutil
import signal
from pathlib import Path

import pytest
import sacrebleu
import torch

import headwise
from headwise.model.config import ModelConfig
from headwise.model.transformer import Transformer
from headwise.pretrained.opening import open_model
from headwise.tasks.translation.comparison import IN_DOMAIN, PairSet, compare, describe, objection, outcome
from headwise.tasks.translation.letters import grown_weights
from headwise.tasks.translation.synthetic import synthetic_pairs
from headwise.training.config import TrainingConfig
from headwise.training.low_rank import add_low_rank, merged
from headwise.training.optimizers import Optimizers
from headwise.training.updates import Updater

PAIRS = list(dict(synthetic_pairs(300)).items())
QUICK = {"batch_tokens": 200, "valid_examples": 4, "validate_every": 1000, "beam": 1}


@pytest.fixture(autouse=True)
def quick_statistics(monkeypatch):
    monkeypatch.setattr("headwise.tasks.translation.scoring.RANDOMIZATION_TRIALS", 200)
    monkeypatch.setattr("headwise.tasks.translation.scoring.BOOTSTRAP_SAMPLES", 10)
    monkeypatch.setattr("headwise.training.curve.draw_curve", lambda *_: None)


def table(path, pairs, languages=("en", "de")):
    path.write_text("".join(f"{source}\t{target}\n" for source, target in [languages, *pairs]), "utf-8")
    return path


def comparison(folder):
    return json.loads((folder / "training.json").read_text("utf-8"))["result"]["comparison"]


def compared(monkeypatch, pairs, **outputs):
    """The scores of a `base` and a `tuned` model that write these, with `pairs` for training and testing."""
    monkeypatch.setattr(
        "headwise.tasks.translation.comparison._translations",
        lambda model, sets, *_: [outputs[model]] * len(sets),
    )
    (row,) = compare("tuned", "base", [PairSet(IN_DOMAIN, pairs)], ("en", "de"), None, pairs)
    return row


def changed(folder, base):
    ours, theirs = open_model(folder).weights, open_model(base).weights
    assert ours.keys() == theirs.keys()
    return {name: ours[name] - theirs[name] for name in ours if not torch.equal(ours[name], theirs[name])}


@pytest.mark.parametrize(("count", "steps", "clean_valid"), [(200, 20, False), (60, 1, True)])
def test_shuffled_targets_are_not_promoted(trained, tmp_path, cli, count, steps, clean_valid):
    sources, targets = map(list, zip(*PAIRS[:count], strict=True))
    random.Random(0).shuffle(targets)
    targets = [target.replace("a", "å") for target in targets]  # so that the vocabulary grows too
    data, out = table(tmp_path / "memory.tsv", zip(sources, targets, strict=True)), tmp_path / "model"
    command = ["train", data, "--from", trained, "--out", out, f"--steps={steps}"]
    if clean_valid:
        command += ["--valid", table(tmp_path / "valid.tsv", PAIRS[-5:])]
    command += [f"--set={key}={value}" for key, value in QUICK.items()]
    code, _, said = cli(*command)
    assert code == 0
    assert not changed(out, trained)
    assert open_model(out).vocabulary.lacks("å") and not open_model(out / "rejected").vocabulary.lacks("å")
    assert "unchanged" in (out / "README.md").read_text("utf-8")
    for report in said, cli(*command)[2], cli("info", out)[1]:
        assert "THE BASE MODEL" in report


def test_typical_targets_are_not_promoted_for_outscoring_translations_of_misaligned_pairs(monkeypatch):
    sources, targets = map(list, zip(*PAIRS[:40], strict=True))
    references = [f"Bitte beachten Sie: {target}" for target in random.Random(0).sample(targets, 40)]
    typical = [f"Bitte beachten Sie: {target}" for _, target in PAIRS[40:80]]
    row = compared(monkeypatch, list(zip(sources, references, strict=True)), base=targets, tuned=typical)
    assert outcome(row) == "better"
    assert "are the pairs aligned?" in objection(row)


def test_a_gain_counts_in_a_domain_that_the_base_cannot_translate_at_all(monkeypatch):
    row = compared(
        monkeypatch, PAIRS[:40], base=["Ein Hund."] * 40, tuned=[target for _, target in PAIRS[:40]]
    )
    assert objection(row) is None


def test_a_model_that_may_be_the_better_one_is_kept_and_the_doubt_is_said(trained, tmp_path, capsys):
    data = table(tmp_path / "a.tsv", PAIRS[:240])
    headwise.train(data, tmp_path / "model", from_model=trained, steps=2, settings=QUICK)
    found = comparison(tmp_path / "model")
    assert (found["kept"], outcome(found["sets"][0])) == ("tuned", "within noise")
    assert changed(tmp_path / "model", trained)
    assert "though 30 pairs cannot tell whether it is the better one" in capsys.readouterr().err


@pytest.mark.parametrize("method", [{}, {"lora_rank": 4}], ids=["full", "lora"])
def test_a_terse_style_is_learnt_and_its_cost_elsewhere_is_shown(trained, tmp_path, capsys, method):
    styled = [(source, " ".join(target.split()[:2]) + ".") for source, target in PAIRS]
    data, valid = table(tmp_path / "a.tsv", styled[40:]), table(tmp_path / "b.tsv", styled[:40])
    general, out = table(tmp_path / "news.tsv", PAIRS[:40]), tmp_path / "model"
    tuned = headwise.train(
        data, out, from_model=trained, valid=valid, general=general, steps=25, settings=QUICK | method
    )
    found = comparison(out)
    assert (found["kept"], [outcome(row) for row in found["sets"]]) == ("tuned", ["better", "worse"])
    assert not (out / "rejected").exists()

    def bleu(translator, pairs):
        results = translator.translate([source for source, _ in pairs], beam=1)
        return sacrebleu.corpus_bleu([each.text for each in results], [[target for _, target in pairs]]).score

    said, card = capsys.readouterr().err, (out / "README.md").read_text("utf-8")
    for pairs in styled[:40], PAIRS[:40]:
        figures = f"BLEU {bleu(headwise.load(trained), pairs):.1f} → {bleu(tuned, pairs):.1f}"
        assert figures in said
        assert figures in card
    assert "though it is worse on news.tsv" in said
    if method:
        changes = changed(out, trained)
        assert not [name for name in changes if "norm" in name or "tables" in name]
        assert {int(torch.linalg.matrix_rank(change, rtol=1e-3)) for change in changes.values()} == {4}


@pytest.mark.parametrize(
    ("gains", "p_values", "wanted"),
    [
        ((3, 2), (0.01, 0.2), "better"),
        ((3, 2), (0.06, 0.2), "within noise"),
        ((3, -2), (0.01, 0.01), "mixed"),
        ((-3, -2), (0.2, 0.2), "within noise"),
        ((3, -2), (0.2, 0.01), "worse"),
        ((0, 0), (1, 1), "within noise"),
    ],
)
def test_only_a_loss_beyond_noise_counts_against_a_model(gains, p_values, wanted):
    against = {"bleu": 20, "chrf": 50, "bleu_p_value": p_values[0], "chrf_p_value": p_values[1]}
    row = {"name": "here", "pairs": 9, "bleu": 20 + gains[0], "chrf": 50 + gains[1], "against": against}
    assert describe({"sets": [row], "kept": None})["here"].endswith(f": {wanted}")
    assert bool(objection(row)) == (wanted == "worse")


def test_tagged_pairs_are_learnt_as_they_will_be_shown(toy, tmp_path, cli):
    verbs = {"Open": "Öffne", "Close": "Schließe", "Copy": "Kopiere", "Print": "Drucke", "Move": "Bewege"}
    things = ["%s", "{name}", "{{file}}", "${path}", "%(title)s"]
    pairs = [
        (f"{ours} {thing} now.", f"{theirs} jetzt {thing}.")
        for ours, theirs in verbs.items()
        for thing in things
    ]
    pairs += [(f"French {source}", f"Fais {source.split()[1]} vite.") for source, _ in pairs]
    data, valid = table(tmp_path / "a.tsv", pairs), table(tmp_path / "b.tsv", [("Copy it.", "Kopiere es.")])
    settings = toy | {"dropout": 0.0, "batch_tokens": 100, "validate_every": 1000}
    headwise.train(data, tmp_path / "model", valid=valid, steps=80, settings=settings)
    lines = "".join(f"{source}\n" for source, _ in pairs)
    code, output, _ = cli("translate", tmp_path / "model", "--json", stdin=lines.encode())
    results = [json.loads(line) for line in output.splitlines()]
    assert (code, [each["text"] for each in results]) == (0, [target for _, target in pairs])
    assert not [each for each in results if each["flags"]]


def test_a_base_for_other_languages_is_never_kept(trained, tmp_path):
    data = table(tmp_path / "a.tsv", PAIRS[:50], ("en", "nl"))
    assert headwise.train(
        data, tmp_path / "nl", from_model=trained, steps=1, settings=QUICK
    ).target_langs == ("nl",)
    assert comparison(tmp_path / "nl")["kept"] == "tuned"


def test_a_memorys_locales_match_the_models_languages(trained, tmp_path):
    data = table(tmp_path / "a.tsv", PAIRS[:50], ("en-US", "de-DE"))
    assert headwise.train(
        data, tmp_path / "de", from_model=trained, steps=1, settings=QUICK
    ).target_langs == ("de",)
    with pytest.raises(headwise.HeadwiseError, match="does not translate from de-DE into en-US"):
        headwise.train(data, tmp_path / "en", from_model=trained, source_lang="de-DE", target_lang="en-US")


@pytest.mark.parametrize(
    "method", [{"learning_rate": 0.03}, {"lora_rank": 4, "learning_rate": 0.1}], ids=["full", "lora"]
)
def test_a_letter_that_the_base_lacks_is_learnt(trained, tmp_path, capsys, method):
    pairs = [(source, " ".join(target.split()[:2]) + "Ø") for source, target in PAIRS[:120]]
    out, size = tmp_path / "model", open_model(trained).config.vocab_size
    data = table(tmp_path / "a.tsv", pairs)
    headwise.train(data, out, from_model=trained, steps=30, settings=QUICK | method)
    assert "lacks: Ø\n" in capsys.readouterr().err
    model = open_model(out)
    assert model.vocabulary.encode(["Ø"])[0][-1] == size
    assert headwise.load(out, precision="int8").translate(PAIRS[-1][0], raw=True).text.endswith("Ø")
    ours, start = (
        each["tables.target.weight"] for each in (model.weights, grown_weights(open_model(trained), model))
    )
    assert not torch.equal(ours[size], start[size])
    assert torch.equal(ours[:size], start[:size]) == ("lora_rank" in method)


@pytest.mark.parametrize("feed_forward", ["dense", "gated", "experts(count=2, top_k=1)"])
def test_merged_weights_compute_what_lora_did(feed_forward):
    torch.manual_seed(0)
    sizes = {
        "vocab_size": 20,
        "d_model": 16,
        "d_ff": 32,
        "heads": 2,
        "encoder_layers": 1,
        "decoder_layers": 1,
    }
    shape, tokens = ModelConfig(**sizes, feed_forward=feed_forward), torch.randint(20, (3, 5))
    model, inputs = Transformer(shape).eval(), (tokens, tokens >= 0, tokens, tokens >= 0)
    before = model.decode(*inputs)
    add_low_rank(model, 3, seed=1)
    torch.testing.assert_close(model.decode(*inputs), before)
    for parameter in model.parameters():
        if parameter.requires_grad:
            torch.nn.init.normal_(parameter, std=0.7)
    assert (model.decode(*inputs) - before).abs().max() > 0.1
    torch.testing.assert_close(
        Transformer(shape, merged(model.state_dict())).eval().decode(*inputs), model.decode(*inputs)
    )


def test_a_relative_rate_moves_each_tensor_by_the_same_share():
    model = torch.nn.ParameterList(torch.full((4,), size) for size in (0.05, 20.0, 0.0))
    for parameter in model:
        parameter.grad = -torch.ones(4)
    Optimizers(model, TrainingConfig(relative_rate=True), "fp32").step(0.1)
    assert [parameter[0].item() for parameter in model] == pytest.approx([0.055, 22, 1e-4])


def test_lora_resumes_to_the_same_weights_from_a_small_checkpoint(trained, tmp_path, monkeypatch):
    pairs = [
        (source, target.replace("ä", "æ")) for source, target in PAIRS[:50]
    ]  # a new letter's row resumes too
    data, gradients = table(tmp_path / "a.tsv", pairs), Updater.gradients

    def train(out):
        settings = QUICK | {"lora_rank": 2, "dropout": 0.1}
        headwise.train(data, out, from_model=trained, steps=6, settings=settings, threads=1, device="cpu")
        assert comparison(out)["kept"] == "tuned" and not open_model(out).vocabulary.lacks("æ")
        return out

    def signalled(self, step):
        if step == 2:
            signal.raise_signal(signal.SIGTERM)
        return gradients(self, step)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt, match="Stopped at step 3"):
        patch.setattr(Updater, "gradients", signalled)
        train(tmp_path / "stopped")
    (checkpoint,) = (tmp_path / "stopped").glob("checkpoints/step-*/model.safetensors")
    assert checkpoint.stat().st_size < (trained / "model.safetensors").stat().st_size / 10
    assert not changed(train(tmp_path / "stopped"), train(tmp_path / "unbroken"))


def test_a_run_that_1_0_0_began_resumes_with_its_own_split_and_vocabulary(tmp_path, capsys):
    formats = Path(__file__).parents[1] / "promises" / "formats"
    out = shutil.copytree(formats / "1-fine-tuning" / "stopped", tmp_path / "stopped")
    data = [formats / "1" / "data" / "pairs.en", tmp_path / "pairs.de"]
    data[1].write_bytes(data[0].with_suffix(".de").read_bytes().replace(b"e", "é".encode()))
    command = {"from_model": formats / "1" / "models" / "translator", "steps": 6}
    command |= {"settings": {"beam": 1, "lora_rank": 2}, "threads": 1, "device": "cpu", "precision": "fp32"}
    headwise.train(data, out, **command)
    said = capsys.readouterr().err
    assert "Resuming from step 3" in said and "validating on 1 held" in said and "Adding" not in said
    headwise.train(data, tmp_path / "new", **command)
    said = capsys.readouterr().err
    assert "validating on 5 held" in said and re.search("lacks:.* é", said)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--set lora_rank=4", "Name one with --from"),
        ("--from MODEL --set lora_rank=0", "lora_rank"),
        ("--from MODEL --set lora_rank=4 --set optimizer=muon", "trained by Adam"),
        ("--general a.tsv", "use `headwise evaluate`"),
        ("--task lm --general a.tsv", "--general is for translators"),
        ("--from MODEL --general missing.tsv", "no such file"),
        ("--from MODEL --general blank.tsv", "blank.tsv has no pair"),
        ("--from MODEL --general french.tsv", "no column for the target language"),
    ],
)
def test_mistakes_are_refused_before_training(trained, tmp_path, cli, monkeypatch, flags, message):
    monkeypatch.chdir(tmp_path)
    table(tmp_path / "a.tsv", PAIRS[:5])
    table(tmp_path / "blank.tsv", [("A dog.", " ")])
    table(tmp_path / "french.tsv", PAIRS[:5], ("en", "fr"))
    arguments = [trained if flag == "MODEL" else flag for flag in flags.split()]
    code, _, said = cli("train", "a.tsv", "--out", "model", *arguments)
    assert code == 2
    assert message in " ".join(said.split())
    assert not (tmp_path / "model").exists()
