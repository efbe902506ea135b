"""Trains a WordPiece tokenizer or adopts a given one, and turns sentences into its ids.

Whatever a sentence says, it never yields a separator, mask or padding.
"""

import dataclasses
import functools
import itertools
import json
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

from study.corpus.given_tokenizers import load_tokenizer
from study.corpus.store import SpecialTokens, token_type
from study.errors import StudyError
from study.files.atomic import write_bytes, write_json

SPECIAL_PIECES = {"pad": "[PAD]", "unk": "[UNK]", "cls": "[CLS]", "sep": "[SEP]", "mask": "[MASK]"}
OTHER_SPELLINGS = {"cls": ["<s>", "<bos>", "[BOS]"], "sep": ["</s>", "<eos>", "[EOS]"]}
SAMPLE_CHARACTERS_PER_PIECE = 2000
SAMPLE_CHARACTERS = (4_000_000, 100_000_000)  # least and most
ALPHABET_SHARE = 0.8  # of the vocabulary, at most
RAREST_CHARACTER = 2e-6  # of the sample
CACHED_CHARACTERS = 8_000_000
LONGEST_WORD = 100  # characters; WordPiece makes a longer one unknown, and raising that costs cubic time
LONG_RUN_SHARES = (0.001, 0.01)  # of the text, from which runs are cut: those beyond ASCII, and any
Encoded = tuple[np.ndarray, np.ndarray]  # all the ids, and how many belong to each text
NAMED_CODE_POINTS = 20


@dataclass(frozen=True)
class Vocabulary:
    tokenizer: Tokenizer
    special: SpecialTokens
    assumed: tuple[str, ...] = ()

    @property
    def size(self) -> int:
        return int(max(self.tokenizer.get_vocab().values())) + 1

    def for_plain_text(self) -> Tokenizer:
        """A copy of the tokenizer that reads `[MASK]` and its like as the text that they are."""
        tokenizer = Tokenizer.from_str(self.tokenizer.to_str())
        tokenizer.encode_special_tokens = True
        return tokenizer

    def word_start(self) -> np.ndarray:
        """For each piece, whether it begins a word."""
        description = json.loads(self.tokenizer.to_str())
        pieces = [self.tokenizer.id_to_token(index) or "" for index in range(self.size)]
        if prefix := description["model"].get("continuing_subword_prefix"):
            starts = np.array([not piece.startswith(prefix) for piece in pieces])
        else:
            marker = "Ġ" if _is_byte_level(description) else "▁"
            marked = any(piece.startswith(marker) for piece in pieces)
            starts = np.array([piece.startswith(marker) or not marked for piece in pieces])
        starts[list(dataclasses.astuple(self.special))] = True
        return starts

    def save(self, folder: Path) -> None:
        names = {
            f"{role}_token": self.tokenizer.id_to_token(index)
            for role, index in dataclasses.asdict(self.special).items()
        }
        inputs = ["input_ids", "token_type_ids", "attention_mask"]
        config = {"tokenizer_class": "PreTrainedTokenizerFast", "model_input_names": inputs, **names}
        write_bytes(folder / "tokenizer.json", self.tokenizer.to_str().encode())
        write_json(folder / "tokenizer_config.json", config, indent=2)


def train_wordpiece(batches: Iterable[list[str]], size: int, cased: bool) -> Vocabulary:
    """Train on the first documents. Every run gives the same pieces with the same ids."""
    sample = _sample(batches, int(np.clip(size * SAMPLE_CHARACTERS_PER_PIECE, *SAMPLE_CHARACTERS)))
    cut_runs = _has_long_runs(sample)
    learner = _wordpiece({}, cased, cut_runs)
    letters, continuations = _alphabet(learner, sample, int(size * ALPHABET_SHARE))
    # The trainer numbers continuations and drops rare letters in hash-map order, and breaks ties between
    # merges by those numbers. Giving it both lists beforehand leaves nothing to chance.
    trainer = trainers.WordPieceTrainer(
        vocab_size=size,
        special_tokens=[*SPECIAL_PIECES.values(), *continuations],
        initial_alphabet=letters,
        limit_alphabet=len(letters),
        show_progress=False,
    )
    learner.train_from_iterator(sample, trainer)
    return _own_vocabulary(learner.get_vocab(), cased, cut_runs)


def whole_words(words: Iterable[str], cased: bool) -> Vocabulary:
    """A piece for each of these words, and no others."""
    pieces = [*SPECIAL_PIECES.values(), *(word if cased else word.lower() for word in words)]
    return _own_vocabulary({piece: index for index, piece in enumerate(pieces)}, cased, cut_runs=False)


