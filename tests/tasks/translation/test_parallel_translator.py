"""A mask-predict model, from `train` to a guarded translation."""

from collections import Counter

import pytest
import torch

import headwise
from headwise import HeadwiseError
from headwise.tasks.hiding import choose_hidden
from headwise.tasks.translation.scoring import quick_scores


@pytest.fixture(scope="module")
def folder(tmp_path_factory, corpus, toy):
    folder = tmp_path_factory.mktemp("parallel") / "model"
    settings = toy | {"d_model": 64, "d_ff": 128, "heads": 4, "dropout": 0.0, "batch_tokens": 400}
    settings |= {"decoding": "mask-predict", "vocab_size": 1000, "validate_every": 1000}
    headwise.train(corpus, folder, steps=300, settings=settings, device="cpu", quiet=True)
    return folder


def test_every_number_of_hidden_tokens_is_as_likely_and_so_is_every_place():
    allowed = torch.tensor([False, True, True, True, True, False]).expand(4000, 6)
    hidden = choose_hidden(allowed, torch.Generator().manual_seed(0))
    counts = Counter(hidden.sum(1).tolist())
    assert sorted(counts) == [1, 2, 3, 4] and min(counts.values()) > 900
    assert hidden.float().mean(0).tolist() == pytest.approx([0, 0.625, 0.625, 0.625, 0.625, 0], abs=0.03)


def test_it_learns_the_words_and_the_lengths(folder, sentences):
    sources, references = (side[:100] for side in sentences)
    results = headwise.load(folder).translate(sources, raw=True)
    assert quick_scores([each.text for each in results], references)[0] > 80


def test_info_gives_its_decoding_and_only_the_settings_that_it_uses(cli, folder):
    shown = cli("info", folder)[1]
    assert "mask-predict" in shown and "passes 10" in shown and "length_penalty" not in shown


def test_its_cards_settings_train_another(folder, corpus, tmp_path):
    card = (folder / "README.md").read_text(encoding="utf-8")
    (config := tmp_path / "config.toml").write_text(
        card.split("```toml")[1].split("```")[0], encoding="utf-8"
    )
    again = headwise.train(corpus, tmp_path / "again", config=config, steps=2, device="cpu", quiet=True)
    assert again.backend.stored.config.decoding == "mask-predict"


def test_it_runs_behind_the_guards(cli, folder, sentences, tmp_path):
    (page := tmp_path / "page.md").write_text(f"# {sentences[0][0]}\n\n**{sentences[0][1]}**\n")
    assert cli("translate", folder, page, "-o", tmp_path / "out.md", "--passes", 4)[0] == 0
    heading, _, bold = (tmp_path / "out.md").read_text().splitlines()
    assert heading.startswith("# ") and bold.count("**") == 2 and sentences[0][1] not in bold

    translator, source = headwise.load(folder), sentences[0][0]
    assert "unsure" in translator.translate("Quarterly revenue exceeded analysts' forecasts.").flags
    termed = translator.translate(source, glossary={source.split()[1]: "Zwölfkämpfer"})
    assert "Zwölfkämpfer" in termed.text or "term" in termed.flags


@pytest.mark.parametrize(
    ("command", "complaint"),
    [
        (["generate", "{model}", "Hello"], "cannot continue a prompt"),
        (["translate", "{model}", "{text}", "--jacobi", "4"], "jacobi is not for"),
        (["translate", "{model}", "{text}", "--set", "length_penalty=2"], "length_penalty is not for"),
        (["translate", "{model}", "{text}", "--passes", "0"], "passes must be above 0"),
        (["translate", "{model}", "{text}", "--set", "decoding=autoregressive"], "Only a new model"),
        (["export", "{model}", "--format", "ctranslate2", "--out", "{out}"], "decoding is mask-predict"),
        (["lab", "heads", "{model}", "--out", "{out}"], "does not write from left to right"),
        (["lab", "explanation", "{model}", "--out", "{out}"], "does not write from left to right"),
        (
            [
                "lab",
                "compare",
                "transformer",
                "decoding=mask-predict",
                "--task",
                "translation",
                "--out",
                "{out}",
            ],
            "left to right",
        ),
        (
            ["train", "{text}", "--task", "lm", "--set", "decoding=mask-predict", "--out", "{out}"],
            "for translators",
        ),
    ],
)
def test_what_needs_an_ordinary_decoder_is_refused(cli, folder, corpus, tmp_path, command, complaint):
    code, _, error = cli(
        *(part.format(model=folder, text=corpus[0], out=tmp_path / "out") for part in command)
    )
    assert code == 2 and complaint in error


def test_an_ordinary_model_is_not_trained_further_as_a_parallel_one(trained, corpus, tmp_path):
    with pytest.raises(HeadwiseError, match="Only a new model"):
        headwise.train(corpus, tmp_path / "out", from_model=trained, settings={"decoding": "mask-predict"})
