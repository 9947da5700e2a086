import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.pipeline import make_pipeline

from lagopt import DescentAscent
from lagopt_fair import FairEncoder, Reconstruction

BRIEF = DescentAscent(steps=20, repairs=0)


@pytest.fixture(scope="module")
def table(make_people):
    people = make_people(2_000)[0]
    return people.assign(
        region=people.region.str.title(),
        children=(people.score.abs() * 2).astype(int),
        joined=np.datetime64("2020-06-01", "us") + (people.score * 50).to_numpy(int).astype("timedelta64[D]"),
        bonus=(people.score * 100).where(people.graduate),
        course=people.region.str.upper().where(people.graduate),
        remote=np.where(people.region == "north", "Yes", "No"),
        country="NL",
    )


@pytest.fixture(scope="module")
def encoder(table):
    solver = DescentAscent(steps=600, lr=1e-2, repairs=0)
    return FairEncoder("sex", {"rate": 12, "leakage": 0.1}, solver=solver, random_state=0).fit(table)


@pytest.fixture(scope="module")
def z(encoder, table):
    return encoder.transform(table)


def test_the_cells_are_the_columns_own_and_near_the_truth(encoder, table, z):
    rebuilt = encoder.inverse_transform(z, table.sex)
    assert rebuilt.dtypes.map(str).to_dict() == table.dtypes.drop(["sex", "country"]).map(str).to_dict()
    for name in rebuilt:
        assert rebuilt[name].isin(table[name]).all(), name
    for name in ("region", "graduate", "remote"):
        assert (rebuilt[name] == table[name]).mean() > 0.9, name
    for name in ("bonus", "course"):
        assert (rebuilt[name].isna() == table[name].isna()).mean() > 0.9, name
    assert (rebuilt.score - table.score).abs().mean() < 0.2
    assert (rebuilt.joined - table.joined).abs().mean() < pd.Timedelta(days=10)


def test_only_with_u_do_the_groups_come_back(encoder, table, z):
    def taller(rebuilt):
        return rebuilt.height[table.sex == "M"].mean() - rebuilt.height[table.sex == "F"].mean()

    assert taller(encoder.inverse_transform(z, table.sex)) > 9
    assert abs(taller(encoder.inverse_transform(z))) < 3


def test_a_released_table_is_read_by_name_and_its_other_columns_are_not(encoder, table, z):
    released = pd.DataFrame(z, columns=encoder.get_feature_names_out()).assign(sex=table.sex).iloc[:9:2, ::-1]
    pd.testing.assert_frame_equal(
        encoder.inverse_transform(released), encoder.inverse_transform(z).iloc[:9:2]
    )


def test_a_loaded_encoder_gives_the_same(encoder, z, tmp_path):
    encoder.save(tmp_path / "encoder.safetensors")
    loaded = FairEncoder.load(tmp_path / "encoder.safetensors")
    pd.testing.assert_frame_equal(loaded.inverse_transform(z), encoder.inverse_transform(z))


def test_a_pipeline_routes_u(encoder, table, z):
    with sklearn.config_context(enable_metadata_routing=True):
        rebuilt = make_pipeline(encoder).inverse_transform(z, sensitive_features=table.sex)
    pd.testing.assert_frame_equal(rebuilt, encoder.inverse_transform(z, table.sex))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ((np.zeros((2, 3)),), "3 columns, but this encoder's z has 10"),
        ((np.array([[0.0] * 10, [np.nan] * 10]),), "its row 2 does not"),
        ((np.zeros((2, 10)), ["M"]), "1 rows and the table has 2"),
        ((np.zeros((2, 10)), ["M", "X"]), "not fitted on"),
    ],
)
def test_bad_input(encoder, given, message):
    with pytest.raises(ValueError, match=message):
        encoder.inverse_transform(*given)


@pytest.mark.parametrize(
    ("limits", "params", "message"),
    [
        ({"parity_gap": 0.3}, {}, "'levels', which has no decoder"),
        ({"rate": 50}, {"solver": BRIEF}, "no decoder"),
    ],
)
def test_with_no_decoder_the_error_says_how_to_get_one(make_people, limits, params, message):
    X, y = make_people(1_000)
    encoder = FairEncoder("sex", limits, objective="label", random_state=0, **params).fit(X, y)
    with pytest.raises(ValueError, match=f"{message}.*'reconstruction'"):
        encoder.inverse_transform(encoder.transform(X))


def test_an_objective_of_your_own_is_passed_again(table, z, tmp_path):
    encoder = FairEncoder("sex", {"rate": 50}, objective=Reconstruction(), solver=BRIEF, random_state=0)
    encoder.fit(table[:300]).save(path := tmp_path / "encoder.safetensors")
    with pytest.raises(ValueError, match="Pass it again"):
        FairEncoder.load(path).inverse_transform(z)
    loaded = FairEncoder.load(path, objective=Reconstruction())
    pd.testing.assert_frame_equal(loaded.inverse_transform(z), encoder.inverse_transform(z))
