"""The translator page in a browser: first with a model that was trained, then with one that is scripted."""

import io
import plistlib

import docx
import polib
import pytest
from playwright.sync_api import expect

from headwise.engine.hardware import choose_runtime
from headwise.server.api import limits
from headwise.server.api.app import create_app
from headwise.server.api.service import Options, Service
from headwise.translating.backend import Candidate
from headwise.translating.backends.pseudo import Pseudo

CAR, GIRL = "The woman washes a red car.", "The tired girl finds four red jackets."
HOSTILE = "<img src=x onerror=alert(1)>"


def typed(page, server, text):
    page.goto(server.url)
    page.get_by_label("Text to translate").fill(text)
    page.locator("#output .sentence .word").first.wait_for()
    return page.get_by_role("group", name="Translation")


def test_a_word_under_the_pointer_shows_its_alignment(page, server, library):
    text = f"😀 {CAR}\n{GIRL}"
    output = typed(page, server, text)
    assert output.text_content() == library.translate(text).text
    found = server.call(
        "/page/align",
        json={"q": CAR, "translation": library.translate(CAR).text, "source": "en", "target": "de"},
    )
    target, source, _ = max(found.json()["links"], key=lambda link: link[2])
    ours, theirs = (
        page.locator(f"{side} .word").nth(index) for side, index in (("#output", target), ("#mirror", source))
    )
    ours.hover()
    assert theirs.get_attribute("style") and theirs.text_content() in page.locator("#link").text_content()
    theirs.hover(force=True)  # it lies behind the field
    assert "pointed" in theirs.get_attribute("class") and ours.get_attribute("style")


def test_the_keyboard_reaches_words_and_alternatives(page, server, library, monkeypatch):
    # A model that knows its corpus by heart may have only near misses to offer.
    monkeypatch.setattr("headwise.server.api.page._is_near_duplicate", str.__eq__)
    output = typed(page, server, f"{CAR} {GIRL}")
    page.locator("#output .sentence:last-child .word").first.wait_for()
    for key in ("Tab", "Tab", "Tab"):
        page.keyboard.press(key)
    expect(output).to_be_focused()
    page.keyboard.press("End")
    expect(page.locator("#sentence")).to_have_text(GIRL)
    second = page.locator("#options button").nth(1).evaluate("button => button.firstChild.data")
    for key in ("Tab", "Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(output).to_have_text(f"{library.translate(CAR).text} {second}")


def test_flags_are_listed_and_hostile_text_is_text(page, server):
    output = typed(page, server, f"The woman washes 1274 {HOSTILE} cars.")
    expect(page.locator("#flags")).to_contain_text("The model lost 1274")
    assert HOSTILE in output.text_content() and HOSTILE in page.locator("#flags").text_content()
    assert not page.locator("img").count()


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_it_fits_a_phone(page, server, scheme):
    page.set_viewport_size({"width": 340, "height": 640})
    page.emulate_media(color_scheme=scheme)
    typed(page, server, f"{CAR} {'x' * 45}")
    assert page.evaluate("document.documentElement.scrollWidth") <= 340
    red = page.evaluate("+getComputedStyle(document.body).backgroundColor.match(/\\d+/)")
    assert (red < 128) == page.evaluate("matchMedia('(prefers-color-scheme: dark)').matches")


WORDINGS = {  # as a beam has them: the nearest come first
    "The house is small.": [
        "Das Haus ist klein.",
        "Das Haus ist klein!",
        "das Haus ist  klein",
        "Das Haus ist kleine.",
        "Das Gebäude ist winzig.",
        "Das Gebäude ist winzig!",
        "Es ist ein kleines Haus.",
    ],
    "The car is red.": ["Das Auto ist rot."],
    "It is raining.": ["Es regnet gerade."],
    "We close the shop at 8 today.": ["Wir schließen den Laden heute um 9."],
}
HOUSE, RED, RAIN, SHOP = WORDINGS


@pytest.fixture(scope="module")
def scripted(served):
    """The address of a server that has English into German and French, and French into English."""

    def translate(_, texts, options):
        wordings = (WORDINGS.get(text, [text.upper()]) for text in texts)
        return [list(map(Candidate, each[: options.n_best])) for each in wordings]

    def with_terms(_, texts, terms, drafts, options):
        return [
            [Candidate(draft.replace("Auto", own[0].target))]
            for own, draft in zip(terms, drafts, strict=True)
        ]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Pseudo, "translate", translate)
        patch.setattr(Pseudo, "translate_with_terms", with_terms)
        patch.setattr(Pseudo, "routes", [(["en"], ["de", "fr"]), (["fr"], ["en"])])
        service = Service(
            ["pseudo"], choose_runtime("cpu", "fp32", None, training=False), Options(keys=["ours"])
        )
        with served(create_app(service)) as url:
            yield url


