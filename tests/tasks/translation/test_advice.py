"""What a run says would make its model better."""

import json

import pytest

from headwise.data.staging.pairs import PairReport
from headwise.tasks.translation import advice


def test_a_model_that_has_memorised_its_pairs_is_told_to_get_more(trained):
    losses = json.loads((trained / "training.json").read_text())["result"]["losses"]
    assert losses["training"] < 0.5 * losses["validation"]
    assert advice.describe(losses) in (trained / "README.md").read_text(encoding="utf-8")
    assert "More pairs would help far more" in advice.describe({"training": 0.8, "validation": 2.5})
    assert "again with a larger budget" in advice.describe({"training": 2.8, "validation": 3.0})


@pytest.mark.parametrize(
    ("languages", "model"),
    [(("en", "uk"), "firefox:en-uk"), (("de", "fr"), None), (("en", "de, fr"), None), ((None, None), None)],
)
def test_too_little_data_names_a_model_to_adapt(languages, model):
    report = PairReport(source_lang=languages[0], target_lang=languages[1], train=500, source_bytes=10**5)
    assert f"add --from {model or 'facebook/m2m100_418M'}" in advice.too_little(report)
    report.target_bytes = advice.ENOUGH_BYTES
    assert advice.too_little(report) is None


def test_the_model_that_is_named_suits_the_command():
    report = PairReport(source_lang="en", target_lang="uk", train=500, source_bytes=10**5)
    assert "firefox" not in advice.too_little(report, both_directions=True)
    assert "leave out --monolingual" in advice.too_little(report, monolingual=True)
