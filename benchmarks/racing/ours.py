"""headwise as a user gets it, and with Adam in place of Muon."""

import time
from pathlib import Path
from typing import Any
from unittest.mock import patch

import headwise
from headwise.files import read_json
from headwise.training.run_folder import RECORD
from racing.entries import BEAM, Entry, Finish, Track


def train(track: Track, entry: Entry, folder: Path) -> Finish:
    # Like the rivals, it validates only at the end.
    settings: dict[str, Any] = {"seed": entry.seed, "validate_every": 10**9}
    if entry.trainer == "headwise-adam":
        settings |= {"optimizer": "adam", "learning_rate": entry.rate}
    with patch("headwise.training.loop.monotonic", time.process_time):
        translator = headwise.train(
            track.corpus.write(folder / "train", track.train),
            folder / "model",
            valid=track.corpus.write(folder / "valid", track.valid),
            minutes=entry.minutes,
            settings=settings,
            threads=1,
            device="cpu",
        )
    result = read_json(folder / "model" / RECORD)["result"]
    translations = [each.text for each in translator.translate(track.valid[0], beam=BEAM, raw=True)]
    return Finish(result["seconds"], result["target_tokens"], result["valid_loss"], translations)
