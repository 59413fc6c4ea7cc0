"""Batching, fairness, bounds and failures, with batches held so that nothing depends on timing."""

import json
import random
import socket
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest
import requests
from prometheus_client.parser import text_string_to_metric_families

from headwise.decoding.backends import pool as batching
from headwise.server import hosting
from headwise.server.api import gathering, limits

EN_DE = {"source": "en", "target": "de"}


@pytest.fixture
def pool():
    with ThreadPoolExecutor(16) as threads:
        yield threads


@pytest.fixture
def apart(monkeypatch):
    """No request counts as short, so each has its own thread, and they meet only in the model's pool."""
    monkeypatch.setattr(gathering, "MOST_CHARACTERS", 0)


def ask(server, text, **more):
    return requests.post(f"{server.url}/translate", json={"q": text, **EN_DE, **more}, timeout=60)


@pytest.mark.usefixtures("apart")
def test_those_that_arrive_during_a_batch_form_the_next(server, library, sentences, hold, until, pool):
    held = hold(server)
    answers = [pool.submit(ask, server, sentences[0])]
    until(lambda: held.batches)
    answers += [pool.submit(ask, server, text) for text in sentences[1:7]]
    until(lambda: len(held.shared._jobs) == 6)
    held.turns.release(100)
    texts = [each.result().json()["translatedText"] for each in answers]
    assert [len(batch) for batch in held.batches[:2]] == [1, 6]
    assert texts == [each.text for each in library.translate(sentences[:7])]


@pytest.mark.parametrize("options", [{}, {"alternatives": 1}])
def test_a_document_does_not_starve_a_sentence(server, sentences, hold, until, pool, monkeypatch, options):
    """Even if it is one paragraph, and whether or not the two can share a batch."""
    monkeypatch.setattr(batching, "MOST_TOKENS", batching.FEWEST_TOKENS)
    held = hold(server)
    held.shared._budget = batching.FEWEST_TOKENS
    document = pool.submit(ask, server, " ".join(sentences[1:]))
    until(lambda: held.batches)
    short = pool.submit(ask, server, sentences[0], **options)
    until(lambda: len(held.shared._jobs) == 2)
    held.turns.release(3)
    assert short.result().ok and not document.done()
    held.turns.release(1000)
    assert document.result().ok and len(held.batches) > 8


def test_a_full_queue_answers_429_and_recovers(start, sentences, hold, until, pool):
    with start(queue=2) as server:
        held = hold(server)
        admitted = [pool.submit(ask, server, text) for text in sentences[:2]]
        until(lambda: server.metric("requests_in_progress") == 2)
        refused = ask(server, sentences[2])
        assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")
        assert server.call("/v2/translate").json().keys() == {"message"}
        assert server.call("/health", "GET").ok
        held.turns.release(100)
        assert all(each.result().ok for each in admitted) and ask(server, sentences[2]).ok


def test_work_is_dropped_when_its_client_leaves(server, sentences, hold, until):
    held, place = hold(server), urlsplit(server.url)
    held.shared._budget = batching.FEWEST_TOKENS
    body = json.dumps({"q": sentences, **EN_DE}).encode()
    with socket.create_connection((place.hostname, place.port)) as connection:
        connection.sendall(
            b"POST /translate HTTP/1.1\r\nhost: localhost\r\ncontent-length: %d\r\n\r\n%s" % (len(body), body)
        )
        until(lambda: held.batches)
    until(lambda: held.shared._jobs[0].gone.is_set())
    held.turns.release(100)
    until(lambda: server.metric("requests_total", route="/translate", status="499"))
    assert len(held.batches) == 1 and not server.metric("requests_in_progress")


