"""These compare a CUDA device with the CPU. HEADWISE_TEST_DEVICE=cpu rehearses them with no GPU."""

import os

import pytest
import torch

import headwise


@pytest.fixture(autouse=True)
def device():
    name = os.environ.get("HEADWISE_TEST_DEVICE", "cuda")
    if name == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    return name


@pytest.fixture
def cuda(device):
    """For what has no counterpart on a CPU."""
    if device != "cuda":
        pytest.skip("cannot be rehearsed on a CPU")
    return device


@pytest.fixture(scope="session")
def translator_folder(tmp_path_factory, corpus, toy):
    """As `trained`, without TensorBoard, which a bare machine lacks."""
    folder = tmp_path_factory.mktemp("translator") / "model"
    settings = toy | {"d_model": 64, "d_ff": 128, "heads": 4, "dropout": 0.0, "batch_tokens": 400}
    headwise.train(corpus, folder, steps=300, settings=settings, device="cpu", quiet=True)
    return folder
