"""The commands, as a user runs them."""

import gzip
import json
import re
import shutil
import subprocess
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor

import pytest
import sacrebleu
import torch
from safetensors.torch import load, save
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import headwise
from headwise.cli import main
from headwise.tasks.translation.synthetic import SHOWCASE

HEADWISE = [sys.executable, "-m", "headwise"]


def lines_of(path):
    return path.read_text(encoding="utf-8").split("\n")[:-1]


def test_help_needs_no_torch():
    script = "import sys, headwise.cli\ntry: headwise.cli.main()\nfinally: print('torch' in sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", script, "train", "--help"], text=True)
    assert "--minutes" in output
    assert output.endswith("False\n")


def test_a_run_leaves_a_complete_folder_and_nothing_else(trained):
    names = {"README.md", "config.json", "curve.png", "metrics.jsonl", "model.safetensors", "tensorboard"}
    assert {path.name for path in trained.iterdir()} == names | {"training.json", "vocabulary.model"}
    metrics = [json.loads(line) for line in lines_of(trained / "metrics.jsonl")]
    losses = {entry["step"]: entry["loss"] for entry in metrics if "loss" in entry}
    assert losses[300] < losses[1] / 10
    logged = EventAccumulator(str(trained / "tensorboard")).Reload().Scalars("loss")
    assert {event.step: event.value for event in logged} == pytest.approx(losses)
    card = (trained / "README.md").read_text(encoding="utf-8")
    assert "# Translator: en → de" in card
    assert (
        f"| training FLOPs | {json.loads((trained / 'training.json').read_text())['result']['flops']:.2e}"
        in card
    )
    assert tomllib.loads(card.split("```toml")[1].strip("`\n"))["model"]["d_model"] == 64


def test_the_model_learnt_and_evaluate_agrees_with_sacrebleu(cli, trained, corpus, tmp_path):
    code, output, counts = cli("translate", trained, corpus[0], "-o", tmp_path / "out.de")
    assert (code, output) == (0, "")
    assert counts.startswith("300 lines in 1 file: 300 by the model.")
    wanted = sacrebleu.corpus_bleu(lines_of(tmp_path / "out.de"), [lines_of(corpus[1])]).score
    assert wanted > 80
    scores = json.loads(cli("evaluate", trained, *corpus, "--against", tmp_path / "out.de", "--json")[1])
    assert scores["bleu"] == pytest.approx(wanted)
    assert scores["against"]["bleu_p_value"] == 1
    _, text, _ = cli("evaluate", corpus[1], *corpus, "--against", tmp_path / "out.de")
    assert "100.00" in text
    assert "compound-split BLEU" in text
    assert "better (p = " in text


def test_lines_keep_their_places_among_many_blanks(cli, trained, corpus):
    sentences = lines_of(corpus[0])[:7]
    alone = {text: headwise.load(trained).translate(text).text for text in sentences} | {"": ""}
    lines = ["" if number % 4 == 0 else sentences[number % 7] for number in range(1300)]
    code, output, _ = cli("translate", trained, stdin="\r\n".join(lines).encode("utf-16"))
    assert (code, output.split("\n")[:-1]) == (0, [alone[line] for line in lines])


def test_only_a_line_feed_ends_a_line(cli, trained):
    _, output, _ = cli("translate", trained, stdin="one\u2028two\nthree\u0085four\rfive\n".encode())
    assert output.count("\n") == 2


def test_json_lines_and_n_best_lists(cli, trained):
    _, output, _ = cli("translate", trained, "--json", "--n-best", 5, stdin=b"The dog sleeps.\n \n")
    best, blank = map(json.loads, output.splitlines())
    scores = [each["score"] for each in (best, *best["alternatives"])]
    assert len(scores) == 5
    assert scores == sorted(scores, reverse=True)
    assert blank == {
        "text": " ",
        "score": 0,
        "flags": [],
        "alternatives": [],
        "notes": [],
        "near_matches": [],
    }


