"""`headwise explore`: its server, its static site, and its pages in Chromium."""

import base64
import io
import json
import re
import subprocess
import sys
import urllib.error
import urllib.parse
import urllib.request
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from playwright.sync_api import expect
from tokenizers import Tokenizer, models, pre_tokenizers

import headwise
from headwise import ModelConfig, registry
from headwise.attention import Span
from headwise.engine.span import Context
from headwise.lab.catalogue import catalogue
from headwise.lab.maps import attention_maps
from headwise.model.costs import cache_bytes, step_flops
from headwise.model.transformer import Stack, Transformer
from headwise.server.explore import demo
from headwise.server.explore.app import create_app
from headwise.server.explore.inspector import Inspector

HOSTILE = "</script><img src=x onerror=alert(1)>"
PLUGIN = f'''
from headwise.attention import Card, Mixer, Pattern, register

SECRET = "not for the site"
CARD = Card(date="2030-01-02", answers=("{HOSTILE}"), time="{HOSTILE}", memory="linear", state="linear")

@register("pattern", "every-other", CARD)
class EveryOther(Pattern):
    """<b>Bold</b> <img src=x onerror=alert`1`> (<i>Nobody</i> 2030).

    {HOSTILE}

        x_i = {HOSTILE}^(
    """

    def visible(self, tile):
        return tile.offsets % 2 == 0

@register("mixer", "broken")
class Broken(Mixer):
    def __init__(self, site):
        raise KeyError("{HOSTILE}")
'''
# As `headwise`, where the serve extra is not installed.
WITHOUT_EXTRA = """
import sys
sys.modules.update(dict.fromkeys(["fastapi", "starlette", "uvicorn"]))
from headwise.cli import main
main()
"""
expect.set_options(timeout=30_000)


def built_in():
    """Other tests add to this process's registry."""
    return [each for each in catalogue() if each.plugin is None]


