import threading
import time
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
import requests

import headwise
from headwise.engine.hardware import choose_runtime
from headwise.pretrained.own import write_own
from headwise.server.api.app import create_app
from headwise.server.api.service import Options, Service
from headwise.tasks.translation.synthetic import synthetic_pairs


@pytest.fixture(scope="session")
def writer(random_lm, tmp_path_factory):
    folder = tmp_path_factory.mktemp("writer", numbered=False)
    write_own(folder, random_lm)
    return folder


@pytest.fixture(scope="session")
def library(trained):
    """What the server should agree with. In fp32, a sentence's batch makes no difference to it."""
    return headwise.load(trained, device="cpu", precision="fp32")


@pytest.fixture(scope="session")
def sentences():
    return list(dict.fromkeys(source for source, _ in synthetic_pairs(300)))


@pytest.fixture(scope="session")
def start(served, trained, writer):
    """`with start(**flags) as server` serves the toy translator as "model", and "writer"."""

    @contextmanager
    def run(models=(trained, writer), precision="fp32", **flags):
        runtime = choose_runtime("cpu", precision, None, training=False)
        service = Service(list(map(str, models)), runtime, Options(**flags))
        app = create_app(service)
        with served(app, service.options.origins) as url, requests.Session() as session:
            session.trust_env = False

            def call(path, method="POST", **options):
                return session.request(method, url + path, timeout=60, **options)

            def metric(name, **labels):
                return service.metrics.registry.get_sample_value(f"headwise_{name}", labels) or 0

            yield SimpleNamespace(url=url, app=app, service=service, call=call, metric=metric)

    return run


@pytest.fixture(scope="module")
def server(start):
    with start() as running:
        yield running


@pytest.fixture
def until():
    def wait(condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.002)

    return wait


@pytest.fixture
def hold(monkeypatch):
    """`hold(server)` makes each batch wait for `turns.release()`, and lists the batches as they start."""
    held = SimpleNamespace(turns=threading.Semaphore(0), batches=[])

    def install(server):
        held.shared = server.service.pools[0]
        search = held.shared.backend.search

        def waiting(sources, *arguments):
            held.batches.append(sources)
            assert held.turns.acquire(timeout=60)
            return search(sources, *arguments)

        monkeypatch.setattr(held.shared.backend, "search", waiting)
        return held

    yield install
    held.turns.release(10_000)
