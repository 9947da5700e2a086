"""Files of every released format must open for good. Never write these files or their expected z again."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from lagopt_fair import FairClassifier, FairEncoder

HERE = Path(__file__).parent


@pytest.mark.parametrize(
    ("name", "limits", "score"),
    [
        ("format_1_groups", {"parity_gap": 0.5, "leakage:sex": 0.02}, -10.4033),
        ("format_1_continuous", {"rate": 3, "leakage": 0.2}, -8.5504),
    ],
)
def test_a_stored_encoder_still_gives_its_z_and_verdict(name, limits, score):
    encoder = FairEncoder.load(HERE / f"{name}.safetensors")
    rows = pd.read_csv(HERE / "rows.csv", dtype={"id": str})
    # The last bits of a matrix product differ between processors.
    np.testing.assert_allclose(encoder.transform(rows), pd.read_csv(HERE / f"{name}.csv"), atol=1e-4)
    assert encoder.score(rows, rows.hired) == pytest.approx(score, abs=1e-3)
    assert {key: each.limit for key, each in encoder.verdict_.items() if each.met} == limits
    assert "objective" in encoder.history_
    assert {"boolean", "category", "number", "date"} <= set(encoder.columns_["type"])


def test_stored_levels_still_give_their_z_and_verdict():
    encoder = FairEncoder.load(HERE / "format_2_levels.safetensors")
    rows = pd.read_csv(HERE / "rows.csv", dtype={"id": str})
    np.testing.assert_array_equal(encoder.transform(rows), pd.read_csv(HERE / "format_2_levels.csv"))
    assert encoder.score(rows, rows.hired) == pytest.approx(-0.98396, abs=1e-4)
    met = {key: each.limit for key, each in encoder.verdict_.items() if each.met}
    assert met == {"parity_gap": 0.3, "parity_ratio": 0.4}


def test_a_stored_classifier_still_gives_its_decisions_and_verdict():
    classifier = FairClassifier.load(HERE / "classifier_1.safetensors")
    decisions = classifier.predict(pd.read_csv(HERE / "rows.csv", dtype={"id": str}))
    assert decisions.tolist() == pd.read_csv(HERE / "classifier_1.csv").prediction.tolist()
    assert (classifier.verdict_["parity_gap"].limit, classifier.verdict_["parity_gap"].met) == (0.3, True)
