"""A quick, seeded run of each fuzzer."""

from tests.tfrecord_tools import fuzzing


def test_damaged_files_yield_exactly_their_untouched_records(tmp_path):
    assert fuzzing.run(fuzzing.fuzz_framing, range(400), tmp_path) == 400


def test_any_content_gets_a_report(tmp_path):
    assert fuzzing.run(fuzzing.fuzz_content, range(400), tmp_path) > 250


def test_parser_reader_and_import_agree_on_any_schema(tmp_path):
    assert fuzzing.run(fuzzing.fuzz_readers, range(10), tmp_path) >= 4
