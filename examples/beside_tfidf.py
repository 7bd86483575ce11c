"""Is npgpt worth its time on your data? Set it beside TF-IDF with logistic regression.

python examples/beside_tfidf.py TRAIN.tsv DEV.tsv [MODEL]    # a header, then a text and a label in each row
"""

import csv
import random
import sys
import time

from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from npgpt.estimators import Classifier

EXAMPLES = 2000


def read(path: str) -> list[list[str]]:
    with open(path, encoding="utf-8", newline="") as file:
        return list(csv.reader(file, delimiter="\t", quoting=csv.QUOTE_NONE))[1:]


train, dev = read(sys.argv[1]), read(sys.argv[2])
texts, labels = zip(*random.Random(0).sample(train, min(EXAMPLES, len(train))), strict=True)
contenders = {
    "TF-IDF": make_pipeline(TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True), LogisticRegression(C=10)),
    "npgpt": Classifier(sys.argv[3] if len(sys.argv) > 3 else "openai-community/openai-gpt", epochs=1),
}
for name, estimator in contenders.items():
    start = time.perf_counter()
    accuracy = estimator.fit(texts, labels).score(*zip(*dev, strict=True))
    print(f"{name}: accuracy {accuracy:.3f} in {time.perf_counter() - start:.1f} s")
