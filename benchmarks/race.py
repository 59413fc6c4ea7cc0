"""headwise, eole and Marian train on the same corpora, each on one thread, against processor time.

    python -m venv .venv-rivals
    .venv-rivals/bin/pip install torch==2.13.0
    .venv-rivals/bin/pip install -r benchmarks/racing/requirements.txt
    python benchmarks/race.py --work FOLDER --plot docs/images/race.svg

It takes two and a half hours, and needs a core to itself. Runs are kept in FOLDER, so it resumes. Each
rival's module in racing/ says how it is set up, and heats.py how it is tuned.
"""

import argparse
from pathlib import Path

from corpora import CORPORA, DATA
from racing import standings
from racing.entries import Track
from racing.heats import TRAINERS, Heats


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--plot", type=Path)
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument("--rivals", type=Path, default=Path(__file__).parents[1] / ".venv-rivals")
    arguments = parser.parse_args()
    curves, heats = {}, None
    for name, corpus in CORPORA.items():
        track = Track(corpus, arguments.data, arguments.work.absolute() / name, arguments.rivals.absolute())
        track.prepare()
        heats = Heats(track, earlier=heats)
        found = standings.curves(result for trainer in TRAINERS for result in heats.results(trainer))
        print(f"\n{corpus.title}", *standings.table(found), sep="\n")
        curves[corpus.title] = found
    if arguments.plot:
        standings.plot(curves, arguments.plot)


if __name__ == "__main__":
    main()