def _own_vocabulary(pieces: dict[str, int], cased: bool, cut_runs: bool) -> Vocabulary:
    tokenizer = _wordpiece(pieces, cased, cut_runs)
    tokenizer.add_special_tokens(list(SPECIAL_PIECES.values()))
    return _finish(tokenizer, SPECIAL_PIECES)


def _has_long_runs(documents: Iterable[str]) -> bool:
    """Whether the script leaves out spaces, as Thai does. Other corpora keep exactly BERT's tokenizer."""
    sample = _sample([documents], SAMPLE_CHARACTERS[0])
    bert = _wordpiece({}, cased=True, cut_runs=False)
    runs = [
        word
        for document in sample
        for run in re.findall(rf"(?<!\S)\S{{{LONGEST_WORD + 1},}}", document)
        for word in _words(bert, run)
        if len(word) > LONGEST_WORD
    ]
    sizes = sum(len(run) for run in runs if not run.isascii()), sum(map(len, runs))
    return any(
        size > share * sum(map(len, sample)) for size, share in zip(sizes, LONG_RUN_SHARES, strict=True)
    )


def _words(tokenizer: Any, text: str) -> list[str]:
    return [
        word for word, _ in tokenizer.pre_tokenizer.pre_tokenize_str(tokenizer.normalizer.normalize_str(text))
    ]


def lower_cases(tokenizer: Tokenizer) -> bool:
    return tokenizer.normalizer is not None and "A" not in tokenizer.normalizer.normalize_str("A")


def refuse_lower_casing(tokenizer: Tokenizer, name: str) -> None:
    if lower_cases(tokenizer):
        raise StudyError(
            f"corpus.cased=true clashes with corpus.tokenizer={name}, which lower-cases its text. If its "
            'vocabulary is cased, put {"do_lower_case": false} in tokenizer_config.json in its folder. '
            "Otherwise choose a cased tokenizer, or set corpus.cased=false."
        )


def adopt(name: str) -> Vocabulary:
    """A given tokenizer with its own pieces and ids, and the study's way of joining a pair."""
    loaded = load_tokenizer(name)
    if not hasattr(loaded, "backend_tokenizer") or len(loaded) <= len(loaded.all_special_ids) + 1:
        files = " or ".join(loaded.vocab_files_names.values())
        raise StudyError(
            f"corpus.tokenizer: {name} holds no vocabulary that the tokenizers library can use, in {files}."
        )
    tokenizer = Tokenizer.from_str(loaded.backend_tokenizer.to_str())
    named = {role: piece for role in SPECIAL_PIECES if (piece := getattr(loaded, f"{role}_token"))}
    pieces, assumed = _special_pieces(tokenizer, named)
    tokenizer.no_padding()
    tokenizer.no_truncation()
    if isinstance(tokenizer.pre_tokenizer, pre_tokenizers.ByteLevel):
        tokenizer.pre_tokenizer.add_prefix_space = True  # a sentence is encoded alone, but follows another
    elif _is_byte_level(json.loads(tokenizer.to_str())) and "a" in tokenizer.encode("a").tokens:
        # After a split, that option would put a space before every part.
        steps = [each for each in (tokenizer.normalizer, normalizers.Prepend(" ")) if each is not None]
        tokenizer.normalizer = normalizers.Sequence(steps)
    return dataclasses.replace(_finish(tokenizer, pieces), assumed=assumed)


def _special_pieces(tokenizer: Tokenizer, named: dict[str, str]) -> tuple[dict[str, str], tuple[str, ...]]:
    """A piece for each role, and what was assumed. One that the vocabulary lacks is added at its end."""
    known, pieces = tokenizer.get_vocab(), dict(named)
    if unknown := getattr(tokenizer.model, "unk_token", None):
        pieces.setdefault("unk", unknown)
    for role, usual in SPECIAL_PIECES.items():
        spellings = [usual, usual.lower(), f"<{role}>", f"<{role.upper()}>", f"<|{role}|>"]
        found = (each for each in spellings + OTHER_SPELLINGS.get(role, []) if each in known)
        otherwise = pieces["pad"] if role == "unk" else usual  # a byte-level tokenizer needs no unknown token
        pieces.setdefault(role, next(found, otherwise))
    unnamed = [role for role in SPECIAL_PIECES if role not in named and pieces[role] not in named.values()]
    tokenizer.add_special_tokens([pieces[role] for role in unnamed])
    taken = ", ".join(
        f"{pieces[role]}{' (added)' * (pieces[role] not in known)} is {role}" for role in unnamed
    )
    return pieces, (f"The tokenizer does not name these special tokens, so {taken}.",) if taken else ()


