import json
import re
import shutil
import signal
import socket
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

import pytest
import requests
from libretranslatepy import LibreTranslateAPI

from headwise import HeadwiseError
from headwise.cli.serve import _read_keys
from headwise.pretrained.directions import Languages, Route
from headwise.server import hosting

ROOT = Path(__file__).parents[3]
# The server, in a process where any connection that it opens is an error.
OFFLINE = """
import sys
def refuse(event, arguments):
    if event == "socket.connect":
        raise SystemExit("It connected.")
sys.addaudithook(refuse)
from headwise.cli import main
main()
"""


@pytest.mark.skipif(sys.platform == "win32", reason="there SIGTERM kills at once")
def test_it_runs_offline_logs_no_text_and_finishes_its_work_on_sigterm(trained, sentences, tmp_path, until):
    (tmp_path / "keys").write_text("# ours\r\n first-key \r\n\r\n", encoding="utf-8-sig")
    command = [sys.executable, "-c", OFFLINE, "serve", trained, "--port=0", "--api-keys", tmp_path / "keys"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        try:
            assert process.stdout.readline() == "model: en → de\n"
            url = re.fullmatch(r"Open (http://127\.0\.0\.1:(\d+)) .*\n", process.stdout.readline())
            fields = {"q": "The secret.", "source": "auto", "target": "de", "api_key": "first-key"}
            assert requests.post(f"{url[1]}/translate", params=fields, timeout=60).ok
            assert requests.post(f"{url[1]}/secret", params=fields, timeout=60).status_code == 404

            def metrics():
                return requests.get(f"{url[1]}/metrics", headers={"authorization": "Bearer first-key"}).text

            body = json.dumps(fields | {"q": sentences[:20]}).encode()
            with socket.create_connection(("127.0.0.1", int(url[2]))) as slow:
                slow.sendall(
                    b"POST /translate HTTP/1.1\r\nhost: localhost\r\ncontent-length: %d\r\n\r\n" % len(body)
                )
                until(lambda: "in_progress 1.0" in metrics())
                assert "secret" not in metrics()
                process.send_signal(signal.SIGTERM)
                until(lambda: is_closed(int(url[2])))
                slow.sendall(body)
                answer = json.loads(slow.makefile("rb").read().partition(b"\r\n\r\n")[2])
            assert len(answer["translatedText"]) == 20
            assert (process.wait(60), process.stdout.read()) == (0, "")
        finally:
            process.kill()


def is_closed(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) != 0


def test_mistakes_are_named_before_it_serves(cli, trained, tmp_path, monkeypatch):
    (tmp_path / "empty").write_text("# none\n")
    shutil.copytree(trained, tmp_path / "model")
    with hosting.listen("127.0.0.1", 0) as taken:
        for flags, words in [
            ([f"--port={taken.getsockname()[1]}"], "Change --host or --port"),
            (["--api-keys", tmp_path / "empty"], "has no keys"),
            (["--api-keys", tmp_path / "missing"], "missing"),
            (["--beam=0"], "The beam (0)"),
            (["--target-lang=fr"], "It translates en → de"),
            (["--glossary-folder", tmp_path / "empty"], "is not a folder"),
            ([tmp_path / "model"], "Two of the models are named model"),
        ]:
            code, _, message = cli("serve", trained, "--port=0", *flags)
            assert code == 2 and words in message, message
    monkeypatch.setitem(sys.modules, "headwise.server.api.app", None)
    assert "pip install '.[serve]'" in cli("serve", trained, "--port=0")[2]


def test_a_key_file_may_have_comments_and_stray_spaces(tmp_path):
    file = tmp_path / "keys"
    file.write_bytes("\ufeff# ours\r\none  # Zoë's\r\n  two\xa0\n\nth#ree\t#old\n #four".encode())
    assert _read_keys(str(file), "utf-8") == ["one", "two", "th#ree"]
    file.write_text("one\ntwo# the second")
    with pytest.raises(HeadwiseError, match="line 2, is no key") as refusal:
        _read_keys(str(file), "utf-8")
    assert "second" not in str(refusal.value)


def test_flags_name_the_languages_of_a_model_that_has_none(cli, start, trained, library, sentences, tmp_path):
    config = json.loads((shutil.copytree(trained, tmp_path / "mute") / "config.json").read_text())
    config["languages"] = asdict(Languages((Route.fixed(None, None),)))
    (tmp_path / "mute" / "config.json").write_text(json.dumps(config))
    assert "Give --source-lang and --target-lang" in cli("serve", tmp_path / "mute", "--port=0")[2]
    with start([tmp_path / "mute"], source_lang="en", target_lang="de-CH") as server:
        answer = LibreTranslateAPI(server.url).translate(sentences[0], "en", "de")
    assert answer == library.translate(sentences[0]).text


def test_the_manuals_example(server, library, capsys):
    example = re.search(
        r"```python\n(.*?)```", (ROOT / "docs/serving.md").read_text(encoding="utf-8"), re.DOTALL
    )[1]
    exec(re.sub(r"Hugging[^\"]+", "writer", example).replace("http://127.0.0.1:5000", server.url), {})
    wanted = library.translate("The woman washes a red car.", glossary={"car": "Wagen"}).text
    assert capsys.readouterr().out.startswith(f"{wanted}\n")


@pytest.mark.hub
@pytest.mark.parametrize("knows_the_models", [False, True])
def test_schemathesis_finds_nothing(server, tmp_path, knows_the_models):
    """Once as it is published, and once with this server's names, so that requests get as far as a model."""
    names = {"source": ["en", "auto"], "target": ["de"], "source_lang": ["EN"], "target_lang": ["DE"]}

    def narrowed(node):
        for name, values in (names | {"model": ["writer"]}).items():
            if "properties" in node and name in node.get("required", ()):
                node["properties"][name] = {"type": "string", "enum": values}
        return node

    schema = server.call("/openapi.json", "GET").json()
    if knows_the_models:  # the requests' schemas are in the paths, and the answers' are not
        schema["paths"] = json.loads(json.dumps(schema["paths"]), object_hook=narrowed)
    (tmp_path / "schema.json").write_text(json.dumps(schema))
    # No schema can say which prompts fit or which XML is well formed, so some valid requests are refused.
    flags = ["--checks=all", "--exclude-checks=positive_data_acceptance", "--max-examples=40", "--seed=0"]
    flags += ["--mode=positive", "--include-method=POST"] * knows_the_models
    command = [
        Path(sys.executable).with_name("schemathesis"),
        "run",
        "schema.json",
        "--url",
        server.url,
        *flags,
    ]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout
    if knows_the_models:
        assert server.metric("requests_total", route="/v1/chat/completions", status="200") > 0
