"""A stored shortlist still opens. The fixture holds constants, and was saved for a model of format 1."""

import shutil
from pathlib import Path

import torch

from headwise.pretrained.opening import open_model

FORMATS = Path(__file__).parent / "formats"


def test_a_shortlist_gives_the_estimates_that_it_was_saved_with(tmp_path):
    for part in "1/models/translator", "1-shortlist":
        shutil.copytree(FORMATS / part, tmp_path, dirs_exist_ok=True)
    model = open_model(tmp_path)
    screen, width = model.screens["de"], model.config.d_model
    wanted = torch.arange(model.config.vocab_size) + 16 * 0.25 * (0.5 * width - 1)
    assert screen.breadth == 2048 and torch.equal(screen.estimates(torch.ones(1, width))[0], wanted)