def run_without_extra(*arguments):
    return subprocess.run([sys.executable, "-c", WITHOUT_EXTRA, *arguments], capture_output=True, text=True)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The address on disk of a static site, with hostile and broken plug-ins."""
    folder = tmp_path_factory.mktemp("explore")
    (folder / "mine.py").write_text(PLUGIN)
    done = run_without_extra("explore", "--out", folder / "a b" / "site", "--plugin", folder / "mine.py")
    assert done.returncode == 0, done.stderr
    return folder / "a b" / "site"


@pytest.fixture(scope="module")
def translator(trained):
    return headwise.load(trained, precision="fp32")


@pytest.fixture(scope="module")
def url(served, translator):
    with served(create_app(Inspector(translator, f'"{HOSTILE}'))) as address:
        yield address


def post(url, body=b"", **query):
    request = urllib.request.Request(f"{url}?{urllib.parse.urlencode(query)}", body)
    try:
        with urllib.request.urlopen(request) as answer:
            return answer.status, json.load(answer)
    except urllib.error.HTTPError as refusal:
        return refusal.code, json.load(refusal)


def test_serving_names_the_missing_extra():
    done = run_without_extra("explore", "--port", "0")
    assert done.returncode == 2 and "pip install '.[serve]'" in done.stderr


def test_a_site_never_replaces_what_is_there(cli, tmp_path):
    (tmp_path / "index.html").write_text("mine")
    for arguments, cause in [
        (["--out", tmp_path], "is not empty"),
        (["--out", tmp_path / "index.html"], "is not a folder"),
        (["model", "--out", tmp_path / "new"], "cannot run a model"),
    ]:
        code, _, errors = cli("explore", *arguments)
        assert code == 2 and cause in errors
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]


def test_the_timeline_filters_and_opens_by_keyboard(site, page):
    page.goto((site / "index.html").as_uri())
    listings = built_in()
    expect(page.locator(".mechanism canvas")).to_have_count(len(listings) + 1)
    assert page.locator(".mechanism b").all_inner_texts()[:-2] == [each.title for each in listings]
    assert page.locator("#axis circle").count() == len(listings) + 1

    page.focus("[name=problem]:checked")
    page.keyboard.press("ArrowRight")
    page.keyboard.press("ArrowRight")
    expect(page.locator(".mechanism b")).to_have_text(
        [each.title for each in listings if "cache" in each.answers]
    )
    page.keyboard.press("Tab")
    page.keyboard.type("ainslie")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator("#detail-title")).to_have_text("Grouped-query attention, GQA")
    assert page.locator("#detail .equation sub").all_inner_texts() == ["h", "h", "g", "k", "g"]
    assert page.get_attribute("#detail .row a", "href") == "https://arxiv.org/abs/2305.13245"
    source = sys.modules[registry.find("grouped-query").make.__module__].__file__
    with open(source, encoding="utf-8") as file:  # noqa: PTH123
        assert page.text_content("#detail pre") == file.read()
    page.keyboard.press("Escape")
    expect(page.locator(".mechanism")).to_be_focused()


def test_no_built_in_mechanism_is_shown_seeing_the_future(site, page):
    page.goto((site / "index.html").as_uri())
    patterns = page.evaluate("load('patterns')")
    for each in built_in():
        forms = patterns[each.name]["forms"]
        assert forms and all(row.strip("0") for rows in forms.values() for row in rows), each.name
        assert not any(row[at + 1 :].strip("0") for at, row in enumerate(forms.get("causal", ()))), each.name
    assert [shade != "0" for shade in patterns["every-other"]["forms"]["causal"][4][:6]] == [1, 0, 1, 0, 1, 0]


def test_plug_ins_are_shown_as_text_and_a_broken_one_fails_alone(site, page):
    page.goto((site / "index.html").as_uri() + "#every-other")
    expect(page.locator("#detail-title")).to_have_text("<b>Bold</b> <img src=x onerror=alert`1`>")
    expect(page.locator(".orders")).to_contain_text(HOSTILE)
    assert "class EveryOther" in page.text_content("#detail pre")
    page.click("#later")
    expect(page.locator("#detail .notice")).to_contain_text(HOSTILE)
    assert page.locator("img").count() == 0
    assert not any("not for the site" in file.read_text(encoding="utf-8") for file in site.rglob("*.*"))

    page.goto((site / "costs.html").as_uri())
    page.select_option("#side-a [name=mechanism]", label="broken")
    page.select_option("#side-b [name=mechanism]", label="<b>Bold</b> <img src=x onerror=alert`1`>")
    expect(page.locator("#side-a .bad")).to_contain_text(HOSTILE)
    expect(page.locator("#rough")).to_contain_text("every-other")


@pytest.fixture(scope="module")
def demo_model():
    """The demo's config and weights as the library takes them, and its vocabulary as `tokenizers` does."""
    stored, weights = json.loads(demo.WEIGHTS.read_bytes()), {}
    for name, packed in stored["weights"].items():
        steps = torch.tensor(np.frombuffer(base64.b64decode(packed["bytes"]), np.int8))
        scales = torch.tensor(packed["scales"])[:, None]
        weights[name] = (steps.view(len(scales), -1) * scales).squeeze(0)
    ids = {piece: number for number, piece in enumerate(stored["pieces"])}
    halves = ((piece[:cut], piece[cut:]) for piece in stored["pieces"][1:] for cut in range(1, len(piece)))
    tokenizer = Tokenizer(models.BPE(ids, [pair for pair in halves if all(half in ids for half in pair)]))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    return ModelConfig(**stored["config"]), weights, tokenizer


