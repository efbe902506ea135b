"""Our own words, each explained where a reader first meets it. Run as a program, it prints the glossary."""

import re
from collections.abc import Iterator
from dataclasses import dataclass


@dataclass(frozen=True)
class Term:
    name: str
    meaning: str
    pattern: str = ""  # its other forms

    @property
    def anchor(self) -> str:
        return "term_" + re.sub(r"\W+", "-", self.name.lower())


# Of two that begin at one word, the earlier is meant.
TERMS = (
    Term("Sweep", "Runs that differ in one factor.", "sweeps?"),
    Term("Factor", "The setting that a sweep varies.", "factors?"),
    Term("Arm", "One value of the factor, run with every seed.", "arms?"),
    Term("Control", "The arm with which the others are compared."),
    Term("Seed", "One repeat of an arm, with its own random start and order of text.", "seeds?"),
    Term(
        "95% interval",
        "The values that the data allow, given the noise of both seeds and examples.",
        "(?:95% )?intervals?",
    ),
    Term(
        "Floor",
        "The best score without pretraining: that of a shortcut, an untrained encoder or a trivial answer.",
        "floors?",
    ),
    Term("Shortcut", "A simple model with no encoder, such as a count of shared words.", "shortcuts?"),
    Term("Probe", "A test of an encoder that leaves its weights as they are.", "probe[sd]?"),
    Term("Order accuracy", "How often the pair head tells whether two segments were swapped. Chance is 50."),
    Term(
        "NSP accuracy",
        "How often the pair head tells whether a second segment is from another document. Chance is 50.",
    ),
    Term(
        "NSP",
        "Next-sentence prediction, BERT's pair loss: does B follow A, or is it from another document?",
    ),
    Term("SOP", "Sentence-order prediction, ALBERT's pair loss: are segments A and B swapped?"),
    Term("Pair loss", "A loss on a pair of segments, trained beside the loss on tokens.", "pair loss(?:es)?"),
    Term("Negatives", "The false pairs that a pair loss learns to tell from true ones.", "negatives?"),
    Term("Cue", "What tells true pairs from false ones, such as topic or order.", "cues?"),
    Term("Own head", "The pair classifier that was trained in pretraining.", "(?:own pair|own|pair) head"),
    Term(
        "Refitted head",
        "A new linear classifier on the frozen encoder, the same for every arm.",
        "refitted(?: pair)?(?: head)?",
    ),
    Term(
        "Cloze loss",
        "The loss on hidden tokens of held-out text, the same for every objective. Lower is better.",
    ),
    Term("Nats", "The unit of a loss: natural logarithms of probability."),
    Term("Points", "Percentage points, on a scale from 0 to 100."),
    Term("Primary measure", "The one measure that answers a sweep's question. The others are secondary."),
    Term("Margin", "The largest difference that would not matter.", "margins?"),
    Term("Settled", "Shown to be better, worse or equivalent, allowing for the number of comparisons."),
    Term("Unresolved", "Shown neither to differ nor to be the same. It does not mean equal."),
    Term("Equivalent", "Shown to lie within the margin."),
    Term(
        "Uninformative", "No arm is shown to gain from pretraining on the measure, so its gaps say nothing."
    ),
    Term("Unfinished", "Some runs have yet to finish, so there is no verdict."),
    Term(
        "Confounded", "The arms differ in more than their factor, so a difference cannot be put down to it."
    ),
    Term("Amended", "The sweep's question or runs were changed after some of its scores had been seen."),
    Term("Took off", "The run learned the cue and scores far above those that did not."),
    Term(
        "Holm's method",
        "Makes each test stricter, so that a family of them errs at most 5% of the time.",
        "Holm's (?:method|correction)",
    ),
    Term(
        "Record",
        "The file that a finished step leaves: its settings, and its score on every example.",
        "records?",
    ),
    Term("Rung", "One size or budget at which a comparison is repeated.", "rungs?"),
    Term("Generated text", "Made-up text with planted cues, whose best possible score is known."),
    Term("Topic strength", "How much generated documents differ in their words, from 0 (not at all) to 1."),
    Term("Masked LM", "Predicts hidden tokens from both sides, as BERT does."),
    Term("Permutation LM", "Predicts the hidden tokens one by one in a random order, as XLNet does."),
    Term("Causal LM", "Predicts every token from those before it, as GPT does."),
    Term("Replaced-token detection", "Tells which tokens a small generator replaced, as ELECTRA does."),
    Term("Three-way", "A pair loss that asks whether B is next, previous or from another document."),
    Term("Contrastive", "A pair loss that asks which B in the batch is A's."),
    Term("Segment-pair", "A row of two segments, each of several sentences."),
    Term("Sentence-pair", "A row of two single sentences."),
    Term("Full-sentences", "A row filled with running text, across documents."),
    Term("Doc-sentences", "A row filled with running text of one document."),
    Term(
        "Factorized embedding",
        "Narrow token embeddings, projected up to the encoder's width.",
        "factorize[ds] embeddings?",
    ),
    Term("MNLI", "A task: does one sentence follow from another?", "MNLI(?:-mm?)?"),
    Term("SST-2", "A task: is a sentence of a film review positive?"),
    Term("SQuAD", "A task: find the answer to a question in a passage."),
    Term("RACE", "A task: multiple-choice questions on a passage.", "(?-i:RACE)"),
)
_ANY = re.compile(
    rf"(?<![\w.-])(?:{'|'.join(f'({term.pattern or re.escape(term.name)})' for term in TERMS)})(?![\w-])",
    re.IGNORECASE,
)


class TermsMet:
    """The terms that a reader has come to so far."""

    def __init__(self) -> None:
        self.met: list[Term] = []

    def pieces(self, text: str) -> Iterator[tuple[str, Term | None]]:
        """Cuts a text around each term that is new."""
        start = 0
        for match in _ANY.finditer(text):
            if (term := TERMS[(match.lastindex or 1) - 1]) not in self.met:
                self.met.append(term)
                yield text[start : match.start()], None
                yield match[0], term
                start = match.end()
        yield text[start:], None

    def new_in(self, text: str) -> list[Term]:
        return [term for _, term in self.pieces(text) if term]


def glossary() -> str:
    of_the_manual = (
        Term("Workspace", "The folder that holds a study: its settings, sweeps, plugins, runs and report."),
        Term("Scale", "A preset of model size and budget: `demo`, `small` or `base`."),
        Term("Manifest", "The file that says which records make up a sweep."),
        Term("Plugin", "An objective, negative, format, probe or task of your own, in one file."),
    )
    terms = sorted([*TERMS, *of_the_manual], key=lambda term: term.name.lower())
    rows = (f"| {term.name} | {term.meaning} |" for term in terms)
    return "\n".join(["# Glossary", "", "| Term | Meaning |", "|---|---|", *rows])


if __name__ == "__main__":
    print(glossary())
