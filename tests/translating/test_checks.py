"""Missing letters, the wrong language, copies and glossary terms, as a user of the translator meets them."""

import pytest

import headwise
from headwise.translating.backend import Backend, Candidate
from headwise.translating.translator import Translator


class Fixed(Backend):
    """It gives one answer, and another when terms are forced."""

    def __init__(self, answer, forced=None, lacks=""):
        self.answer, self.forced, self.lacking, self.asked = answer, forced, lacks, []

    def translate(self, texts, options):
        self.asked += texts
        return [[Candidate(self.answer)] for _ in texts]

    def translate_with_terms(self, texts, terms, drafts, options):
        return [[Candidate(self.forced or self.answer)] for _ in texts]

    def lacks(self, character):
        return character in self.lacking


def translate(source, backend, target_lang="de", source_lang="en", **options):
    return Translator(backend).translate(source, source_lang=source_lang, target_lang=target_lang, **options)


@pytest.mark.parametrize(
    ("language", "source", "right"),
    [
        ("de", "Egypt", "Ägypten"),
        ("de", "I live in Austria.", "Ich lebe in Österreich."),
        ("de", "Save changes", "Änderungen speichern"),
        ("de", "The doctors open it.", "Öffnen es die Ärzte."),
        ("de", "A Brazilian oil company", "Ein brasilianisches Ölunternehmen"),
        ("de", "The opening clause", "Die Öffnungsklausel"),
        ("fr", "In my view it is naive.", "À mon avis il est naïf."),
        ("fr", "It is a work of the heart.", "Une œuvre du cœur."),
        ("ro", "The country is big.", "Țara este mare."),
        ("de", "You paid ¥300.", "Sie zahlten ¥300."),
        ("de", "It is ±0.5 mm.", "Es sind ±0,5 mm."),
    ],
)
def test_a_letter_that_the_vocabulary_lacks_is_filled_in(language, source, right):
    lacks = "ÄÖÀÈÇŒœïëȘȚĂ¥±"
    answer = "".join("\ufffd" if letter in lacks else letter for letter in right)
    result = translate(source, Fixed(answer, lacks=lacks), language)
    assert (result.text, result.flags) == (right, ())


@pytest.mark.parametrize(
    ("answer", "seen"), [("Herr \ufffdzil", "“_zil”"), ("Herr \ufffd Ozil", "Herr _ Ozil")]
)
def test_a_letter_that_is_in_doubt_is_flagged(answer, seen):
    result = translate("Mister Ozil", Fixed(answer, lacks="ÄÖ"))
    assert result.flags == ("spelling",) and seen in result.notes[0] and "\ufffd" not in result.text


def test_a_variable_keeps_its_unit():
    changed = translate("Climb %d feet", Fixed("Steige 17 Meter"))
    assert (changed.flags, changed.notes) == (("numbers",), ("“%d feet” became “%d Meter”.",))
    assert translate("Climb %d feet", Fixed("Steige 17 Fuß")).flags == ()


@pytest.mark.parametrize(
    ("text", "language"),
    [
        ("Das Wetter ist heute schön. Wir gehen mit unseren Kindern in den Park.", "German"),
        ("Je ne sais pas pourquoi il est parti.", "French"),
        ("¿Dónde está la estación de tren?", "Spanish"),
    ],
)
def test_text_in_another_language_is_left_as_it_is(text, language):
    backend = Fixed("Etwas anderes")
    result = translate(text, backend)
    assert (result.text, result.flags, backend.asked) == (text, ("language",), [])
    assert language in result.notes[0]


@pytest.mark.parametrize(
    "text", ["Menu", "Liechtenstein", "Ludwig van Beethoven", "Angela Merkel visited Nordrhein-Westfalen."]
)
def test_names_and_short_strings_are_not_taken_for_another_language(text):
    assert "language" not in translate(text, Fixed("Etwas anderes")).flags


@pytest.mark.parametrize("text", ["Berlin", "Firefox", "GitHub", "PDF", "HTML", "Status", "Isle of Man"])
def test_a_name_or_a_shared_word_may_be_copied(text):
    assert translate(text, Fixed(text)).flags == ()


@pytest.mark.parametrize(
    "text", ["Swipe", "Delete", "Egypt", "Open Firefox", "Save", "Read later", "unfollow"]
)
def test_a_copy_of_words_that_have_a_translation_is_flagged(text):
    result = translate(text, Fixed(text))
    assert result.flags == ("untranslated",) and f"“{text.split()[0]}”" in result.notes[0]