@pytest.fixture
def desk(page, scripted):
    page.goto(scripted)
    page.get_by_label("API key").fill("ours")
    return page


def drop(page, files):
    """Gives their cards, once each is finished."""
    contents = (each.encode() if isinstance(each, str) else each for each in files.values())
    listed = [[name, each.hex()] for name, each in zip(files, contents, strict=True)]
    page.evaluate(
        """files => {
            const value = new DataTransfer();
            for (const [name, hex] of files) value.items.add(new File([Uint8Array.fromHex(hex)], name));
            document.dispatchEvent(Object.defineProperty(new Event("drop"), "dataTransfer", { value }));
        }""",
        listed,
    )
    expect(page.locator("#documents [aria-busy=true]")).to_have_count(0)
    return [page.locator("#documents .card").nth(index) for index in range(len(files))]


@pytest.fixture
def downloaded(download):
    def save(card):
        name, content = download(card.get_by_role("link", name="Download").click)
        return name, content.decode()

    return save


def test_a_copy_is_plain_text(desk):
    desk.fill("#input", f"{HOUSE}\n\n{RED}")
    desk.click("#copy")
    desk.evaluate("""() => {
        const editor = Object.assign(document.createElement("div"), { contentEditable: true });
        editor.onpaste = ({ clipboardData: data }) => {
            window.pasted = [[...data.types], data.getData("text")];
        };
        document.body.appendChild(editor).focus();
    }""")
    desk.keyboard.press("Control+v")
    pasted = desk.wait_for_function("() => window.pasted").json_value()
    assert pasted == [["text/plain"], "Das Haus ist klein.\n\nDas Auto ist rot."]


def test_alternatives_really_differ_and_a_pick_stays_with_its_sentence(desk):
    desk.fill("#input", HOUSE)
    options, output = desk.locator("#options button"), desk.locator("#output")
    expect(options).to_have_text(
        ["Das Haus ist klein.", "Das Gebäude ist winzig.", "Es ist ein kleines Haus."]
    )
    options.nth(1).click()
    desk.fill("#input", f"{RED} {HOUSE} {HOUSE}")
    wanted = "Das Auto ist rot. Das Gebäude ist winzig. Das Haus ist klein."
    expect(output).to_have_text(wanted)
    expect(desk.locator("#no-others")).to_be_visible()
    desk.reload()
    expect(output).to_have_text(wanted)
    desk.select_option("#target", "fr")  # where nothing was picked
    expect(output).to_have_text("Das Auto ist rot. Das Haus ist klein. Das Haus ist klein.")


def test_each_of_many_files_has_its_result_or_its_error(desk, downloaded):
    good = {f"{number}.md": f"# {HOUSE}\n" for number in range(limits.UPLOADS_AT_ONCE + 1)}
    bad, first, *rest, broken = drop(desk, {f"{HOSTILE}.exe": "MZ", **good, "broken.json": "{"})
    expect(bad).to_contain_text(f"{HOSTILE}.exe is not supported")
    expect(broken.locator(".bad")).to_contain_text("broken.json, line 1")
    for card in rest:
        expect(card).to_contain_text("1 passage translated into German. Nothing was flagged.")
    assert downloaded(first) == ("0.de.md", "# Das Haus ist klein.\n")
    assert not desk.locator("img").count()


