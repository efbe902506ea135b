"""Rankings of a corpus for some queries: how they are ordered and scored, and BM25's.

Order and score are trec_eval's, which BEIR's figures come from: a gain is the grade itself, and of two
documents with one score, the one with the later id comes first.
"""

import heapq
import math
import re
import tempfile
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from study.tasks.base import UNSPACED, Example
from study.tasks.beir import Collection, Passage

DEPTH = 10
_INDEXING_BYTES = 32_000_000
_UNSPACED = re.compile(f"[{UNSPACED}]")

Hit = tuple[float, str]  # a score and a document's id


@dataclass(frozen=True, slots=True, kw_only=True)
class Query(Example):
    collection: Collection
    grades: Mapping[str, float] = field(compare=False)  # of its relevant documents

    def is_itself(self, document: Passage) -> bool:
        """Whether a document is this very query, as in ArguAna. An equal id alone may be chance."""
        if document.id != self.id or document.id in self.grades:
            return False
        return " ".join(self.texts[0].split()) in " ".join(document.text.split())


def best(hits: Iterable[Hit]) -> list[Hit]:
    return heapq.nlargest(DEPTH, hits)


def discounted(gains: Iterable[float]) -> float:
    return sum(gain / math.log2(rank + 2) for rank, gain in zip(range(DEPTH), gains, strict=False))


def ideal(grades: Mapping[str, float]) -> float:
    return discounted(sorted(grades.values(), reverse=True))


def ndcg(ranking: Sequence[str], grades: Mapping[str, float]) -> float:
    """From 0 to 100. It is 0 for a query to which nothing is relevant."""
    return 100 * discounted(grades.get(each, 0.0) for each in ranking) / ideal(grades) if grades else 0.0


def bm25(queries: Sequence[Query]) -> Iterator[list[Hit]]:
    """Each query's best documents by Tantivy's BM25, whose index lies on disk and not in memory."""
    import tantivy

    words = tantivy.TextAnalyzerBuilder(tantivy.Tokenizer.simple()).filter(tantivy.Filter.lowercase())
    words = words.filter(tantivy.Filter.stopword("english")).filter(tantivy.Filter.stemmer("english"))
    analyzer, fields = words.build(), tantivy.SchemaBuilder()
    fields.add_text_field("text", tokenizer_name="words", index_option="freq")
    fields.add_bytes_field("id", stored=True)
    schema, by_id, themselves = fields.build(), {query.id: query for query in queries}, set()
    with tempfile.TemporaryDirectory() as folder:
        index = tantivy.Index(schema, folder)
        index.register_tokenizer("words", analyzer)
        writer = index.writer(_INDEXING_BYTES, num_threads=1)
        for document in queries[0].collection.documents():
            writer.add_document(tantivy.Document(text=_spaced(document.text), id=document.id.encode()))
            if document.id in by_id and by_id[document.id].is_itself(document):
                themselves.add(document.id)
        writer.commit()
        writer.wait_merging_threads()
        index.reload()
        searcher = index.searcher()
        for query in queries:
            terms = analyzer.analyze(_spaced(query.texts[0]))
            asked = tantivy.Query.boolean_query(
                [(tantivy.Occur.Should, tantivy.Query.term_query(schema, "text", each)) for each in terms]
            )
            # All that tie for the last place are fetched, since their ids decide it.
            limit = 2 * DEPTH
            while (
                len(found := searcher.search(asked, limit, count=False).hits) == limit
                and found[-1][0] == found[DEPTH][0]
            ):
                limit *= 4
            hits = ((score, searcher.doc(address)["id"][0].decode()) for score, address in found)
            yield best(hit for hit in hits if hit[1] != query.id or query.id not in themselves)


def _spaced(text: str) -> str:
    """In a script without spaces, each character is a word."""
    return _UNSPACED.sub(r" \g<0> ", unicodedata.normalize("NFKC", text))
