"""Fine-tuning a model that has a head already. At a learning rate of almost 0, a run shows its start."""

import numpy as np
import pytest

import npgpt
from helpers import assert_same_weights, interrupt, prose
from npgpt.runs.model_files import ModelFolder

LINES = prose(60, seed=3).splitlines()
STILL = {"epochs": 1, "lr": 1e-12, "precision": "fp32", "seed": 1}


def labelled(*labels):
    return [(line, labels[number % len(labels)]) for number, line in enumerate(LINES)]


def probabilities(model, labels):
    """Among these classes alone."""
    chances = np.array([[each["probabilities"][label] for label in labels] for each in model.predict(LINES)])
    return chances / chances.sum(axis=1, keepdims=True)


def classes_of(model):
    return list(ModelFolder(model.folder).problem.labels)


@pytest.fixture(scope="module")
def first(either_base, tmp_path_factory):
    rows = labelled("billing", "delivery", "parcel")
    return npgpt.finetune(train=rows, model=either_base, out=tmp_path_factory.mktemp("first"), epochs=1)


@pytest.mark.parametrize("light", [{}, {"lora": 2}, {"freeze": 1, "transfer_layers": 2}])
def test_known_classes_keep_their_weights_and_new_ones_are_added(first, tmp_path, light):
    rows = labelled("parcel", "account", "Delivery")
    updated = npgpt.finetune(train=rows, model=first, out=tmp_path, **STILL, **light)
    assert classes_of(updated) == ["account", "billing", "Delivery", "parcel"]
    np.testing.assert_allclose(
        probabilities(updated, ["billing", "Delivery", "parcel"]),
        probabilities(first, ["billing", "delivery", "parcel"]),
        atol=1e-4,
    )
    assert "account" not in [each["label"] for each in updated.predict(LINES)]
    assert "no example of 'billing'" in updated.result["warnings"][0]


@pytest.mark.parametrize(
    ("rows", "settings", "message"),
    [
        (labelled("billing", "delivery"), {"transfer_layers": 1}, "starts afresh"),
        (labelled("billing", "delivery"), {"new_head": True}, ""),
        (labelled("ham", "spam"), {}, "lacks its classes"),
        (
            [(text, *row) for text, row in zip(LINES[::-1], labelled("billing", "x"), strict=True)],
            {},
            "one text",
        ),
    ],
)
def test_another_task_gets_a_new_head(first, tmp_path, capsys, rows, settings, message):
    updated = npgpt.finetune(train=rows, model=first, out=tmp_path, **STILL, **settings)
    assert classes_of(updated) == sorted({row[-1] for row in rows})
    notes = [line for line in capsys.readouterr().err.splitlines() if "head is" in line]
    assert message in "".join(notes + updated.result["warnings"]) and "is kept" not in "".join(notes)


def test_a_regressor_keeps_its_scores_unless_their_scale_changes(either_base, tmp_path):
    def scores(model):
        return np.array([each["label"] for each in model.predict(LINES)])

    first = npgpt.finetune(train=labelled(1.5, 2.5, 4.5), model=either_base, out=tmp_path / "a", epochs=1)
    near = npgpt.finetune(train=labelled(3.5, 4.5), model=first, out=tmp_path / "b", **STILL)
    np.testing.assert_allclose(scores(near), scores(first), atol=1e-4)
    far = npgpt.finetune(train=labelled(1990.5, 2010.5), model=first, out=tmp_path / "c", **STILL)
    assert 1980 < scores(far).mean() < 2020


def test_a_pair_in_either_order_and_a_choice_keep_their_heads(either_base, tmp_path):
    pairs = [(other, *row) for other, row in zip(LINES[::-1], labelled("0", "1"), strict=True)]
    kinds = {"pair": {"similarity": True}, "choice": {"choices": [1, 2], "label": 3, "header": "no"}}
    for name, kind in kinds.items():
        first = npgpt.finetune(train=pairs, model=either_base, out=tmp_path / name, epochs=1, **kind)
        second = npgpt.finetune(train=pairs, model=first, out=tmp_path / f"{name}-2", **STILL, **kind)
        expected, got = (model.predict([pairs[0][:2]])[0]["probabilities"] for model in (first, second))
        assert got == pytest.approx(expected, abs=1e-4)


def test_an_update_resumes_with_all_its_classes(first, tmp_path):
    settings = {"train": labelled("parcel", "account"), "model": first, "epochs": 2, "save_every": 1}
    whole = npgpt.finetune(out=tmp_path / "whole", **settings)
    interrupt(npgpt.finetune, settings, tmp_path / "broken", 2)
    resumed = npgpt.finetune(out=tmp_path / "broken", resume=True, train=settings["train"])
    assert_same_weights(resumed.folder, whole.folder)
    assert len(classes_of(resumed)) == 4
    assert "no example of 'billing', 'delivery'" in resumed.result["warnings"][0]
