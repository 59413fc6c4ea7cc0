"""The explorer's map of words against sound."""

import pytest
from playwright.sync_api import expect

import headwise
from headwise.server.explore.app import create_app
from headwise.server.explore.inspector import Inspector


@pytest.fixture(scope="module")
def model(toy_whisper):
    return headwise.load(toy_whisper, device="cpu", precision="fp32")


def test_the_rows_of_a_full_window_sum_to_one_and_heads_switch_off(model, babble):
    maps = headwise.attention_maps(model, babble(6), source_lang="en")
    weights = maps.weights["cross", 1]
    assert weights.shape == (2, len(maps.queries["cross"]), len(maps.keys["cross"]))
    assert ((weights.sum(-1) > 0.9) & (weights.sum(-1) < 1.001)).all() and "<svg" in maps._repr_html_()
    off = [("cross", layer, head) for layer in (0, 1) for head in (0, 1)]
    assert headwise.attention_maps(model, babble(6), source_lang="en", off=off).output != maps.output


def test_the_page_shows_where_a_word_attended(model, served, page, babble, write_sound, tmp_path):
    talk = write_sound(tmp_path / "talk.wav", babble(3))
    maps = headwise.attention_maps(model, talk)
    moment = maps.keys["cross"][maps.weights["cross", 1][1, -1].argmax()]
    with served(create_app(Inspector(model, "whisper"))) as address:
        page.set_viewport_size({"width": 340, "height": 700})
        page.goto(address)
        page.set_input_files("#file", {"name": "a.wav", "mimeType": "audio/wav", "buffer": b"not sound"})
        expect(page.locator("#error")).to_contain_text("The recording")
        page.set_input_files("#file", talk)
        expect(page.locator("#reading q").last).to_have_text(moment)
        assert page.evaluate("document.documentElement.scrollWidth") == 340
