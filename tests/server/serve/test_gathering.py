"""Short requests that share a pipeline, with batches held so that nothing depends on timing."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest
import requests

from headwise.server.api import gathering

EN_DE = {"source": "en", "target": "de"}


@pytest.fixture
def busy(server, sentences, hold, until, monkeypatch):
    """A server whose one group is held in the model. `send` gives a future, once its request waits."""
    monkeypatch.setattr(gathering, "GROUPS_AT_ONCE", 1)
    held, lines = hold(server), server.app.state.gatherer.lines
    held.waiting = lambda: [member for line in list(lines.values()) for member in list(line.waiting)]

    def post(text):
        body = {"q": text, "format": "html", **EN_DE}
        return requests.post(f"{server.url}/translate", json=body, timeout=60)

    def send(text):
        count, answer = len(held.waiting()), threads.submit(post, text)
        until(lambda: len(held.waiting()) > count)
        return answer

    with ThreadPoolExecutor(8) as threads:
        threads.submit(post, sentences[0])
        until(lambda: held.batches)
        held.send = send
        yield held
        held.turns.release(100)
    until(lambda: not lines)  # nothing is kept for a kind of request that has gone


def test_those_that_wait_are_translated_as_one_and_each_gets_its_own(busy, library, sentences):
    asked = [sentences[1:3], [sentences[3]], [sentences[1], "", sentences[4]]]
    answers = list(map(busy.send, asked))
    busy.turns.release(100)
    for texts, answer in zip(asked, answers, strict=True):
        assert answer.result().json()["translatedText"] == [each.text for each in library.translate(texts)]
    assert 4 in map(len, busy.batches)


def test_one_that_is_refused_fails_alone_and_hears_only_of_its_own_text(busy, library, sentences):
    before, bad, after = map(busy.send, [sentences[1], "A \0 b.", sentences[2]])
    busy.turns.release(100)
    assert bad.result().status_code == 400 and bad.result().json()["error"].startswith("The text holds a NUL")
    texts = [each.result().json()["translatedText"] for each in (before, after)]
    assert texts == [each.text for each in library.translate(sentences[1:3])]


def test_one_whose_client_has_left_is_not_translated(server, busy, library, sentences, until):
    body = json.dumps({"q": sentences[1], "format": "html", **EN_DE}).encode()
    with socket.create_connection(("127.0.0.1", urlsplit(server.url).port)) as connection:
        connection.sendall(
            b"POST /translate HTTP/1.1\r\nhost: localhost\r\ncontent-length: %d\r\n\r\n%s" % (len(body), body)
        )
        until(busy.waiting)
    until(lambda: busy.waiting()[0].gone.is_set())
    busy.turns.release(100)
    until(lambda: server.metric("requests_total", route="/translate", status="499"))
    (ids,) = library.backend.stored.vocabulary.encode([sentences[1]])
    assert all(source[: len(ids)] != ids for batch in busy.batches for source in batch)