def test_answers_are_in_view_on_a_short_screen(desk):
    desk.set_viewport_size({"width": 400, "height": 320})
    (card,) = drop(desk, {"a.txt": SHOP})
    expect(card.get_by_role("link", name="Download")).to_be_in_viewport(ratio=0.99)
    (card,) = drop(desk, {"a.pdf": "%PDF"})
    expect(card.locator(".bad")).to_be_in_viewport(ratio=0.99)
    desk.evaluate("scrollTo(0, 10000); document.getElementById('swap').click()")
    expect(desk.get_by_role("alert")).to_be_in_viewport(ratio=0.99)


def test_a_file_that_cannot_be_translated_has_its_true_cause(desk, downloaded):
    finished = polib.POFile()
    finished.append(polib.POEntry(msgid=HOUSE, msgstr="Fertig"))
    docx.Document().save(blank := io.BytesIO())
    files = {
        "done.po": (
            str(finished),
            "There is nothing to translate in it. Left alone: translated already (1).",
        ),
        "new.docx": (b"", "new.docx is empty (0 bytes)"),
        "blank.docx": (blank.getvalue(), "No text to translate was found in blank.docx"),
        "old.txt": (
            "Café au lait".encode("cp1252"),
            "is not valid utf-8. Choose the encoding that it is in.",
        ),
    }
    cards = drop(desk, {name: content for name, (content, _) in files.items()})
    for card, (_, cause) in zip(cards, files.values(), strict=True):
        expect(card).to_contain_text(cause)
    expect(desk.get_by_role("link", name="Download")).to_have_count(0)
    cards[-1].get_by_label("Encoding").select_option("windows-1252")
    cards[-1].get_by_role("button", name="Try again").click()
    assert downloaded(cards[-1]) == ("old.de.txt", "CAFÉ AU LAIT")

    # A script cannot make a folder to drag, so this is what a browser says of one.
    desk.evaluate("() => { DataTransferItem.prototype.webkitGetAsEntry = () => ({ isDirectory: true }) }")
    expect(drop(desk, {"docs.md": ""})[0]).to_contain_text("docs.md is a folder")


def test_a_proxys_answer_is_explained_and_a_file_can_be_tried_again(desk):
    statuses = [502, 413, 429]

    def proxy(route):
        if statuses:
            route.fulfill(status=statuses.pop(0), content_type="text/html", body="<h1>nginx</h1>")
        else:
            route.continue_()

    desk.route("**/page/**/translate", proxy)
    desk.fill("#input", HOUSE)
    expect(desk.get_by_role("alert")).to_have_text(
        "The server does not answer its proxy (502). Is it still running?"
    )
    (card,) = drop(desk, {"a.txt": HOUSE})
    expect(card).to_contain_text("refuses a request this large (413)")
    card.get_by_role("button", name="Try again").click()
    expect(card).to_contain_text("1 passage translated")


def test_languages_are_swapped_or_the_page_says_why_not(desk):
    desk.fill("#input", RAIN)
    desk.click("#swap")
    expect(desk.get_by_role("alert")).to_contain_text(
        "No model on this server translates from German into English"
    )
    desk.select_option("#target", "fr")
    expect(desk.locator("#copy")).to_be_enabled()
    desk.click("#swap")
    assert [desk.input_value(f"#{each}") for each in ("source", "target", "input")] == [
        "fr",
        "en",
        *WORDINGS[RAIN],
    ]


def test_the_key_text_and_languages_outlast_a_reload_and_a_visit_elsewhere(page, scripted):
    page.goto(scripted)
    page.select_option("#source", "auto")
    page.select_option("#target", "fr")
    page.fill("#input", HOUSE)
    expect(page.get_by_role("alert")).to_contain_text("needs an API key")
    page.get_by_label("API key").fill("ours")
    for leave in page.reload, lambda: (page.goto(f"{scripted}/static/base.css"), page.go_back()):
        leave()
        expect(page.locator("#output")).to_have_text("Das Haus ist klein.")
        values = [page.input_value(f"#{each}") for each in ("key", "source", "target", "input")]
        assert values == ["ours", "auto", "fr", HOUSE]
    assert page.evaluate("localStorage.length") == 0  # which would outlast the tab


