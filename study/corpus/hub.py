"""Data sets on the Hub, and folders written by `save_to_disk`. Neither can run code of its own."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from study.config.corpus import CorpusSettings
from study.corpus.sources import Source
from study.errors import StudyError
from study.files.tables import Row


def open_data_set(source: Source, settings: CorpusSettings) -> tuple[Any, list[str]]:
    """The chosen split and its columns. A Hub data set is streamed, so no cache can serve older text."""
    import datasets
    import huggingface_hub

    with _explained(source):
        if source.kind == "saved":
            loaded = datasets.load_from_disk(source.given)
        else:
            # A mistyped path lands here too. Offline, this fails at once, while datasets retries.
            huggingface_hub.dataset_info(source.given, revision=settings.revision or None, timeout=10)
            loaded = datasets.load_dataset(
                source.given, settings.subset or None, revision=settings.revision or None, streaming=True
            )
        if isinstance(loaded, dict):
            if settings.split not in loaded:
                splits = ", ".join(map(str, loaded))
                raise StudyError(
                    f"{source.given} has no split '{settings.split}'. Set corpus.split to: {splits}."
                )
            loaded = loaded[settings.split]
        return loaded, list(loaded.column_names or next(iter(loaded), ()))


def stream_rows(data_set: Any, columns: Sequence[str], source: Source) -> Iterator[Row]:
    with _explained(source):
        for number, values in enumerate(data_set.select_columns(list(columns)), 1):
            yield Row(f"{source.given}, row {number}", values)


@contextmanager
def _explained(source: Source) -> Iterator[None]:
    try:
        yield
    except StudyError:
        raise
    except Exception as error:  # datasets, the Hub client and their HTTP libraries share no base class
        cause = " ".join(str(error).split())[:500].rstrip(".")
        if source.kind == "saved":
            raise StudyError(f"{source.given}: not a whole saved data set: {cause}.") from error
        raise StudyError(
            f"corpus.source: there is no file or folder {source.given}, and it cannot be read as a Hub data "
            f"set: {cause}. corpus.subset, corpus.split and corpus.revision choose within a data set."
        ) from error