@pytest.mark.usefixtures("apart")
def test_a_request_that_breaks_a_batch_fails_alone_and_unquoted(
    server, library, sentences, hold, until, pool, monkeypatch, caplog
):
    shared, secret = server.service.pools[0], "My secret is safe."
    search, (marker,) = shared.backend.search, library.backend.stored.vocabulary.encode([secret])

    def breaking(sources, *arguments):
        if any(source[: len(marker)] == marker for source in sources):
            raise ValueError(secret)
        return search(sources, *arguments)

    monkeypatch.setattr(shared.backend, "search", breaking)
    held = hold(server)
    answers = [pool.submit(ask, server, sentences[0])]
    until(lambda: held.batches)
    answers += [pool.submit(ask, server, text) for text in (sentences[1], secret, sentences[2])]
    until(lambda: len(held.shared._jobs) == 3)
    held.turns.release(100)
    assert [each.result().status_code for each in answers] == [200, 200, 500, 200]
    assert "ValueError" in caplog.text and "breaking" in caplog.text and secret not in caplog.text


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_under_mixed_load_every_answer_is_its_callers_own(start, sentences, pool, precision):
    def one(number):
        chance, mark = random.Random(number), f"{{id{number}}}"
        text = f"{chance.choice(sentences)[:-1]} {mark}."
        path, body, status = chance.choice(
            [
                ("/translate", {"q": text, **EN_DE}, 200),
                ("/translate", {"q": f"<i>{text}</i>", "alternatives": 2, **EN_DE}, 200),
                ("/v2/translate", {"text": [text], "target_lang": "DE", "tag_handling": "xml"}, 200),
                ("/v1/completions", {"model": "writer", "prompt": mark, "echo": True, "max_tokens": 3}, 200),
                ("/translate", {"q": text, "source": mark, "target": "de"}, 400),
                ("/v1/completions", {"model": mark, "prompt": text}, 404),
            ]
        )
        response = requests.post(server.url + path, json=body, timeout=60)
        return response.status_code == status and mark in response.text

    with start(precision=precision) as server:
        assert all(pool.map(one, range(150)))
        families = {
            each.name: each for each in text_string_to_metric_families(server.call("/metrics", "GET").text)
        }
        assert sum(each.value for each in families["headwise_requests"].samples) == 150
        assert server.metric("batch_size_sum", model="model") > server.metric(
            "batch_size_count", model="model"
        )


def test_other_sites_pages_are_answered_only_if_allowed(start, sentences):
    with start(origins=["https://ours.example"]) as server:

        def sent_by(origin):
            headers = {"origin": origin, "sec-fetch-site": "cross-site"}
            return server.call("/translate", json={"q": sentences[0], **EN_DE}, headers=headers)

        assert (
            sent_by("https://ours.example").headers["access-control-allow-origin"] == "https://ours.example"
        )
        assert sent_by("https://theirs.example").status_code == sent_by("null").status_code == 403
        assert sent_by("moz-extension://abc").ok
        for host, status in [("theirs.example:5000", 403), ("ours.example", 200), ("localhost:1", 200)]:
            assert server.call("/health", "GET", headers={"host": host}).status_code == status


def test_a_client_that_stalls_loses_its_place(server, monkeypatch):
    monkeypatch.setattr(limits, "BODY_SECONDS", 0.05)
    with socket.create_connection(("127.0.0.1", urlsplit(server.url).port), 60) as connection:
        connection.sendall(b"POST /translate HTTP/1.1\r\nhost: localhost\r\ncontent-length: 9\r\n\r\nq=")
        assert connection.recv(12) == b"HTTP/1.1 408"


def test_what_outlasts_a_stop_is_told_so(start, sentences, hold, until, pool, monkeypatch):
    monkeypatch.setattr(hosting, "SECONDS_TO_FINISH", 0.01)
    with start() as server:
        held = hold(server)
        answer = pool.submit(ask, server, sentences[0])
        answer.add_done_callback(lambda _: held.turns.release(100))
        until(lambda: held.batches)
    assert (answer.result().status_code, answer.result().json()) == (
        503,
        {"error": "The server is stopping."},
    )
