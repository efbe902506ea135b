"""Made-up data that a tiny encoder can learn in a second, and such an encoder."""

import csv
import json
import random
from pathlib import Path

from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

from study.tasks.rows import Layout
from tests.tiny import make_config

FILLER = [f"w{number}" for number in range(40)]
VOCABULARY = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "good", "bad", "gold", "where", "##s", *FILLER]
CLS, SEP = 2, 3


def tokenizer():
    made = Tokenizer(models.WordPiece({word: id for id, word in enumerate(VOCABULARY)}, unk_token="[UNK]"))
    made.normalizer, made.pre_tokenizer = normalizers.BertNormalizer(), pre_tokenizers.BertPreTokenizer()
    return made


def layout(max_length=32, stride=8):
    return Layout(tokenizer(), CLS, SEP, max_length, stride)


def words(ids):
    return " ".join(VOCABULARY[id] for id in ids)


def tiny_model(seed=0, classic=False):
    import torch

    from study.corpus.store import SpecialTokens
    from study.model.encoder import Encoder, Shape
    from study.model.loading import LoadedModel

    torch.manual_seed(seed)
    encoder = Encoder(Shape(len(VOCABULARY), 1, 16, 2, 32, 16, 32, classic)).eval()
    special = SpecialTokens(pad=0, unk=1, cls=CLS, sep=SEP, mask=4)
    return LoadedModel("tiny", encoder, 16, 32 if classic else None, 32, tokenizer(), special, "nothing")


def config_for(name, train, dev="", **recipe):
    recipe = {"learning_rate": 0.02, "batch_size": 16, "epochs": 3, "max_length": 32, "stride": 8} | recipe
    settings = {key if key == "seed" else f"finetune.{key}": value for key, value in recipe.items()}
    return make_config({f"tasks.{name}.train": str(train), f"tasks.{name}.dev": str(dev), **settings})


def hidden_among_filler(rng, word, length):
    text = rng.choices(FILLER, k=length)
    text.insert(rng.randrange(length + 1), word)
    return " ".join(text)


def write_table(path, header, rows, delimiter=","):
    with Path(path).open("w", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows([header, *rows])
    return Path(path)


def write_json(path, content):
    Path(path).write_text(json.dumps(content))
    return Path(path)


def sentiment_rows(count, seed=0):
    rng = random.Random(seed)
    labels = rng.choices(["good", "bad"], k=count)
    return [(hidden_among_filler(rng, label, rng.randint(4, 9)), label) for label in labels]


def squad_articles(count, seed=0, unanswerable=False):
    """The answer is the word `gold`, in paragraphs that take several windows. Without it there is none."""
    rng = random.Random(seed)
    articles = []
    for article in range(count):
        paragraphs = []
        for number in range(6):
            context = hidden_among_filler(rng, "w0" if unanswerable and number % 2 else "gold", 40)
            answers = [{"text": "gold", "answer_start": context.find("gold")}] * ("gold" in context)
            question = {"id": f"{seed}-{article}-{number}", "question": "where", "answers": answers}
            paragraphs.append({"context": context, "qas": [question]})
        articles.append({"title": f"Article {seed}-{article}", "paragraphs": paragraphs})
    return {"data": articles}


def race_passages(count, seed=0):
    """The right option is the word `gold`."""
    rng = random.Random(seed)
    passages = []
    for number in range(count):
        options = [rng.sample(["gold", *rng.sample(FILLER, 3)], 4) for _ in range(2)]
        passages.append(
            {
                "id": f"high{seed}{number:03}.txt",
                "article": " ".join(rng.choices(FILLER, k=8)),
                "questions": ["where _ w1", "where"],
                "options": options,
                "answers": ["ABCD"[four.index("gold")] for four in options],
            }
        )
    return passages
