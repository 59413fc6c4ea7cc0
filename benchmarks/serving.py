"""The server against the library that it wraps, and under a long mixed load. Linux only.

python benchmarks/serving.py speed [--model MODEL] [--every 5] [--beam N]
python benchmarks/serving.py soak [--model MODEL] [--requests 10000]

The clients run on the same cores as the server, so they are kept light: bare HTTP on kept-alive sockets.
"""

import argparse
import asyncio
import json
import random
import re
import statistics
import subprocess
import sys
import time
from collections import Counter
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import headwise
from headwise.data.text import read_lines

CLIENTS, ROUNDS = 32, 3
EN_DE = {"source": "en", "target": "de"}
SOURCES = Path(__file__).parents[2] / "shared/data/wmt-newstest/newstest2014.en-de.en"


@contextmanager
def server(*arguments):
    command = [sys.executable, "-m", "headwise", "serve", *arguments, "--port=0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield (
                process,
                next(int(found[1]) for line in process.stderr if (found := re.search(r":(\d+)  ", line))),
            )
        finally:
            process.terminate()
            print(process.stderr.read(), end="")


class Client:
    def __init__(self, port):
        self.port, self.writer = port, None

    async def send(self, path, body, kind="application/json", method="POST"):
        if self.writer is None:
            self.reader, self.writer = await asyncio.open_connection("127.0.0.1", self.port)
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        head = f"{method} {path} HTTP/1.1\r\nhost: localhost\r\ncontent-type: {kind}"
        self.writer.write(f"{head}\r\ncontent-length: {len(body)}\r\n\r\n".encode() + body)

    async def ask(self, *request, **options):
        await self.send(*request, **options)
        head = await self.reader.readuntil(b"\r\n\r\n")
        body = await self.reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
        return int(head[9:12]), body.decode()

    async def translate(self, text):
        began = time.perf_counter()
        status, body = await self.ask("/translate", {"q": text, **EN_DE})
        assert status == 200, body
        return time.perf_counter() - began

    def close(self):
        if self.writer:
            self.writer.close()
        self.writer = None


async def in_parallel(port, items, handle):
    waiting = iter(items)

    async def work(client):
        for item in waiting:
            await handle(client, item)
        client.close()

    await asyncio.gather(*(work(Client(port)) for _ in range(CLIENTS)))


def seconds(run, *arguments, **options):
    time.sleep(0.02)  # for the other side's threads to stop spinning
    began = time.perf_counter()
    run(*arguments, **options)
    return time.perf_counter() - began


async def speed(args, lines, port):
    library, client = headwise.load(args.model, threads=args.threads), Client(port)
    translate = partial(library.translate, target_lang="de", beam=args.beam)
    translate([*lines[:50], "A <b>warm</b> start for %s."])
    bulk, served = [], []
    for _ in range(ROUNDS):  # `headwise translate` is this call, after a start that is not counted here
        bulk.append(len(lines) / seconds(translate, lines))
        began = time.perf_counter()
        await in_parallel(port, lines, Client.translate)
        served.append(len(lines) / (time.perf_counter() - began))
    ours, theirs = statistics.median(served), statistics.median(bulk)
    print(f"{CLIENTS} clients: {ours:.1f} lines/s, {ours / theirs:.0%} of {theirs:.1f} in bulk (target 75%)")

    alone, extra = [], []
    for line in lines[:100]:
        own = seconds(translate, line)
        await asyncio.sleep(0.02)
        alone.append(await client.translate(line))
        extra.append(1000 * (alone[-1] - own))
    typical, high = statistics.median(extra), statistics.quantiles(extra, n=10)[-1]
    print(
        f"Alone: {1000 * statistics.median(alone):.0f} ms, which is {typical:+.1f} on the library "
        f"(target 10), and {high:+.1f} at the 90th percentile"
    )

    document, waits = asyncio.create_task(Client(port).translate("\n".join(lines))), []
    while not document.done():
        waits.append(await client.translate(lines[len(waits) % len(lines)]))
    print(
        f"Beside {len(lines):,} lines that took {document.result():.1f} s: a sentence takes "
        f"{statistics.median(waits):.2f} s, and at most {max(waits):.2f}"
    )
    return ours / theirs >= 0.75 and typical <= 10


