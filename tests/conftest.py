import os
from pathlib import Path

import pytest

os.environ.update(
    WANDB_ERROR_REPORTING="false",
    WANDB_MODE="offline",
    DVC_NO_ANALYTICS="1",
    HF_UPDATE_DOWNLOAD_COUNTS="0",
    OMP_NUM_THREADS="1",
)


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    """Commands read and write under the current folder, so every test gets an empty one."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("needs the real data sets in ../shared/data")
    return folder
