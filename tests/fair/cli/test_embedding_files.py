import numpy as np
import pandas as pd
import pytest

from lagopt_fair import FairEncoder


@pytest.mark.parametrize("name", ["lists.parquet", "wide.csv"])
def test_embeddings_are_fitted_reported_stored_and_released_again(run, people, tmp_path, name):
    generator = np.random.default_rng(0)
    vectors = generator.normal(size=(len(people), 2)) @ generator.normal(size=(2, 100))
    table, path, out = people[["person", "sex", "town"]], tmp_path / name, tmp_path / "out"
    if name == "wide.csv":
        vectors[3] = np.nan
        table.join(pd.DataFrame(vectors).add_prefix("e")).to_csv(path, index=False)
    else:
        table.assign(e=[*vectors[:3], None, *vectors[4:]]).to_parquet(path)
    options = "--sensitive sex --id person --limit leakage=0.3 --components 3 --seed 0 --missing -999"
    result = run("fit", path, *options.split(), "--out", out)
    assert result.exit_code == 0, result.output
    assert "standardised real number" in (out / "report.html").read_text(encoding="utf-8")
    assert FairEncoder.load(out / "encoder.safetensors").fitted_.task.schema.n_reals == 100
    assert run("transform", out, path, "--out", tmp_path / "z.csv").exit_code == 0
    assert (tmp_path / "z.csv").read_text() == (out / "release.csv").read_text()
