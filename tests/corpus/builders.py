import json
import re
from pathlib import Path

from study.config.corpus import CorpusSettings
from study.corpus.prepare import prepare
from study.corpus.store import SPLITS


def prepared(source, **settings):
    return prepare(CorpusSettings(source=str(source), **{"vocab_size": 200, **settings}))


def write(name, text, encoding="utf-8"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(text.encode(encoding))
    return name


def json_lines(texts, name="corpus.jsonl", column="text"):
    return write(name, "".join(json.dumps({column: text}) + "\n" for text in texts))


def sentences_of(document):
    """Right for the synthetic documents, which have no abbreviations."""
    return re.split(r"(?<=[.!?])\s+", document)


def stored_documents(corpus, name):
    split = corpus.split(name)
    starts = split.document_starts
    return [split.texts[first:last] for first, last in zip(starts, starts[1:], strict=False)]


def token_store(corpus):
    arrays = [
        getattr(corpus.split(name), field)
        for name in SPLITS
        for field in ("tokens", "sentence_starts", "document_starts")
    ]
    return [corpus.digest, corpus.tokenizer_digest, *(array.tobytes() for array in arrays)]


def files_of(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def as_released(corpus, first=True):
    """Leave a store as 99777b0 did, with no checksums and no count of lost characters, or else as b2af3d4."""
    manifest = json.loads((corpus.folder / "corpus.json").read_bytes()) | {"reader_revision": 2}
    del manifest["confirmed"], manifest["marks_sought"], manifest["topic_strength"]
    if first:
        del manifest["reader_revision"], manifest["checksums"], manifest["cut_from_running_text"]
        del manifest["summary"]["lost"]
    (corpus.folder / "corpus.json").write_text(json.dumps(manifest))
    return corpus.folder