@pytest.mark.parametrize(("scale", "mask"), [(True, True), (False, True), (True, False)])
@torch.no_grad()
def test_the_live_demo_computes_what_the_library_does(site, page, demo_model, scale, mask):
    config, weights, tokenizer = demo_model
    text = f"She'd  seen 12 whales, né 日本! {HOSTILE}"
    page.goto((site / "demo.html").as_uri())
    expect(page.locator(".cells")).to_be_visible()
    page.fill("#text", text)
    page.set_checked("#scale", scale)
    page.set_checked("#mask", mask)
    ids, result = page.evaluate(
        "[ids, {next: result.next, maps: result.heads.map(l => l.map(h => h.weights))}]"
    )
    assert ids == tokenizer.encode(text).ids

    model = Transformer(replace(config, attention_scale=None if scale else 1.0), weights).eval()
    as_encoder = replace(model.config, encoder_layers=config.decoder_layers, decoder_layers=0)
    stack = Stack(model.config if mask else as_encoder, decodes=mask)
    stack.eval().load_state_dict(model.decoder.state_dict())
    context = Context()
    context.maps = {}
    hidden = stack(
        model.embed(torch.tensor([ids]), "target"), Span(torch.arange(len(ids))[None], context=context)
    )
    expected = {
        "maps": torch.cat(list(context.maps.values())),
        "next": model.logits(hidden[0, -1]).softmax(0),
    }
    torch.testing.assert_close(
        {key: torch.tensor(result[key]) for key in expected}, expected, atol=1e-4, rtol=0
    )

    page.focus(".cells")  # and the page shows those numbers
    page.keyboard.press("ArrowUp")
    row, column, layer, head = page.evaluate("[matrix.row, matrix.column, layer, head]")
    shown = page.locator("#working > :last-child > :last-child").inner_text()
    assert float(shown) == pytest.approx(expected["maps"][layer, head, row, column].item(), abs=6e-4)


def test_the_live_demo_has_heads_worth_seeing_and_a_limit(site, page):
    assert demo.WEIGHTS.stat().st_size < 400_000
    page.goto((site / "demo.html").as_uri())
    expect(page.locator("#habit")).to_contain_text("what followed the same token earlier")
    expect(page.locator("#next bdi").first).to_have_text("black")
    page.click("text=looks back")
    expect(page.locator("#habit")).to_contain_text("the token just before")
    page.focus("[name=step]:checked")
    for title in "5. Blend", "1. Scores", "2. Scale", "3. Mask":
        page.keyboard.press("ArrowRight")
        expect(page.locator("#step-title")).to_have_text(title)
    for text, message in [("a " * 65, "at most 64 tokens"), ("a" * 100_000, "at most 64 tokens"), ("a", "")]:
        page.fill("#text", text)
        assert message in page.inner_text("#error")
        assert page.is_visible("#workbench") == (not message)


def shown_figures(page):
    """Cache and compute, for each side, as the table's tooltips give them in full."""
    page.wait_for_selector("[aria-busy=true]", state="detached")
    return [int(cell.get_attribute("title").replace(",", "")) for cell in page.locator("td[title]").all()[:4]]


def test_a_real_model_has_its_real_sizes_and_a_fair_hybrid_beside_it(site, page):
    page.goto((site / "costs.html").as_uri())
    page.select_option("#side-a [name=model]", "GPT-2")
    page.focus("#length")
    page.keyboard.press("End")
    expect(page.locator("#context")).to_have_text("1,048,576 tokens")
    config = ModelConfig.preset("gpt2")
    assert shown_figures(page)[::2] == [cache_bytes(config, 2**20), step_flops(config, 2**20)]
    page.check("[name=bytes][value='2']")
    assert shown_figures(page)[0] == 2**20 * 12 * 2 * 768 * 2  # tokens, layers, key and value, width, bytes
    expect(page.locator("#side-b [name=decoder_mixer]")).to_have_value("7*mamba, multi-head")
    expect(page.locator("#figures tr").last).to_have_text(re.compile("124 million124 million"))
    expect(page.locator("figure").first).to_contain_text("Bytes kept")


