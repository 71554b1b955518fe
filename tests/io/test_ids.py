import pytest

from sartorius_cassava_datasets.io.ids import IdMatcher, UnknownId, check_id, id_stem

KNOWN = ["123.jpg", "0030", "12e345678901", "120000345678", "0000012e0003", "cafe\u0301", "a.b.png"]


def test_only_image_extensions_are_removed():
    texts = ["1.JPG", "a.b.tiff", "a.b", "1.0", ".png"]
    assert list(map(id_stem, texts)) == ["1", "a.b", "a.b", "1.0", ".png"]


@pytest.mark.parametrize(
    "text", ["", " ", "..", ".", "../x", "/etc/x", "a\\b", "C:x", "a\0", "a\nb", "x" * 256]
)
def test_an_id_is_a_plain_file_name(text):
    with pytest.raises(ValueError, match="the id"):
        check_id(text)


@pytest.mark.parametrize(
    ("text", "known"),
    [
        ("123", "123.jpg"),
        ("123.JPEG", "123.jpg"),
        ("123.0", "123.jpg"),
        ("123,0", "123.jpg"),
        ("0030.png", "0030"),
        ("'0030", "0030"),
        ("12e345678901", "12e345678901"),
        ("12E345678901", "12e345678901"),
        ("caf\xe9.png", "cafe\u0301"),
        ("a.b", "a.b.png"),
    ],
)
def test_other_spellings_find_the_known_id(text, known):
    assert IdMatcher(KNOWN).match(text) == known


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1.2E+11", "scientific notation"),
        ("1,2E+11", "scientific notation"),
        ("30", "'0030' after a spreadsheet dropped its leading zeros"),
        ("30.0", "leading zeros"),
        ("12000", "'0000012e0003' after a spreadsheet read it as a number"),
        ("120,000,345,678", "thousands separators"),
        ("123.000", "thousands separators"),
        ("0123", "matches no image"),
        ("0", "matches no image"),
    ],
)
def test_damaged_ids_are_named_not_guessed(text, cause):
    with pytest.raises(ValueError, match=cause):
        IdMatcher(KNOWN).match(text)


@pytest.mark.parametrize(
    ("known", "text"), [(["1.jpg", "1.png"], "1"), (["Ab", "aB"], "ab"), (["30", "030"], "30.0")]
)
def test_an_id_that_fits_two_images_is_ambiguous(known, text):
    with pytest.raises(ValueError, match="ambiguous"):
        IdMatcher(known).match(text)


@pytest.mark.parametrize("text", ["007", "7", "1e5", "100000", "1.2.826.0.1", "1.2.826.0", "1.0"])
def test_ids_that_look_like_numbers_match_their_own_files(text):
    stems = ["007", "7", "1e5", "100000", "1.2.826.0.1", "1.2.826.0", "1.0", "1"]
    assert IdMatcher(f"{stem}.jfif" for stem in stems).match(text) == f"{text}.jfif"


@pytest.mark.parametrize(
    ("text", "known"),
    [
        ("cat/0.png", "cat/0"),
        ("../input/train/Cat/0.PNG", "cat/0"),
        (".\\dog\\0", "dog/0"),
        ("cat/im3.png", "im3"),
        ("abc", "train/abc.jpg"),
    ],
)
def test_an_id_may_come_with_more_or_fewer_folders(text, known):
    assert IdMatcher(["cat/0", "dog/0", "im3", "train/abc.jpg"]).match(text) == known


def test_folders_that_tell_ids_apart_are_needed():
    matcher = IdMatcher(["cat/0", "dog/0"])
    with pytest.raises(UnknownId):
        matcher.match("emu/0.png")
    with pytest.raises(ValueError, match="ambiguous"):
        matcher.match("0.png")