def _finish(tokenizer: Tokenizer, pieces: dict[str, str]) -> Vocabulary:
    """Make a tokenizer join a pair as `[CLS] A [SEP] B [SEP]`, and find its special ids."""
    ids = tokenizer.get_vocab()
    special = SpecialTokens(**{role: ids[piece] for role, piece in pieces.items()})
    cls, sep = pieces["cls"], pieces["sep"]
    joiner: Any = processors.TemplateProcessing(
        single=[cls, "$A", sep],
        pair=[cls, "$A", sep, "$B:1", f"{sep}:1"],
        special_tokens=[(cls, special.cls), (sep, special.sep)],
    )
    if _is_byte_level(json.loads(tokenizer.to_str())):
        joiner = processors.Sequence([processors.ByteLevel(trim_offsets=True), joiner])
    tokenizer.post_processor = joiner
    return Vocabulary(tokenizer, special)


def _is_byte_level(description: dict[str, Any]) -> bool:
    return '"ByteLevel"' in json.dumps(description["pre_tokenizer"])


def _wordpiece(pieces: dict[str, int], cased: bool, cut_runs: bool) -> Tokenizer:
    tokenizer = Tokenizer(models.WordPiece(pieces, unk_token=SPECIAL_PIECES["unk"]))
    # BERT strips accents, which would also strip the vowels of Hindi and Thai and take Hangul apart.
    tokenizer.normalizer = normalizers.BertNormalizer(lowercase=not cased, strip_accents=False)
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    if cut_runs:  # not before a vowel sign or tone mark, where that can be helped
        word = Regex(rf".{{1,{LONGEST_WORD}}}(?!\p{{M}})|.{{1,{LONGEST_WORD}}}")
        steps = [pre_tokenizers.BertPreTokenizer(), pre_tokenizers.Split(word, "isolated")]
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence(steps)
    tokenizer.decoder = decoders.WordPiece()
    return tokenizer


def _sample(batches: Iterable[Iterable[str]], room: int) -> list[str]:
    sample = []
    for document in (document for batch in batches for document in batch):
        sample.append(document[:room])
        if (room := room - len(document)) <= 0:
            break
    return sample


def _alphabet(tokenizer: Any, sample: list[str], room: int) -> tuple[list[str], list[str]]:
    """The commonest characters that fit, and the `##` pieces of those that can stand inside a word."""
    counts: Counter[str] = Counter()
    for character, count in _character_counts(sample).items():
        for normal in tokenizer.normalizer.normalize_str(character).strip():
            counts[normal] += count
    letters: list[str] = []
    continuations: list[str] = []
    rarest = RAREST_CHARACTER * counts.total()
    for letter, count in sorted(counts.items(), key=lambda item: (-item[1], item[0])):
        if count < rarest or len(letters) + len(continuations) + 2 > room:
            break
        letters.append(letter)
        if len(_words(tokenizer, f"a{letter}")) == 1:
            continuations.append(f"##{letter}")
    return sorted(letters), sorted(continuations)


