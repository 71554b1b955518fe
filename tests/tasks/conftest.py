import importlib.util
import sys
from pathlib import Path

import pytest
import tensorflow_datasets as tfds

EXAMPLE = Path(__file__).parents[2] / "examples" / "keypoints.py"


@pytest.fixture(scope="package")
def keypoints():
    """The example. Its builder is unregistered, or every later `scd list` would show it."""
    spec = importlib.util.spec_from_file_location("keypoints", EXAMPLE)
    module = sys.modules["keypoints"] = importlib.util.module_from_spec(spec)
    with tfds.core.registered.skip_registration():
        spec.loader.exec_module(module)
    return module
