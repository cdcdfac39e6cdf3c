import pytest

import tenalgos as ta


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


@pytest.fixture
def reloaded(path):
    def save_and_load(model, backend=None):
        ta.save(model, path)
        return ta.load(path, backend)

    return save_and_load