def type_settings(page, side, **settings):
    """By keys, since Firefox sees no change in a field that was filled by the driver."""
    for name, value in settings.items():
        page.locator(f"#side-{side} [name={name}]").select_text()
        page.keyboard.type(f"{value}\n")


def test_typed_sizes_count_the_heads_width_and_outlast_the_mechanism(url, page):
    page.goto(f"{url}/costs.html")
    expect(page.locator("#side-a [name=d_k]")).to_have_value("64")
    sizes = {"decoder_layers": 28, "d_ff": 3072, "kv_heads": 8, "d_k": 128}  # Qwen3-0.6B
    type_settings(page, "a", **sizes)
    page.check("[name=bytes][value='2']")
    page.press("#length", "End")
    assert shown_figures(page)[0] == 2**20 * 28 * 2 * 8 * 128 * 2
    expect(page.locator("td[title]").first).to_have_text("120 GB")
    page.select_option("#side-a [name=mechanism]", "sliding-window")
    assert shown_figures(page)[0] == 256 * 28 * 2 * 8 * 128 * 2
    assert {name: int(page.input_value(f"#side-a [name={name}]")) for name in sizes} == sizes
    expect(page.locator("#side-b [name=decoder_layers]")).to_have_value("28")
    type_settings(page, "b", decoder_mixer="mamba2")
    expect(page.locator("#side-b .bad")).to_contain_text("Did you mean 'mamba-2'?")


def test_the_calculator_takes_a_config_file(url, page):
    config = transformers.MistralConfig(num_hidden_layers=2, sliding_window=None).to_json_string()
    page.goto(f"{url}/costs.html")
    expect(page.locator("#side-a [name=d_k]")).to_have_value("64")
    for content, complaint in (b"{", "The file is malformed"), (config.encode("utf-8-sig"), "^$"):
        file = {"name": "config.json", "mimeType": "application/json", "buffer": content}
        page.set_input_files("#side-a [name=file]", file)
        expect(page.locator("#side-a .bad")).to_have_text(re.compile(complaint))
    assert shown_figures(page)[0] == 2**17 * 2 * 2 * 8 * 128 * 4
    expect(page.locator("#side-b [name=d_model]")).to_have_value("4096")


def test_search_finds_topics_and_models_and_the_link_keeps_the_filter(site, page):
    page.goto((site / "index.html").as_uri())
    for query, wanted, unwanted in [
        ("kv cache", ["grouped-query", "latent", "paged"], "rotary"),
        ("State-space", ["h3", "mamba", "mamba-2", "mamba-3"], "linear"),
        ("Mistral", ["sliding-window", "grouped-query", "rotary"], "mamba"),
    ]:
        page.fill("#search", query)
        expect(page.locator(f"[href='#{unwanted}']")).to_have_count(0)
        assert all(page.is_visible(f"[href='#{name}']") for name in wanted), query
    page.check("[name=problem][value=cache]")
    page.click("[href='#sliding-window']")
    expect(page.locator(".problem")).to_contain_text("The cache grows with every token")
    page.keyboard.press("Escape")
    expect(page.locator("[href='#sliding-window']")).to_be_focused()
    link, titles = page.url, page.locator(".mechanism b").all_inner_texts()
    page.goto("about:blank")
    page.goto(link)
    expect(page.locator(".mechanism b")).to_have_text(titles)
    assert len(titles) == 2 and page.is_checked("[value=cache]") and page.input_value("#search") == "Mistral"


def test_every_card_has_its_problem_and_all_but_two_a_source_for_the_date():
    assert all(each.problem for each in built_in())
    assert {each.name for each in built_in() if not each.date_source} <= {"lstm", "ssru"}


