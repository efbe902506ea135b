"""A model by the name that a user gives: one of our runs, a transformers folder, or a Hub name."""

from study.model.loading import LoadedModel, load_folder_or_hub, load_run
from study.tracking.store import find_run


def load_model(name: str, *, trust_remote_code: bool = False) -> LoadedModel:
    run = find_run(name)
    return load_run(run) if run else load_folder_or_hub(name, trust_remote_code)