async def soak(args, lines, port, pid):
    outcomes, memory = Counter(), []
    short = [line for line in lines if len(line) < 60]

    async def one(client, number):
        chance, mark = random.Random(number), f"{{id{number}}}"  # a placeholder, so any translation holds it
        text = f"{chance.choice(short)} {mark}"
        fields = {"source": "en", "target": "de", 'file"; filename="a.md': f"# {text}"}
        form = "".join(
            f'--b\r\ncontent-disposition: form-data; name="{k}"\r\n\r\n{v}\r\n' for k, v in fields.items()
        )
        cases = [  # the request, its status, and whether its answer should hold the mark
            (("/translate", {"q": text, **EN_DE}), 200, True),
            (("/translate", {"q": [text, ""], "source": "en", "target": "de", "alternatives": 2}), 200, True),
            (
                (
                    "/v2/translate",
                    {
                        "text": [f"<p><i>Yes</i>, {text}</p>"],
                        "source_lang": "EN",
                        "target_lang": "DE",
                        "tag_handling": "html",
                    },
                ),
                200,
                True,
            ),
            (("/translate_file", f"{form}--b--".encode(), "multipart/form-data; boundary=b"), 200, True),
            (("/detect", {"q": text}), 200, False),
            (("/translate", {"q": text, "source": mark, "target": "de"}), 400, True),
            (("/translate", {"q": text, mark: 1, **EN_DE}), 400, True),
            (("/translate", chance.randbytes(300)), 400, False),
            (("/translate_file", chance.randbytes(300), "multipart/form-data; boundary=b"), 400, False),
            (
                ("/v2/translate", {"text": [f"<a>{text}"], "target_lang": "DE", "tag_handling": "xml"}),
                400,
                False,
            ),
            (("/v1/completions", {"model": mark, "prompt": text}), 404, True),
            ((f"/{number}", {}), 404, False),
        ]
        if args.writer:
            asked = {"model": args.writer, "prompt": mark, "echo": True, "max_tokens": 4}
            cases.append((("/v1/completions", asked), 200, True))
        request, wanted, is_marked = chance.choice(cases)
        if chance.random() < 0.03:
            await client.send(*request)
            client.close()
            outcomes["left"] += 1
        else:
            status, body = await client.ask(*request)
            if "translatedFileUrl" in body:
                status, body = await client.ask(
                    re.search(r'/download_file/[^"]+', body)[0], b"", method="GET"
                )
            is_right = status == wanted and (mark in body or not is_marked)
            outcomes[status if is_right or status == 429 else f"wrong {status}"] += 1
        if (number + 1) % (args.requests // 10) == 0:
            memory.append(
                int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) // 1000
            )

    await in_parallel(port, range(args.requests), one)
    print(f"Answers: {dict(outcomes)}\nMB after each tenth: {memory}")
    return not any("wrong" in str(each) for each in outcomes) and memory[-1] <= 1.03 * max(memory[:6])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["speed", "soak"])
    parser.add_argument("--model", default="google-t5/t5-small")
    parser.add_argument("--writer", default="openai-community/gpt2", help="a language model for the soak")
    parser.add_argument("--sources", default=str(SOURCES))
    parser.add_argument("--every", type=int, default=5, help="use every Nth line")
    parser.add_argument("--requests", type=int, default=10_000)
    parser.add_argument("--threads", type=int)
    parser.add_argument("--beam", type=int)
    args = parser.parse_args()
    lines = list(read_lines(args.sources))[:: args.every]
    flags = [f"--{name}={value}" for name in ("threads", "beam") if (value := getattr(args, name))]
    if args.part == "soak" and args.writer:
        flags.append(args.writer)
    with server(args.model, *flags) as (process, port):
        run = speed(args, lines, port) if args.part == "speed" else soak(args, lines, port, process.pid)
        sys.exit(not asyncio.run(run))


if __name__ == "__main__":
    main()
