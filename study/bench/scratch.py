"""A workspace for a benchmark's runs, which keeps them out of the user's own."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from study.config.resolve import resolve
from study.corpus.prepare import prepare
from study.files.atomic import write_json

Given = dict[str, Any]


@contextmanager
def scratch_workspace(given: Given) -> Iterator[Path]:
    """An empty folder that shares the prepared corpus."""
    corpus, source = prepare(resolve(given).corpus), Path(given.get("corpus.source", "movie-reviews"))
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, corpus.folder.parent.name).symlink_to(corpus.folder.parent)
        moved = {"corpus.source": str(source.absolute())} if source.exists() else {}
        write_json(Path(scratch, "params.yaml"), given | moved)
        yield Path(scratch)
