"""Settings that say which text is prepared, and how."""

from dataclasses import dataclass

from study.config.fields import setting


@dataclass(frozen=True)
class CorpusSettings:
    source: str = setting("movie-reviews", "A file, folder, glob or Hub data set.")
    tokenizer: str = setting("", "A transformers folder or Hub name. Empty trains WordPiece on the corpus.")
    vocab_size: int = setting(4096, "Size of a trained tokenizer.", minimum=64, maximum=1_000_000)
    max_documents: int = setting(0, "Keep this many documents, chosen by content. 0 keeps all.", minimum=0)
    held_out: float = setting(
        0.05, "Share of documents for validation, and again for test.", minimum=0.0001, maximum=0.4
    )
