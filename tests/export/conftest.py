import pytest

import bosal
from tests.support.exported import Library
from tests.support.models import write_model


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """Its cache has both pages and a slot."""
    return write_model(tmp_path_factory.mktemp("models") / "tiny.gguf", "gemma2", "Q8_0", context=1024)


@pytest.fixture(scope="session")
def library(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    bosal.export_model(tiny, folder)
    return Library(folder)


@pytest.fixture
def loaded(library):
    model = library.load(bytes(library.weights))
    yield model
    library.free(model)