@pytest.mark.parametrize(
    ("source", "entry", "free"),
    [
        ("You can open the file.", {"can": "Dose"}, "Sie können die Datei öffnen."),
        ("Book a room.", {"book": "Band"}, "Buchen Sie ein Zimmer."),
        ("That is a fine idea.", {"fine": "Geldstrafe"}, "Das ist eine gute Idee."),
        ("She saves the file.", {"save": "sichern"}, "Sie speichert die Datei."),
    ],
)
def test_a_term_is_not_forced_where_it_would_break_the_grammar(source, entry, free):
    result = translate(source, Fixed(free, f"{next(iter(entry.values()))} {free}"), glossary=entry)
    assert (result.text, result.flags) == (free, ("term",)) and "not forced" in result.notes[0]


@pytest.mark.parametrize(
    ("source", "entry", "free", "forced", "seen"),
    [
        ("All works well.", {"well": "Brunnen"}, "Alles geht gut.", "Alles geht Brunnen.", "replaced “gut”"),
        (
            "The driver left.",
            {"driver": "Treiber"},
            "Der Fahrer ging.",
            "Der Fahrer ging Treiber.",
            "no word",
        ),
        ("Your accounts", {"account": "Profil"}, "Ihre Konten", "Ihr Profil", "is plural"),
        ("Your profiles", {"profile": "Konto"}, "Ihre Profile", "Ihre Kontoen", "no form of"),
        ("The driver left.", {"driver": "Treiber"}, "Der Fahrer ging.", "Der Treiber ging.", None),
        ("Open the can.", {"can": "Dose"}, "Öffne die Büchse.", "Öffne die Dose.", None),
        ("Save the file.", {"save": "sichern"}, "Die Datei speichern.", "Die Datei sichern.", None),
        ("The children", {"child": "Sprössling"}, "Die Kinder", "Die Sprösslinge", None),
    ],
)
def test_a_forced_term_is_flagged_if_it_does_not_fit(source, entry, free, forced, seen):
    result = translate(source, Fixed(free, forced), glossary=entry)
    assert (result.text, result.flags) == (forced, ("term",) if seen else ())
    assert not seen or seen in result.notes[0]


@pytest.mark.hub
def test_a_published_model_gets_each_fact_right_or_flags_it():
    translator = headwise.load("google-t5/t5-small", precision="fp32", threads=1)
    right = {
        "The fee is £25.": "25 £",
        "The price is $1,250.50.": "1.250,50",
        "Transfer $10,000 now.": "10.000",
        "You paid ¥300.": "¥",
        "The backup starts at 12:15 AM.": " 0:15",
        "Egypt": "Ägypten",
        "I live in Austria.": "Österreich",
        "Save changes": "Änderungen",
    }
    for wanted, result in zip(
        right.values(), translator.translate(list(right), target_lang="de"), strict=True
    ):
        assert wanted in result.text and not result.flags, result
    units = {
        "The trail climbs 900 feet.": "Fuß",
        "The farm covers 40 acres.": "acre",
        "He ran 100 yards.": "yard",
    }
    for unit, result in zip(units.values(), translator.translate(list(units), target_lang="de"), strict=True):
        assert unit.lower() in result.text.lower() or "numbers" in result.flags, result
    result = translator.translate("You can open the file.", target_lang="de", glossary={"can": "Dose"})
    assert "Dose" not in result.text


def test_a_clause_that_is_copied_among_translated_ones_is_flagged():
    source = "Get the key for the service, which is usually the last part of the copied address."
    half = "Get the key for the service, was meist der letzte Teil der kopierten Adresse ist."
    (note,) = translate(source, Fixed(half)).notes
    assert "“Get the key for the service” is copied" in note
    quoted = 'Klicken Sie auf "send to all users", um die Nachricht jetzt zu verschicken.'
    assert translate('Click "send to all users" to send the message now.', Fixed(quoted)).flags == ()


@pytest.mark.parametrize(
    ("offered", "source", "wrong", "right"),
    [
        ("de fr", "(optional)", "(Facultatif)", "(Wahlfeldinhalt)"),
        ("de fr", "The house is very small.", "La maison est très petite.", "Das Haus ist sehr klein."),
        ("de fr es it", "The house is very small.", "La maison est très petite.", "Das Haus ist sehr klein."),
    ],
)
def test_a_model_of_several_languages_is_flagged_when_it_writes_another(offered, source, wrong, right):
    for answer, notes in ((wrong, ("It seems to be in French, not German.",)), (right, ())):
        backend = Fixed(answer)
        backend.routes = [(["en"], offered.split())]
        assert translate(source, backend).notes == notes


def test_a_noun_before_its_verb_is_not_taken_for_an_adjective():
    result = translate("A dog runs.", Fixed("Ein Hund läuft.", "Ein Köter läuft."), glossary={"dog": "Köter"})
    assert (result.text, result.flags) == ("Ein Köter läuft.", ())