def test_a_glossary_is_typed_or_loaded_and_holds_for_text_and_files(desk, downloaded, tmp_path):
    desk.fill("#input", RED)
    desk.click("summary:has-text('Glossary')")
    desk.fill("#terms", "car = Fahrzeug\nhalf a line")
    expect(desk.locator("#output")).to_have_text("Das Fahrzeug ist rot.")
    expect(desk.locator("#term-fault")).to_contain_text("Line 2 is not used")
    desk.select_option("#target", "fr")
    expect(desk.locator("#terms")).to_have_value("")
    desk.select_option("#target", "de")
    desk.fill("#terms", "")
    (tmp_path / "bad.csv").write_bytes(b"en,de\nsize,Gr\xf6\xdfe\n")
    desk.set_input_files("#terms-file", tmp_path / "bad.csv")
    expect(desk.get_by_role("alert")).to_have_text("bad.csv, line 2, is not valid utf-8. Save it as UTF-8.")
    (tmp_path / "terms.csv").write_text("de,fr,en\nMobil,voiture,car\nA = B,x,a = b\n")
    desk.set_input_files("#terms-file", tmp_path / "terms.csv")
    expect(desk.locator("#terms")).to_have_value("car = Mobil\na = b\tA = B")
    assert downloaded(drop(desk, {"a.txt": RED})[0])[1] == "Das Mobil ist rot."


def test_a_files_flags_have_their_text_and_its_review_corrects_the_download(desk, downloaded):
    strings = '<resources><string name="house">{}</string><string name="shop">{}</string></resources>'
    (card,) = drop(desk, {"strings.xml": strings.format(HOUSE, SHOP)})
    expect(card.locator("li .quoted")).to_have_text([SHOP, *WORDINGS[SHOP]])
    review = desk.frame_locator("iframe")
    for hour in "acht", "8":  # a second visit goes on from the first
        card.get_by_role("button", name="Review").click()
        expect(review.locator("#start")).to_be_focused()
        review.get_by_text("Wir schließen").click()
        review.locator("#box").fill(corrected := f"Wir schließen heute um {hour}.")
        desk.get_by_role("button", name="Save and close").click()
        expect(desk.locator("iframe")).to_have_count(0)
        assert downloaded(card) == ("strings.de.xml", strings.format("Das Haus ist klein.", corrected))
    expect(card).to_contain_text("The download has 1 reviewed passage.")
    expect(card.get_by_role("link", name="XLIFF")).to_have_attribute("download", "strings.de.reviewed.xlf")


def correct_the_first(page, card, text):
    card.get_by_role("button", name="Review").click()
    review = page.frame_locator("iframe")
    expect(review.locator("#start")).to_be_focused()
    page.keyboard.press("Enter")
    review.locator("#box").fill(text)
    page.keyboard.press("Control+s")
    expect(page.locator("#review-news")).to_have_text("The download has 1 reviewed passage.")
    page.get_by_role("button", name="Save and close").click()
    expect(page.locator("iframe")).to_have_count(0)
    return card.get_by_role("link", name="Download").click


def test_a_correction_leaves_the_other_drafts_of_an_archive_or_a_plural(desk, download):
    document = docx.Document()
    for text in HOUSE, RED:
        document.add_paragraph(text)
    document.save(content := io.BytesIO())
    forms = {"NSStringFormatSpecTypeKey": "NSStringPluralRuleType", "one": HOUSE, "other": RED}
    plural = plistlib.dumps({"things": {"NSStringLocalizedFormatKey": "%#@n@", "n": forms}})
    cards = drop(desk, {"a.docx": content.getvalue(), "a.stringsdict": plural})
    word, apple = (download(correct_the_first(desk, card, "Es ist winzig."))[1] for card in cards)
    wanted = ["Es ist winzig.", "Das Auto ist rot."]
    assert [each.text for each in docx.Document(io.BytesIO(word)).paragraphs] == wanted
    assert [plistlib.loads(apple)["things"]["n"][form] for form in ("one", "other")] == wanted
