"""RoBERTa's doc-sentences: packed like full-sentences, but a row stops at the end of its document.

A document's last row is short, so a step takes more rows to reach the same number of tokens.
"""

from study.formats.full_sentences import FullSentences


class DocSentences(FullSentences):
    title = "doc-sentences"
    crosses_documents = False
    place = 4


FORMAT = DocSentences