def test_the_demos_cell_follows_the_text_and_the_pointer(site, page):
    page.goto((site / "demo.html").as_uri())
    expect(page.locator(".cells")).to_be_visible()
    page.fill("#text", "")
    page.type("#text", "a b c d")
    assert page.evaluate("[matrix.row, matrix.rows]") == [3, 4]
    cell = page.locator(".cells").bounding_box()["width"] / 4
    page.hover(".cells", position={"x": 1.5 * cell, "y": 2.5 * cell})
    expect(page.locator("#reading q")).to_have_text(["c", "b"])
    cells, cursor = (page.locator(each).bounding_box() for each in (".cells", ".cells > i"))
    assert [cursor[axis] - cells[axis] for axis in "xy"] == pytest.approx([cell, 2 * cell], abs=1)


def test_back_shows_a_sentence_with_its_own_output(url, page, translator, corpus):
    sentences = corpus[0].read_text(encoding="utf-8").splitlines()[:2]
    first, second = outputs = [attention_maps(translator, each).output for each in sentences]
    assert first != second
    page.goto(url)
    for sentence, output in zip(sentences, outputs, strict=True):
        page.fill("#text", sentence)
        page.keyboard.press("Enter")
        expect(page.locator(".output")).to_have_text(output)
    page.goto(f"{url}/demo.html")
    for sentence, output in zip(sentences[::-1], outputs[::-1], strict=True):
        page.go_back()
        expect(page.locator("#text")).to_have_value(sentence)
        expect(page.locator(".output")).to_have_text(output)


