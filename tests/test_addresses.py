"""A URL's password and signature reach the server, and nothing that is printed or saved."""

import base64
import copy
import http.server
import json
import os
import pickle
import signal
import threading
import traceback

import pytest

import headwise
from headwise.addresses import Address, without_secrets
from headwise.data.corpus import open_corpus
from headwise.errors import HeadwiseError
from headwise.tasks.translation.synthetic import synthetic_pairs
from headwise.training.updates import Updater

SECRET = "hunter2"
PAIRS = [*synthetic_pairs(60), ("", "leer")]
FILES = {
    "pairs.tsv": "en\tde\n" + "".join(f"{source}\t{target}\n" for source, target in PAIRS),
    "lines.en": "".join(f"{source}\n" for source, _ in PAIRS[:3]),
    "lines.de": "".join(f"{target}\n" for _, target in PAIRS[:3]),
    "texts.jsonl": "".join(json.dumps({"text": source}) + "\n" for source, _ in PAIRS),
    "labels.csv": "text,label\n" + "".join(f"text {n % 9},{n % 3}\n" for n in range(20)),
    "trees.mrg": "(S (N a))\n(S (N b))\n(S (-NONE- *))\n",
    "terms.csv": "en,de\ndog,Hund\n",
    "page.md": "The dog sleeps.\n",
    "broken.tmx": "<tmx>",
}


class Handler(http.server.BaseHTTPRequestHandler):
    """Serves FILES to a request that has the password, and a signature that is spelled as it was signed."""

    def do_GET(self):
        name, _, query = self.path[1:].partition("?")
        password = "Basic " + base64.b64encode(f"me:{SECRET}".encode()).decode()
        is_allowed = self.headers["Authorization"] == password and query.startswith(f"sig=a%2Fb/{SECRET}")
        if name == "loop.tsv":
            self.send_response(302)
            self.send_header("Location", self.path)
        elif name == "garbled.tsv":
            self.wfile.write(f"HTTP/1.1 ?{query}\r\n\r\n".encode())
            return
        else:
            self.send_response(403 if not is_allowed else 200 if name in FILES else 404, self.path)
        self.end_headers()
        self.wfile.write(FILES.get(name, "").encode())

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def url():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield lambda name: f"http://me:{SECRET}@127.0.0.1:{server.server_port}/{name}?sig=a%2Fb/{SECRET}"
        server.shutdown()


def leaks(folder):
    files = [file for file in folder.rglob("*") if file.is_file()]
    return [file for file in files if SECRET in file.name or SECRET.encode() in file.read_bytes()]


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ("https://me:pw@host/a.csv?sig=1@2#key", "https://host/a.csv"),
        ("https://me:p/a?s#s@host:80/a.csv?sig=a/b", "https://host:80/a.csv"),
        ("https://token@host/a.csv;jsessionid=4", "https://host/a.csv"),
        ("http://host:80/@owner/a.csv?at=12:30&by=a@b", "http://host:80/@owner/a.csv"),
        ("hf://datasets/owner/name@main/a.csv", "hf://datasets/owner/name@main/a.csv"),
    ],
)
def test_an_address_shows_its_scheme_host_and_path(given, shown):
    address = Address(given)
    assert (f"{address}.", repr(address), json.dumps(address)) == (f"{shown}.", repr(shown), f'"{shown}"')
    assert without_secrets(f"Cannot read '{given}', line 2.") == f"Cannot read '{shown}', line 2."
    for same in (
        str(address),
        os.fspath(address),
        copy.deepcopy(address),
        pickle.loads(pickle.dumps(address)),
    ):
        assert same.url == given


def test_files_that_differ_only_in_their_queries_stay_apart():
    first, second = Address("http://host/get?id=1"), Address("http://host/get?id=2")
    assert first != second and len({first, second, Address(first.url)}) == 2


@pytest.mark.parametrize(
    ("name", "spoil", "cause"),
    [
        ("pairs.tsv", ("sig=a", "sig=z"), "status 403. Check the URL's password"),
        ("pairs.tsv", ("me:", "me:/"), "Cannot read"),
        ("absent.tsv", ("", ""), "no such file"),
        ("loop.tsv", ("", ""), "Cannot read"),
        ("garbled.tsv", ("", ""), "Cannot read"),
        ("broken.tmx", ("", ""), "not well-formed"),
        ("lines.en", ("", ""), "has no partner"),
    ],
)
def test_no_traceback_holds_the_secret(url, name, spoil, cause):
    with pytest.raises(HeadwiseError, match=cause) as refusal:
        open_corpus([url(name).replace(*spoil)])
    assert name in str(refusal.value)
    assert SECRET not in "".join(traceback.format_exception(refusal.value))
    assert SECRET not in repr(refusal.value.__context__)


@pytest.mark.parametrize(
    ("command", "code"),
    [
        ("data @pairs.tsv --valid @lines.en --valid @lines.de", 0),
        ("data @texts.jsonl --task lm --json", 0),
        ("data @labels.csv --task classification", 0),
        ("data @trees.mrg --task parsing", 0),
        ("data @labels.csv", 2),
        ("evaluate @lines.de @lines.en @lines.de --against @lines.en", 0),
        ("evaluate MODEL @lines.en @pairs.tsv", 2),
        ("translate MODEL @lines.en --glossary @terms.csv --memory @pairs.tsv --report report.csv", 0),
        ("translate MODEL @page.md -o page.de.md --report report.html", 0),
        ("translate @page.md", 2),
        ("train @pairs.tsv --config @absent.toml --out model", 2),
    ],
)
def test_no_command_prints_or_saves_the_secret(url, cli, trained, tmp_path, monkeypatch, command, code):
    monkeypatch.chdir(tmp_path)
    words = [url(word[1:]) if word[0] == "@" else word for word in command.split()]
    status, output, errors = cli(*(trained if word == "MODEL" else word for word in words))
    assert status == code, errors
    assert SECRET not in output + errors and not leaks(tmp_path)


def test_a_run_resumes_when_its_url_is_signed_anew(url, toy, tmp_path, monkeypatch, capfd):
    monkeypatch.setattr("headwise.training.curve.draw_curve", lambda *_: None)
    gradients, steps = Updater.gradients, []

    def stopped_once(self, step):
        steps.append(step)
        if steps == [0, 1]:
            signal.raise_signal(signal.SIGTERM)
        return gradients(self, step)

    monkeypatch.setattr(Updater, "gradients", stopped_once)
    with pytest.raises(KeyboardInterrupt):
        headwise.train(url("pairs.tsv"), tmp_path, steps=4, settings=toy)
    assert not leaks(tmp_path)
    headwise.train(url("pairs.tsv") + "&expires=later", tmp_path, steps=4, settings=toy)
    assert steps == [0, 1, 2, 3]
    assert not leaks(tmp_path) and SECRET not in "".join(capfd.readouterr())
    assert "| data | pairs.tsv |" in (tmp_path / "README.md").read_text(encoding="utf-8")
