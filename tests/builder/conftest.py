import pytest
from tensorflow_datasets.core import registered


@pytest.fixture(autouse=True)
def forget():
    """Unregisters the classes that a test defines: afterwards, or when called, as a new process."""
    before = set(registered._DATASET_REGISTRY)

    def unregister():
        for name, builder in list(registered._DATASET_REGISTRY.items()):
            if name not in before and not builder.__module__.startswith("tensorflow_datasets"):
                del registered._DATASET_REGISTRY[name]

    yield unregister
    unregister()