def _character_counts(sample: list[str]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for start in range(0, len(sample), 200):
        found = np.bincount(np.frombuffer("".join(sample[start : start + 200]).encode("utf-32-le"), "<u4"))
        counts.update({chr(code): int(found[code]) for code in np.flatnonzero(found)})
    return counts


class SentenceEncoder:
    """Turns sentences into all their ids, and how many belong to each."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._tokenizer = vocabulary.for_plain_text()
        self._type = token_type(vocabulary.size)
        self._unknown = vocabulary.special.unk
        self._reserved = set(dataclasses.astuple(vocabulary.special)) - {self._unknown}
        self._by_word = _words_are_independent(self._tokenizer)
        self._forget_words()

    def __call__(self, sentences: list[str]) -> Encoded:
        ids, lengths = self._encode_by_word(sentences) if self._by_word else self._encode(sentences)
        # A sentence that the tokenizer erases stays as one unknown token, so that numbering is the same
        # under every tokenizer.
        return np.insert(ids, _starts(lengths)[lengths == 0], self._unknown), np.maximum(lengths, 1)

    def _forget_words(self) -> None:
        self._word_numbers: dict[str, int] = defaultdict(itertools.count().__next__)
        self._word_ids, self._word_lengths = self._encode([])
        self._cached_characters = 0

    def _encode_by_word(self, sentences: list[str]) -> Encoded:
        """Encode through a cache of words, which is several times quicker since most recur."""
        if self._cached_characters > CACHED_CHARACTERS:
            self._forget_words()
        words = itertools.chain.from_iterable(sentence.split(" ") for sentence in sentences)
        numbers = np.fromiter(map(self._word_numbers.__getitem__, words), np.int64)
        self._learn(list(itertools.islice(self._word_numbers, len(self._word_lengths), None)))
        lengths = self._word_lengths[numbers]
        shifts = np.repeat(_starts(self._word_lengths)[numbers] - _starts(lengths), lengths)
        first_words = _starts(np.array([sentence.count(" ") + 1 for sentence in sentences], np.int64))
        return self._word_ids[shifts + np.arange(len(shifts))], np.add.reduceat(lengths, first_words)

    def _learn(self, words: list[str]) -> None:
        ids, lengths = self._encode(words)
        self._word_ids = np.concatenate([self._word_ids, ids])
        self._word_lengths = np.concatenate([self._word_lengths, lengths])
        self._cached_characters += sum(map(len, words))

    def _encode(self, texts: list[str]) -> Encoded:
        encodings = self._tokenizer.encode_batch_fast(texts, add_special_tokens=False)
        rows = [self._as_text(each.ids) for each in encodings]
        ids = np.fromiter(itertools.chain.from_iterable(rows), self._type)
        return ids, np.fromiter(map(len, rows), np.int64)

    def _as_text(self, ids: list[int]) -> list[int]:
        """Spell out the special pieces, since SentencePiece models match `<pad>` like any other."""
        if self._reserved.isdisjoint(ids):
            return ids
        return [part for each in ids for part in (self._spell(each) if each in self._reserved else [each])]

    def _spell(self, index: int) -> list[int]:
        letters = map(self._tokenizer.token_to_id, self._tokenizer.id_to_token(index) or "")
        return [self._unknown if each is None or each in self._reserved else each for each in letters]


def _starts(lengths: np.ndarray) -> np.ndarray:
    return np.cumsum(lengths) - lengths


def _words_are_independent(tokenizer: Tokenizer) -> bool:
    """Whether a word has the same pieces wherever it stands, as in BERT's kind of tokenizer."""
    return (
        isinstance(tokenizer.normalizer, normalizers.BertNormalizer)
        and isinstance(tokenizer.pre_tokenizer, pre_tokenizers.BertPreTokenizer)
        and not any(" " in added.content for added in tokenizer.get_added_tokens_decoder().values())
    )


class LostCharacters:
    """Counts the characters that a tokenizer erases or hides in an unknown token.

    A count of unknown tokens will not do: one of them may stand for a whole sentence of Thai.
    """

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._tokenizer = vocabulary.for_plain_text()
        self._unknown = vocabulary.special.unk
        self._ids = functools.cache(lambda text: self._tokenizer.encode(text, add_special_tokens=False).ids)
        self._seen: Counter[str] = Counter()
        self._causes: Counter[str] = Counter()
        self._hidden = 0

    def add(self, sentences: list[str], tokens: np.ndarray, lengths: np.ndarray) -> None:
        self._seen += _character_counts(sentences)
        holders = np.searchsorted(np.cumsum(lengths), np.flatnonzero(tokens == self._unknown), side="right")
        texts = [sentences[index] for index in np.unique(holders)]
        encodings = self._tokenizer.encode_batch(texts, add_special_tokens=False)
        for text, encoding in zip(texts, encodings, strict=True):
            for token, (start, end) in zip(encoding.ids, encoding.offsets, strict=True):
                if token == self._unknown:
                    hidden = [each for each in text[start:end] if each != " " and not self._erases(each)]
                    self._hidden += len(hidden)
                    # One unknown character takes its whole word with it.
                    self._causes.update([each for each in hidden if token in self._ids(each)] or hidden)

    def summary(self) -> dict[str, Any]:
        """How many characters are lost, their share, and the code points that are most to blame."""
        del self._seen[" "]
        erased: Counter[str] = Counter()
        for character, count in self._seen.items():
            for part in filter(self._erases, unicodedata.normalize("NFD", character)):  # accents too
                erased[part] += count
        causes = sorted((self._causes + erased).items(), key=lambda item: (-item[1], item[0]))
        lost = self._hidden + erased.total()
        return {
            "characters": lost,
            "share": min(lost / self._seen.total(), 1.0),
            "code_points": {f"U+{ord(each):04X}": count for each, count in causes[:NAMED_CODE_POINTS]},
        }

    def _erases(self, character: str) -> bool:
        return self._ids(character) in ([], self._ids(" "))
