"""Embeddings as input, from the fit to the released file."""

import numpy as np
import pandas as pd
import pytest
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, r2_score, roc_auc_score

from lagopt import DescentAscent
from lagopt_fair import FairEncoder, LimitNotMetError, TableWarning

LENGTH = 100


def embedded(rows, seed):
    """Three factors. The first is skill, the second is shifted by sex, and the third is wider for men."""
    generator = np.random.default_rng(seed)
    male, factors = generator.random(rows) < 0.5, generator.normal(size=(rows, 3))
    factors[:, 1] += 3 * male
    factors[:, 2] *= 1 + 2 * male
    vectors = factors @ np.random.default_rng(9).normal(size=(3, LENGTH))
    vectors = (vectors + generator.normal(size=vectors.shape)).astype(np.float32)
    ids = [f"p{seed}-{row}" for row in range(rows)]
    table = pd.DataFrame({"id": ids, "sex": np.where(male, "M", "F"), "text": list(vectors)})
    return table, pd.Series(factors[:, 0] + 0.5 * male > 0.5, name="hired")


def nats_found(z, sex):
    half = len(z) // 2
    guess = QuadraticDiscriminantAnalysis().fit(z[:half], sex[:half]).predict_proba(z[half:])
    return np.log(2) - log_loss(sex[half:], guess)


@pytest.fixture(scope="module")
def fresh():
    return embedded(6_000, 1)


@pytest.fixture(scope="module")
def encoder():
    solver = DescentAscent(steps=500, lr=1e-2, repairs=0)
    return FairEncoder(
        "sex", {"leakage": 0.05}, n_components=3, id_column="id", solver=solver, random_state=0
    ).fit(embedded(3_000, 0)[0])


def test_a_met_leakage_holds_on_fresh_rows_and_z_is_of_use(encoder, fresh):
    table, hired = fresh
    z = encoder.transform(table)
    assert nats_found(np.stack(table.text)[:, :10], table.sex) > 0.3
    assert nats_found(z, table.sex) <= encoder.verdict_["leakage"].value <= 0.05
    assert "densities, extrapolated" in encoder.verdict_["leakage"].probes
    assert roc_auc_score(hired, LogisticRegression().fit(z, hired).decision_function(z)) > 0.85
    assert encoder.columns_.to_numpy().tolist() == [["text", "vector", "100 standardised real numbers"]]


def test_a_leakage_that_training_ignores_is_not_met():
    solver = DescentAscent(steps=100, lr=1e-2, repairs=0)
    encoder = FairEncoder(
        "sex", {"leakage": 0.05}, id_column="id", multipliers={"leakage": 0.0}, solver=solver, random_state=0
    )
    with pytest.raises(LimitNotMetError):
        encoder.fit(embedded(1_000, 0)[0])


def test_the_noise_follows_the_id_and_every_entry(encoder, fresh):
    table = fresh[0][:200]
    z = encoder.transform(table)
    np.testing.assert_array_equal(encoder.transform(table[::-1])[::-1], z)
    nudged = table.assign(text=list(np.stack(table.text) + 0.3 * np.eye(LENGTH)[-1]))
    strangers = table.assign(id=table.id + "x")
    moved, redrawn = (np.abs(encoder.transform(other) - z).mean() for other in (nudged, strangers))
    assert moved == pytest.approx(redrawn, rel=0.25)


def test_polars_lists_and_arrays_give_the_same_z(encoder, fresh):
    polars = pytest.importorskip("polars")
    table = fresh[0][:50]
    for kind in (polars.List(polars.Float64), polars.Array(polars.Float32, LENGTH)):
        text = polars.Series(np.stack(table.text)).cast(kind)
        frame = polars.DataFrame({"id": list(table.id), "sex": list(table.sex), "text": text})
        np.testing.assert_array_equal(encoder.transform(frame), encoder.transform(table))


def test_z_is_decoded_to_vectors(encoder, fresh):
    table = fresh[0][:500]
    rebuilt = encoder.inverse_transform(encoder.transform(table), table.sex)
    assert r2_score(np.stack(table.text), np.stack(rebuilt.text)) > 0.6


def test_vectors_on_another_scale_are_released_with_a_warning(encoder, fresh):
    table = fresh[0][:100]
    with pytest.warns(TableWarning, match="'text' is mostly far from its mean"):
        encoder.transform(table.assign(text=table.text * 10))


def test_vectors_of_another_length_are_refused(encoder, fresh):
    table = fresh[0][:5]
    with pytest.raises(ValueError, match="lists of 100 numbers, but has a list of 99"):
        encoder.transform(table.assign(text=[each[1:] for each in table.text]))


def test_levels_keep_their_gap_on_fresh_rows(fresh, tmp_path):
    def short(table):
        return table.assign(text=[each[:8] for each in table.text])

    table, hired = embedded(3_000, 0)
    encoder = FairEncoder("sex", {"parity_gap": 0.15}, objective="label", id_column="id", random_state=0)
    encoder.fit(short(table), hired).save(tmp_path / "encoder.safetensors")
    z = FairEncoder.load(tmp_path / "encoder.safetensors").transform(short(fresh[0]))[:, 0]
    shares = pd.crosstab(z, fresh[0].sex, normalize="columns")
    assert encoder.form_ == "levels"
    assert (shares.M - shares.F).abs().sum() / 2 <= 0.15
    assert roc_auc_score(fresh[1], z) > 0.8


def test_an_estimator_of_your_own_gets_no_lists():
    encoder = FairEncoder(
        "sex", {"parity_gap": 0.3}, objective="label", id_column="id", estimator=LogisticRegression()
    )
    with pytest.raises(ValueError, match="'text' holds lists"):
        encoder.fit(*embedded(1_000, 0))