def test_a_line_of_20000_words_is_translated_in_pieces_and_reported(cli, trained):
    text = b"The dog sleeps.\n" + b"the dog sees the cat " * 4000
    code, output, report = cli("translate", trained, "--json", "--beam", 1, stdin=text)
    short, long = map(json.loads, output.splitlines())
    assert (code, "split" in short["flags"], "split" in long["flags"]) == (0, False, True)
    assert len(long["text"].split()) > 1000
    assert re.search(r"1 split: .*\n +standard input, line 2\n", report)


def test_a_pipe_is_answered_while_it_is_open(trained):
    with subprocess.Popen(
        [*HEADWISE, "translate", trained], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as process:
        for text in SHOWCASE[:2]:
            process.stdin.write(f"{text}\n".encode())
            process.stdin.flush()
            assert process.stdout.readline().decode() == headwise.load(trained).translate(text).text + "\n"


def test_threads_can_share_a_translator(trained, corpus):
    translator, sentences = headwise.load(trained), lines_of(corpus[0])[:24]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(translator.translate, sentences)) == list(map(translator.translate, sentences))


def test_output_is_never_overwritten_unasked_or_left_half_written(cli, trained, tmp_path):
    text, broken = tmp_path / "text.en", tmp_path / "broken.en"
    text.write_text("The dog sleeps.\n")
    broken.write_bytes(b"caf\xe9\n")
    assert "--overwrite" in cli("translate", trained, text, "-o", text)[2]
    assert cli("translate", trained, text, broken, "-o", text, "--overwrite")[0] == 2
    assert (text.read_text(), len(list(tmp_path.iterdir()))) == ("The dog sleeps.\n", 2)
    assert cli("translate", trained, text, "-o", text, "--overwrite")[0] == 0
    assert text.read_text(encoding="utf-8") == headwise.load(trained).translate("The dog sleeps.").text + "\n"


@pytest.mark.skipif(sys.platform != "linux", reason="needs a device that is always full")
def test_a_full_standard_output_is_an_error():
    result = subprocess.run(
        ["sh", "-c", '"$@" > /dev/full', "sh", *HEADWISE, "--version"], capture_output=True
    )
    assert (result.returncode, result.stderr) == (2, b"Error: Cannot write: No space left on device.\n")


def test_info(cli, trained):
    base = json.loads(cli("info", "base", "--json")[1])
    assert (base["parameters"], base["parameters_by_part"]["embeddings"]) == (63_082_496, 37_000 * 512)
    assert "214,245,376" in cli("info", "big")[1]
    assert "pairs.en, pairs.de" in cli("info", trained)[1]


def test_data_and_train_report_the_same_drops(cli, corpus, toy, tmp_path):
    files = [tmp_path / "noisy.en.gz", tmp_path / "noisy.de.gz"]
    for file, clean in zip(files, corpus, strict=True):
        lines = lines_of(clean)
        file.write_bytes(gzip.compress("\n".join([*lines, "", lines[0], "word " * 20_000]).encode()))
    report = json.loads(cli("data", *files, "--json")[1])
    assert (report["read"], report["kept"]) == (303, 300)
    assert "noisy.en.gz:303" in cli("data", *files)[1]
    settings = [f"--set={key}={value}" for key, value in toy.items()]
    code, output, notes = cli("train", *files, "--out", tmp_path / "model", "--steps", 2, *settings)
    assert (code, output) == (0, "")
    assert "en → de. Read 303 pairs and dropped 1 empty, 1 duplicate, 1 overlong." in notes


