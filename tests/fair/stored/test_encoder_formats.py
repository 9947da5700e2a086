"""Files of every released format must open for good. Never write these files or their expected z again."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from lagopt_fair import FairClassifier, FairEncoder
from lagopt_fair._release.ledger.series import Series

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


@pytest.mark.parametrize("name", ["format_1_groups", "format_1_continuous"])
def test_format_1_is_decoded_with_no_spellings_or_medians(name):
    encoder = FairEncoder.load(HERE / f"{name}.safetensors")
    rows = pd.read_csv(HERE / "rows.csv", dtype={"id": str})
    z = encoder.transform(rows)
    alone, with_u = encoder.inverse_transform(z), encoder.inverse_transform(z, rows)
    for rebuilt in (alone, with_u):
        assert set(rebuilt.job) <= {"nurse", "builder"}
        assert (rebuilt.graduate.dtype, rebuilt.joined.dtype.kind) == (bool, "M")
        assert rebuilt.bonus.dropna().between(0, rows.bonus.max()).all()
        assert rebuilt.score.corr(rows.score) > 0.5
    assert with_u.height.corr(rows.height) > 0.7


def test_stored_noise_from_aes_still_gives_its_z():
    encoder = FairEncoder.load(HERE / "format_2_aes.safetensors")
    rows = pd.read_csv(HERE / "rows.csv", dtype={"id": str})
    np.testing.assert_allclose(encoder.transform(rows), pd.read_csv(HERE / "format_2_aes.csv"), atol=1e-4)


def test_format_1_keeps_its_noise_when_it_is_saved_again(tmp_path):
    encoder = FairEncoder.load(HERE / "format_1_groups.safetensors")
    rows = pd.read_csv(HERE / "rows.csv", dtype={"id": str})
    encoder.save(tmp_path / "again.safetensors")
    again = FairEncoder.load(tmp_path / "again.safetensors")
    np.testing.assert_array_equal(again.transform(rows), encoder.transform(rows))


def test_stored_embeddings_still_give_their_z():
    encoder = FairEncoder.load(HERE / "format_2_embeddings.safetensors")
    rows = pd.read_csv(HERE / "rows.csv", dtype={"id": str})
    rows["vector"] = rows[["height", "score", "bonus"]].to_numpy().tolist()
    np.testing.assert_allclose(
        encoder.transform(rows), pd.read_csv(HERE / "format_2_embeddings.csv"), atol=1e-4
    )


def test_stored_levels_still_give_their_z_and_verdict():
    encoder = FairEncoder.load(HERE / "format_2_levels.safetensors")
    rows = pd.read_csv(HERE / "rows.csv", dtype={"id": str})
    np.testing.assert_array_equal(encoder.transform(rows), pd.read_csv(HERE / "format_2_levels.csv"))
    assert encoder.score(rows, rows.hired) == pytest.approx(-0.98396, abs=1e-4)
    met = {key: each.limit for key, each in encoder.verdict_.items() if each.met}
    assert met == {"parity_gap": 0.3, "parity_ratio": 0.4}


def test_a_stored_table_encoder_still_gives_its_cells_and_verdict():
    encoder, rows = (
        FairEncoder.load(HERE / "format_2_table.safetensors"),
        pd.read_csv(HERE / "format_2_table.csv"),
    )
    expected = rows.filter(like="new_").rename(columns=lambda name: name.removeprefix("new_"))
    pd.testing.assert_frame_equal(encoder.transform(rows), expected, check_dtype=False)
    assert (encoder.verdict_["leakage"].limit, encoder.verdict_["leakage"].met) == (0.08, True)


def test_a_stored_classifier_still_gives_its_decisions_and_verdict():
    classifier = FairClassifier.load(HERE / "classifier_1.safetensors")
    decisions = classifier.predict(pd.read_csv(HERE / "rows.csv", dtype={"id": str}))
    assert decisions.tolist() == pd.read_csv(HERE / "classifier_1.csv").prediction.tolist()
    assert (classifier.verdict_["parity_gap"].limit, classifier.verdict_["parity_gap"].met) == (0.3, True)


@pytest.fixture
def folder(tmp_path):
    shutil.copy(HERE / "format_1_groups.safetensors", tmp_path / "encoder.safetensors")
    return tmp_path


def test_a_stored_ledger_still_knows_its_people_their_groups_and_their_pseudonyms(folder):
    shutil.copytree(HERE / "ledger_1", folder, dirs_exist_ok=True)
    encoder, rows = (
        FairEncoder.load(folder / "encoder.safetensors"),
        pd.read_csv(HERE / "rows.csv", dtype={"id": str}),
    )
    had = encoder.pseudonyms("A firm")
    encoder.write_release(rows, folder / "z.csv", recipient="A firm")
    first, second = encoder.records("A firm")
    assert (first.rows, second.new, second.unchanged, second.changed) == (8, 4, 8, 0)
    assert pd.read_csv(folder / "z.csv").id[:8].tolist() == had["id pseudonym"].tolist()
    series = Series(folder / "lagopt-ledger", encoder.fitted_.key, "A firm")
    groups = series.masked(series.given(0, 2**64 - 1)[0]).group
    assert sorted(groups) == sorted(encoder.fitted_.task.groups.encode(rows[:8]))


def test_a_folder_with_no_ledger_starts_it_from_a_release_that_is_on_no_grid(folder):
    rows = pd.read_csv(HERE / "rows.csv", dtype={"id": str})
    pd.read_csv(HERE / "format_1_groups.csv").assign(id=rows.id).to_csv(folder / "release.csv", index=False)
    (folder / "verdict.json").write_text('{"lagopt_verdict": 1, "command": "fit"}')
    encoder = FairEncoder.load(folder / "encoder.safetensors")
    encoder.write_release(rows, folder / "z.csv")
    assert [(each.file, each.new, each.unchanged) for each in encoder.records()] == [
        ("release.csv", 12, 0),
        ("z.csv", 0, 12),
    ]
