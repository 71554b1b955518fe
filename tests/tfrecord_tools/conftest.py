import functools

import pytest


@pytest.fixture(scope="session")
def layout(tmp_path_factory):
    """Writes a layout with plain TensorFlow, once, and gives its folder and decoded records."""
    from tests.tfrecord_tools import plain

    @functools.cache
    def write(name):
        folder = tmp_path_factory.mktemp("layouts") / f"{name} [v2]"
        return folder, plain.WRITERS[name](folder)

    return write