def test_the_demo(cli):
    code, output, _ = cli("demo", "--minutes", 0.02)
    assert code == 0
    assert "synthetic" in output
    assert output.count("→") == len(SHOWCASE)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("train a.en short.de", "a.en has 3"),
        ("train latin.en a.de", "--encoding"),
        ("train empty.en empty.de", "empty"),
        ("train a.en missing.de", "missing.de"),
        ("train a.de a.en --source-lang en", "a.de"),
        ("train a.en a.de --set dropuot=0.1", "Did you mean 'dropout'"),
        ("train a.en a.de --set training.dropout=0.1", "Did you mean 'model.dropout'"),
        ("train a.en a.de --set heads=many", "heads cannot be 'many'"),
        ("train a.en a.de --set heads=7", "7 heads do not divide"),
        ("train a.en a.de --seed 99999999999999999999", "seed must be below"),
        ("train a.en a.de --set heads", "KEY=VALUE"),
        ("train a.en a.de --config typo.toml", "typo.toml: Unknown setting 'd_modle'"),
        ("train a.en a.de --config a.en", "line 1"),
        ("train a.en a.de --preset smal", "Did you mean 'small'"),
        ("train a.en a.de --recipe slow", "fast, paper"),
        ("train a.en a.de --minutes 1 --steps 5", "not both"),
        ("train a.en a.de --minutes nan", "minutes must be above 0"),
        ("train a.en a.de --device cuda:99", "no cuda:99"),
        ("train a.en a.de --precision fp8", "Unknown precision"),
        ("translate nowhere", "no such folder"),
        ("translate MODEL --beam 0", "beam (0)"),
        ("translate MODEL --n-best 2", "needs --json"),
        ("translate MODEL --target-lang fr", "translates en → de"),
        ("translate MODEL a.en -o no/such/folder.de", "Cannot write"),
        ("evaluate MODEL a.de a.en", "a.de"),
        ("evaluate short.de a.en a.de", "short.de has 2 lines, but there are 3"),
    ],
)
def test_mistakes_get_one_message_and_leave_nothing(cli, trained, tmp_path, monkeypatch, arguments, cause):
    files = {
        "a.en": b"a b\nc\nd\n",
        "a.de": b"x y\nz\nw\n",
        "short.de": b"x\ny\n",
        "latin.en": b"\xe9\nb\nc\n",
    }
    files |= {"empty.en": b"", "empty.de": b"", "typo.toml": b"[model]\nd_modle = 4\n"}
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    monkeypatch.chdir(tmp_path)
    words = [trained if word == "MODEL" else word for word in arguments.split()]
    code, output, report = cli(*words, *["--out", "model"] * (words[0] == "train"))
    assert (code, output, report.count("Error: ")) == (2, "", 1)
    assert cause in report.partition("Error: ")[2]
    assert {path.name for path in tmp_path.iterdir()} == files.keys()


@pytest.mark.parametrize(
    ("name", "damage", "cause"),
    [
        ("config.json", lambda text: text[:50], "is damaged"),
        ("config.json", lambda text: text.replace(b'"format_version": 1', b'"format_version": 9'), "Upgrade"),
        ("config.json", lambda text: text.replace(b'"d_ff": 128', b'"d_ff": 64'), "does not fit"),
        ("config.json", lambda text: text.replace(b'"beam"', b'"bean"'), "Unknown setting 'bean'"),
        ("model.safetensors", lambda data: data[:-100], "is damaged"),
        ("model.safetensors", lambda _: b"cargparse\nNamespace\n(tR.", "not a safetensors file"),
        ("model.safetensors", lambda data: data[:-4000] + b"\xff" * 4000, "not as it was saved"),
        ("model.safetensors", lambda data: save({k: v * torch.nan for k, v in load(data).items()}), "NaN"),
        ("vocabulary.model", lambda data: data[:1000], "is damaged"),
    ],
)
def test_a_damaged_model_folder_is_named(cli, trained, tmp_path, name, damage, cause):
    path = shutil.copytree(trained, tmp_path / "model") / name
    path.write_bytes(damage(path.read_bytes()))
    code, _, report = cli("translate", tmp_path / "model", stdin=b"The dog sleeps.\n")
    assert code == 2
    assert cause in report


def test_it_runs_with_standard_error_closed(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["headwise", "--version"])
    monkeypatch.setattr(sys, "stderr", None)
    with pytest.raises(SystemExit) as stopped:
        main()
    assert not stopped.value.code and capsys.readouterr().out.startswith("headwise ")
