"""A Croissant record has what the format requires, and states nothing that is not known."""

import datetime
import json
import os
import re

import pytest
import tensorflow_datasets as tfds

import sartorius_cassava_datasets as scd
from sartorius_cassava_datasets.exports.croissant import _creators
from tests.helpers import CASSAVA
from tests.toys import build_toy

REQUIRED = {"conformsTo", "name", "description", "license", "url", "creator", "datePublished"}


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    data_dir = tmp_path_factory.mktemp("plain")
    features = {"leaf disease #1": tfds.features.ClassLabel(names=["a", "b"])}
    return build_toy(data_dir, features, [{"leaf disease #1": n % 2} for n in range(10)]), data_dir


def test_a_competition_names_its_organiser_and_its_rules(prepare):
    record = scd.croissant(f"{CASSAVA}/32px", prepare(f"{CASSAVA}/32px"))
    assert record.keys() >= REQUIRED and "/rules" in record["license"]
    assert record["creator"] == [{"@type": "sc:Organization", "name": "Makerere University AI Lab"}]


def test_what_is_not_known_is_said_to_be_and_can_be_given(plain, run_scd, tmp_path):
    name, data_dir = plain
    folder = data_dir / name / "1.0.0"
    noon = datetime.datetime(2021, 3, 4, 12, tzinfo=datetime.UTC).timestamp()
    os.utime(folder / "manifest.json", (noon, noon))
    record = scd.croissant(name, data_dir)
    assert record.keys() >= REQUIRED and record["url"] == folder.as_uri()
    stated = record["creator"][0]["name"], record["license"], record["datePublished"]
    assert stated == ("Unknown", "Unknown", "2021-03-04")

    flags = ["--creator", "Our lab", "--license", "CC0-1.0", "--date-published", "2024-05-31"]
    run_scd("croissant", name, "--out", tmp_path / "c.json", "--data-dir", data_dir, *flags)
    record = json.loads((tmp_path / "c.json").read_text())
    assert [record["creator"][0]["name"], record["license"], record["datePublished"]] == flags[1::2]
    with pytest.raises(scd.UsageError, match="like 2024-05-31"):
        scd.croissant(name, data_dir, date_published="last May")


def test_ids_and_addresses_are_urls(plain):
    record = scd.croissant(*plain, url="https://example.org/leaves")
    texts = re.findall(r'"(?:@id|contentUrl)": "([^"]*)"', json.dumps(record))
    assert "images/leaf%20disease%20%231" in texts
    assert all(re.fullmatch(r"[\w.:/%-]+", text) for text in texts)
    assert record["recordSet"][0]["field"][-1]["source"]["extract"] == {"column": "leaf disease #1"}


def test_a_citations_people_and_organisations_are_told_apart():
    citation = "@misc{x, Author = {Doe, Jane and\n {Food and Farming} and others}, title = {T}}"
    assert _creators(citation, "") == [
        {"@type": "sc:Person", "name": "Doe, Jane"},
        {"@type": "sc:Organization", "name": "Food and Farming"},
    ]
