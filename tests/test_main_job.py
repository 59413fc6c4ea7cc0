"""The main job as a user does it, each command in a process of its own. Other machines run this first."""

import json
import os
import re
import subprocess
import sys
import time

import pytest
import requests

from headwise.tasks.translation.synthetic import synthetic_pairs

pytestmark = pytest.mark.hub

HEADWISE = [sys.executable, "-m", "headwise"]
MODEL = "Modèle 模型"  # no legacy code page has both
SETTINGS = {"d_model": 64, "d_ff": 128, "heads": 4, "encoder_layers": 1, "decoder_layers": 1, "dropout": 0}
SETTINGS |= {"vocab_size": 500, "batch_tokens": 300, "valid_examples": 4, "checkpoint_seconds": 0.5}
PAIRS, HELD_OUT = synthetic_pairs(64)[:60], synthetic_pairs(64)[60:]
WITH_UMLAUTS = [pair for pair in PAIRS if not pair[1].isascii()]


def run(folder, *arguments, stdin=""):
    done = subprocess.run([*HEADWISE, *arguments], cwd=folder, input=stdin.encode(), capture_output=True)
    assert done.returncode == 0, done.stderr.decode(errors="replace")
    return done.stdout.decode(), done.stderr.decode()


def notepad(path, lines):
    """Write a file as Windows's editors do."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(lines) + "\n", encoding="utf-8-sig", newline="\r\n")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """It holds a corpus, and a model whose training was killed once."""
    folder = tmp_path_factory.mktemp("job") / "Übersetzung 翻訳 (1)"
    for side, language in enumerate(["en", "de"]):
        notepad(folder / f"pairs.{language}", [pair[side] for pair in PAIRS])
        notepad(folder / f"valid.{language}", [pair[side] for pair in HELD_OUT])
    train = ["train", "pairs.en", "pairs.de", "--valid=valid.en", "--valid=valid.de", "--out", MODEL]
    train += ["--steps=120", *(f"--set={name}={value}" for name, value in SETTINGS.items())]
    with subprocess.Popen([*HEADWISE, *train], cwd=folder) as process:
        while not any((folder / MODEL).glob("checkpoints/step-*")) and process.poll() is None:
            time.sleep(0.05)
        process.kill()
    _, report = run(folder, *train)
    assert "Resuming from step" in report and f"The model is in {MODEL}." in report
    return folder


def test_training_leaves_only_the_model(folder):
    kept = "README.md config.json curve.png metrics.jsonl model.safetensors training.json vocabulary.model"
    assert sorted(os.listdir(folder / MODEL)) == kept.split()  # noqa: PTH208


def test_it_has_learnt_the_corpus(folder):
    scores, _ = run(folder, "evaluate", MODEL, "pairs.en", "pairs.de")
    assert float(re.search(r"BLEU\s+([\d.]+)", scores)[1]) > 90


def test_lines_pass_through_pipes_in_utf8_and_int8(folder):
    sources, targets = zip(*WITH_UMLAUTS[:3], strict=True)
    stdin = "\r\n".join(sources) + "\r\n"
    output, _ = run(folder, "translate", MODEL, "--precision=int8", "--threads=2", stdin=stdin)
    assert output == "\n".join(targets) + "\n"


def test_a_folder_is_translated_and_kept_up_to_date(folder):
    (first, erste), (second, zweite), (third, dritte) = WITH_UMLAUTS[:3]
    page, strings = "leçons/第一.md", "strings.json"
    notepad(folder / "en" / page, [first, "", second])
    notepad(folder / "en" / strings, [json.dumps({"title": first})])
    update = ["translate", MODEL, "en", "-o", "de", "--update"]
    run(folder, *update)
    assert json.loads((folder / "de" / strings).read_bytes()) == {"title": erste}
    assert (folder / "de" / page).read_bytes().decode("utf-8-sig") == f"{erste}\r\n\r\n{zweite}\r\n"

    notepad(folder / "de" / page, ["Von Hand geändert.", "", zweite])
    notepad(folder / "en" / page, [first, "", second, "", third])
    run(folder, *update)
    wanted = f"Von Hand geändert.\r\n\r\n{zweite}\r\n\r\n{dritte}\r\n"
    assert (folder / "de" / page).read_bytes().decode("utf-8-sig") == wanted


def test_it_is_served(folder):
    source, target = WITH_UMLAUTS[0]
    command = [*HEADWISE, "serve", MODEL, "--port=0"]
    with subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE, encoding="utf-8") as process:
        try:
            url = next(line.split()[1] for line in process.stderr if line.startswith("Open "))
            answer = requests.post(f"{url}/translate", json={"q": source, "source": "en", "target": "de"})
            assert answer.json()["translatedText"] == target
            for name, kind in ("", "text/html"), *_scripts(requests.get(url).text):
                assert requests.get(f"{url}/{name}").headers["content-type"].startswith(kind)
        finally:
            process.kill()


def _scripts(page):
    return [(name.lstrip("/"), "text/javascript") for name in re.findall(r'src="([^"]+\.js)"', page)]