@pytest.mark.parametrize(
    ("path", "body", "query", "status", "message"),
    [
        ("maps", b"", {}, 400, "blank"),
        ("maps", b"\xff\xfa", {}, 400, "The text"),
        ("maps", b"a" * 8001, {}, 413, "2,000 characters"),
        ("maps", b"a", {"off": "[["}, 400, "malformed"),
        ("maps", b"a", {"off": '[["cross", 0, 99]]'}, 400, "no head"),
        ("costs", b"", {"model": "GPT-9"}, 400, "no model named"),
        ("costs", b"[]", {}, 400, "The file is malformed"),
        ("costs", b"{}", {}, 400, "num_hidden_layers"),
        ("costs", b"", {"model": "GPT-2", "changes": "[]"}, 400, "malformed"),
        ("costs", b"", {"model": "GPT-2", "changes": '{"norm": 9}'}, 400, "cannot change norm"),
        ("costs", b"", {"model": "GPT-2", "changes": '{"heads": "many"}'}, 400, "heads cannot be"),
        ("costs", b"", {"model": "GPT-2", "changes": '{"decoder_layers": 129}'}, 400, "up to 128"),
        (
            "costs",
            b"",
            {"model": "GPT-2", "changes": '{"decoder_mixer": "mamba(expand=99999)"}'},
            400,
            "32,768",
        ),
        (
            "costs",
            b"",
            {"model": "GPT-2", "changes": '{"decoder_mixer": "latent(rank=32768)", "d_k": 1024}'},
            400,
            "memory",
        ),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_bad_requests_are_refused_by_name(url, path, body, query, status, message):
    code, answer = post(f"{url}/{path}", body, **query)
    assert code == status and message in answer["error"]


def test_only_the_explorers_files_are_served_and_only_to_its_pages(url):
    with urllib.request.urlopen(f"{url}/data/stacks.js") as answer:
        assert answer.headers["cross-origin-resource-policy"] == "same-origin"
    for path in "layout.html", "%2e%2e/hosting.py", "data/":
        with pytest.raises(urllib.error.HTTPError, match="404"):
            urllib.request.urlopen(f"{url}/{path}")


def test_a_translators_maps_and_switches_work_by_keyboard(url, page, translator, corpus):
    sentence = corpus[0].read_text(encoding="utf-8").splitlines()[0]
    maps = attention_maps(translator, sentence)
    page.goto(url)
    expect(page.locator("h1")).to_have_text(f'Inside "{HOSTILE}')
    expect(page.locator(".lede")).to_contain_text("not an explanation")
    page.fill("#text", sentence)
    page.keyboard.press("Enter")
    expect(page.locator(".output")).to_have_text(maps.output)
    assert page.locator(".keys bdi").all_text_contents() == [
        each.strip() or "␣" for each in maps.keys["cross"]
    ]

    page.focus("[name=head]:checked")
    page.keyboard.press("ArrowLeft")
    expect(page.locator("#title")).to_have_text("Layer 0, head 3")
    shown = page.evaluate(
        "range(matrix.rows).map(i => range(matrix.columns).map(j => weightsOf(0, 3)(i, j)))"
    )
    torch.testing.assert_close(torch.tensor(shown), maps.weights["cross", 0][3], atol=1e-4, rtol=0)
    for key in "ArrowRight", "Tab", "Space":
        page.keyboard.press(key)
    deaf = attention_maps(translator, sentence, off=[("cross", 0, head) for head in range(4)])
    assert deaf.output != maps.output
    expect(page.locator(".output")).to_have_text([maps.output, deaf.output])
    page.click("text=Switch all back on")
    expect(page.locator(".output")).to_have_count(1)

    page.fill("#text", "q " * 400)
    page.keyboard.press("Enter")
    expect(page.locator("#error")).to_contain_text("Shorten it")
    page.fill("#text", HOSTILE)
    page.keyboard.press("Enter")
    expect(page.locator("#error")).to_be_empty()
    assert page.locator("img").count() == 0


def test_a_picture_is_lit_where_a_token_looks(served, page, tmp_path):
    shape = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    config = transformers.ViTConfig(image_size=12, patch_size=4, id2label={0: HOSTILE, 1: "cat"}, **shape)
    config.initializer_range = 0.3
    transformers.ViTForImageClassification(config).save_pretrained(tmp_path)
    transformers.ViTImageProcessorPil(size={"height": 12, "width": 12}).save_pretrained(tmp_path)
    model, file = headwise.load(tmp_path, precision="fp32"), io.BytesIO()
    Image.fromarray(np.random.default_rng(0).integers(256, size=(20, 30, 3), dtype=np.uint8)).save(
        file, "png"
    )
    weights = attention_maps(model, file).weights["encoder", 0].mean(0)

    def brightest_patch():
        shade = page.evaluate("[...byId('shade').getContext('2d').getImageData(0, 0, 3, 3).data]")
        return np.argmin(shade[3::4])

    with served(create_app(Inspector(model, "pictures"))) as address:
        page.set_viewport_size({"width": 340, "height": 700})
        page.goto(address)
        page.set_input_files("#file", {"name": "a.png", "mimeType": "image/png", "buffer": b"not a picture"})
        expect(page.locator("#error")).to_contain_text("The picture")
        page.set_input_files("#file", {"name": "b.png", "mimeType": "image/png", "buffer": file.getvalue()})
        expect(page.locator("#outputs")).to_contain_text(HOSTILE)
        assert brightest_patch() == weights[0, 1:].argmax()
        page.press("#view", "ArrowRight")  # from the middle
        expect(page.locator("#reading q").first).to_have_text("row 1, column 2")
        assert brightest_patch() == weights[6, 1:].argmax()
        assert page.evaluate("document.documentElement.scrollWidth") == 340


def test_every_page_fits_a_phone_and_follows_dark_mode(site, url, page):
    page.set_viewport_size({"width": 340, "height": 700})
    page.emulate_media(color_scheme="dark")
    for address, ready in [
        (f"{site.as_uri()}/index.html#mamba-3", "#detail canvas"),
        (f"{site.as_uri()}/demo.html", ".cells"),
        (f"{site.as_uri()}/costs.html", "#operations .b"),
        (f"{url}/model.html", ".cells"),
    ]:
        page.goto(address)
        page.wait_for_selector(ready)
        assert page.evaluate(
            "[...document.querySelectorAll('html, dialog')].map(e => e.scrollWidth - 340)"
        ) in (
            [0],
            [0, 0],
        ), address
        assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(19, 23, 29)"
