"""Random tables, written by the standard library's `csv` module."""

import csv
import io
import random

import pytest

from sartorius_cassava_datasets.errors import DataError
from sartorius_cassava_datasets.io.tables import Column, read_table, write_table

NAMES = ["image_id", "label", "note"]
COLUMNS = [Column(name) for name in NAMES]
SEEDS = range(4)


def random_text(rng, alphabet='ab é€,;|"\t\n'):
    return "".join(rng.choices(alphabet, k=rng.randrange(6))).strip()


def random_rows(rng):
    return [
        [f"{rng.randrange(10**6):07d}", str(rng.randrange(5)), random_text(rng)]
        for _ in range(rng.randrange(1, 8))
    ]


def read_back(data):
    table = read_table(data, "t.csv", COLUMNS)
    return [[row[name] for name in NAMES] for row in table.rows], table.faults


@pytest.mark.parametrize("seed", SEEDS)
def test_any_mix_of_ordinary_forms_gives_the_same_rows(seed):
    rng = random.Random(seed)
    for _ in range(150):
        rows, order, text = random_rows(rng), rng.sample(range(4), 4), io.StringIO()
        writer = csv.writer(
            text,
            delimiter=rng.choice(",;\t|"),
            quoting=rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
            lineterminator=rng.choice(["\n", "\r\n"]),
        )
        writer.writerows([["My labels"], []][: rng.randrange(3)])
        spell = rng.choice([str, str.upper, lambda name: f" {name.replace('_', ' ').title()} "])
        header = [*map(spell, NAMES), rng.choice(["", "Unnamed: 0", "extra"])]
        for row in [header, *([*row, str(number)] for number, row in enumerate(rows))]:
            writer.writerow([row[place] for place in order])
            writer.writerows([[""] * rng.randrange(5)] * (rng.random() < 0.2))
        encoding = rng.choice(["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
        assert read_back(text.getvalue().encode(encoding)) == (rows, []), text.getvalue()


@pytest.mark.parametrize("seed", SEEDS)
def test_what_is_written_reads_back(seed):
    rng = random.Random(seed)
    for _ in range(150):
        rows = [[*row[:2], random_text(rng, "a'=+-@\" ,;\n")] for row in random_rows(rng)]
        assert read_back(write_table(NAMES, rows)) == (rows, [])


@pytest.mark.parametrize("seed", SEEDS)
def test_stray_and_lost_punctuation_never_loses_a_row_in_silence(seed):
    rng = random.Random(seed)
    for _ in range(300):
        rows = [[*row[:2], "note"] for row in random_rows(rng)]
        body = list("".join(",".join(row) + "\n" for row in rows))
        for _ in range(rng.randrange(1, 3)):
            place = rng.randrange(len(body))
            body[place : place + rng.randrange(2)] = rng.choice(['"', '"', ",", "\n", ""])
        try:
            found, faults = read_back((",".join(NAMES) + "\n" + "".join(body)).encode())
        except DataError:
            continue
        assert faults or len(found) == len(rows), "".join(body)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_bytes_give_a_table_or_a_message(seed):
    rng = random.Random(seed)
    pieces = [
        b"image_id",
        b"label",
        b"note",
        b"sep=",
        b"\xff\xfe",
        *(bytes([b]) for b in b',,;""\n\n\r\0\x81 1#'),
    ]
    outcomes = set()
    for _ in range(400):
        data = b"image_id,label,note\n" * rng.randrange(2)
        data += b"".join(rng.choices(pieces, k=rng.randrange(14)))
        try:
            table = read_table(data, "t.csv", COLUMNS[: rng.choice([1, 3])], header_optional=True)
            outcomes.add(all(isinstance(row["image_id"], str) for row in table.rows))
        except DataError as error:
            assert "t.csv" in str(error)
            outcomes.add("refused")
    assert outcomes == {True, "refused"}
