import pandas as pd
import pytest

OPTIONS = ["--sensitive", "sex", "--id", "person", "--seed", "0", "--components", "2"]


def test_a_sweep_writes_its_curve_and_any_one_setting_can_be_released(run, table, tmp_path):
    out, limits = tmp_path / "sweep", ["--limit", "rate=50,20", "--limit", "rate=30"]
    result = run("sweep", table, *OPTIONS, *limits, "--out", out)
    assert result.exit_code == 0, result.output
    rows = pd.read_csv(out / "sweep.csv")
    assert rows.rate_limit.tolist() == [50, 20, 30]
    assert rows.met.all()
    assert (out / "sweep.png").read_bytes().startswith(b"\x89PNG")
    assert run("transform", out / rows.encoder[1], table, "--out", tmp_path / "z.csv").exit_code == 0
    assert list(pd.read_csv(tmp_path / "z.csv").columns) == ["person", "z0", "z1"]

    assert "pass --overwrite" in run("sweep", table, *OPTIONS, *limits, "--out", out).stderr
    (out / "encoders/1/release.csv").write_text("mine")
    assert "would be lost" in run("sweep", table, *OPTIONS, *limits, "--out", out, "--overwrite").stderr


def test_with_no_setting_met_the_status_is_3_and_no_encoder_is_kept(run, table, tmp_path):
    result = run(
        "sweep", table, *OPTIONS, "--label", "hired", "--limit", "accuracy=0.99,1", "--out", tmp_path
    )
    assert result.exit_code == 3
    assert not pd.read_csv(tmp_path / "sweep.csv").met.any()
    assert not list((tmp_path / "encoders").iterdir())


@pytest.mark.parametrize(
    ("limit", "message"),
    [
        ("leakage=0.1", "Give several values"),
        ("leakage=0,1", "may hold a decimal comma"),
        ("rate=0,5,0,1", "may hold a decimal comma"),
        ("leakage=0.1;0.2", "is not of the form"),
        ("leakage=0.1,-0.2", "must be 0 or more"),
    ],
)
def test_a_bad_list_is_named(run, table, tmp_path, no_training, limit, message):
    result = run("sweep", table, *OPTIONS, "--limit", limit, "--out", tmp_path / "out")
    assert (result.exit_code, message in result.stderr, (tmp_path / "out").exists()) == (2, True, False)
