import pytest

from al_lightning.formats.conll import sentences

TAGS = {"O", "B-LOC", "VERB", "NOUN"}
U = "{}\t{}\t_\t{}\t_\t_\t0\troot\t_\t_"


@pytest.mark.parametrize(
    ("text", "words", "tags"),
    [
        ("to O\nEly B-LOC", "to Ely", "O B-LOC"),
        (
            "# A corpus of notes\n-DOCSTART- -X- -X- O\n\nto TO I-PP O\nEly NNP I-NP B-LOC",
            "to Ely",
            "O B-LOC",
        ),
        ("0\tto\tO\n1\tEly\tB-LOC", "to Ely", "O B-LOC"),
        ("1 to O\n2 Ely B-LOC", "to Ely", "O B-LOC"),
        ("1\tto\n2\tEly", "to Ely", ""),
        ("1 O\n2 O", "1 2", "O O"),
        ("# # I-NP O\nEly NNP I-NP B-LOC", "# Ely", "O B-LOC"),
        ("#go\tO\nEly\tB-LOC", "#go Ely", "O B-LOC"),
        ("to\tO\t0.9\nEly\tB-LOC\t0.8", "to Ely", "O B-LOC"),
        ("to\t_\nEly\t_", "to Ely", ""),
        (
            "\n".join(
                [
                    "# newdoc",
                    U.format("1-2", "gohome", "_"),
                    U.format(1, "go", "VERB"),
                    U.format(2, "home", "NOUN"),
                ]
            ),
            "go home",
            "VERB NOUN",
        ),
    ],
)
def test_dialects(text, words, tags):
    (sentence,) = sentences(text.splitlines(), TAGS.__contains__)
    assert (sentence.words, sentence.tags) == (words.split(), tags.split())


def test_label_studio_s_texts_without_a_span_may_be_untouched():
    text = "-DOCSTART- -X- O\nto -X- _ O\nEly -X- _ B-LOC\n\nhello -X- _ O\n"
    assert [s.may_be_untouched for s in sentences(text.splitlines(), TAGS.__contains__)] == [
        False,
        True,
    ]
