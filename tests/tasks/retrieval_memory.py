"""Peak memory of scoring retrieval, with BM25, as the corpus grows: `python -m tests.tasks.retrieval_memory`.

The documents are generated, and the encoder is tiny, so that what grows would show.
"""

import json
import os
import random
import resource
import tempfile
from pathlib import Path

from tests.tasks.test_retrieval import beir, run

SIZES = (10_000, 40_000, 160_000)
WORDS = [f"w{number}" for number in range(20_000)]


def main():
    rng = random.Random(0)
    asked = {f"q{n}": " ".join(rng.choices(WORDS, k=8)) for n in range(100)}
    for size in SIZES:
        settings = beir({}, asked, str(size), dev=[(query, n, 1) for n, query in enumerate(asked)])
        with Path(f"{size}/corpus.jsonl").open("w") as file:
            for n in range(size):
                print(json.dumps({"_id": n, "text": " ".join(rng.choices(WORDS, k=30))}), file=file)
        run(settings | {"finetune.batch_size": 256})
        print(
            f"{size:,} documents: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MiB",
            flush=True,
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        main()
