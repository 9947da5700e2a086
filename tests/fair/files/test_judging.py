"""What a recipient can read from one file: z, the order of its rows, and its ids."""

import hashlib
import pickle

import numpy as np
import pandas as pd
import pytest

from lagopt_fair import FileRefusedError, LimitNotMetError, LimitWarning, ParityGap, Table


def refusal(encoder, table, out, **how):
    before = len(encoder.records())
    with pytest.raises(LimitNotMetError) as raised:
        encoder.write_release(table, out, **how)
    assert not out.exists()
    assert len(encoder.records()) == before
    assert not list(out.parent.rglob(".partial*"))
    return raised.value


@pytest.mark.parametrize("rows", [1, 2, 9, 40, 3000])
def test_a_file_of_the_fitted_population_goes_out_as_it_is(encoder, population, out, rows):
    table = population(rows, 1)
    assert encoder.write_release(table, out) == rows
    file = pd.read_csv(out)
    assert file.id.tolist() == table.id.tolist()
    np.testing.assert_allclose(file.drop(columns="id"), encoder.transform(table), atol=1e-9)
    assert encoder.records()[0].sha256 == hashlib.sha256(out.read_bytes()).hexdigest()


def test_the_figure_for_levels_is_that_of_the_file(levels, population, out):
    table = population(3000, 1)
    levels.write_release(table, out)
    shares = pd.crosstab(pd.read_csv(out).z0, table.sex, normalize="columns")
    (check,) = levels.records()[0].checks
    assert (check.exact, check.parts, check.over) == (True, ["z"], False)
    assert check.value == pytest.approx((shares.M - shares.F).abs().sum() / 2)


def test_a_table_of_other_people_is_refused(encoder, population, skewed, out):
    error = refusal(encoder, skewed(population(3000, 1)), out)
    assert error.leaking == ["z"]
    assert "fit an encoder on rows like these" in str(error)
    assert str(pickle.loads(pickle.dumps(error))) == str(error)


@pytest.mark.parametrize(
    "limits",
    [{"parity_ratio": 0.6}, {"leakage": 0.02}, {"opportunity_gap": 0.2}, [ParityGap(0.2, name="own")]],
)
def test_every_kind_of_limit_is_judged_after_loading(fit, anew, population, skewed, out, limits):
    encoder = anew(fit(limits))
    assert refusal(encoder, skewed(population(8000, 1)), out).leaking == ["z"]
    assert encoder.write_release(population(8000, 1), out) == 8000


def test_a_refused_file_leaves_the_earlier_one(levels, population, skewed, out):
    out.write_text("earlier")
    with pytest.raises(FileRefusedError):
        levels.write_release(skewed(population(3000, 1)), out)
    assert out.read_text() == "earlier"


def test_with_on_unmet_warn_it_is_written_and_recorded_as_over(levels, population, skewed, out):
    with pytest.warns(LimitWarning, match="would break a limit"):
        levels.set_params(on_unmet="warn").write_release(skewed(population(3000, 1)), out)
    assert out.exists()
    assert levels.records()[0].checks[0].over


ORDERS = {
    "by a proxy": lambda table: table.sort_values("height"),
    "in turns": lambda table: table.iloc[np.argsort(table.groupby("sex").cumcount(), kind="stable")][:2400],
    "in short blocks": lambda table: table.iloc[np.lexsort([table.sex, np.arange(len(table)) // 30])],
}


@pytest.mark.parametrize("order", ORDERS)
def test_an_order_that_tells_is_shuffled(encoder, population, out, order):
    table = ORDERS[order](population(3000, 1))
    with pytest.warns(LimitWarning, match="shuffled"):
        encoder.write_release(table, out)
    file = pd.read_csv(out).set_index("id")
    np.testing.assert_allclose(file.loc[table.id], encoder.transform(table), atol=1e-9)
    male = table.set_index("id").sex[file.index].eq("M").to_numpy()
    assert abs(np.corrcoef(male[1:], male[:-1])[0, 1]) < 0.08
    assert abs(np.corrcoef(male, np.arange(len(male)))[0, 1]) < 0.08


def test_with_no_id_such_an_order_is_refused_unless_the_rows_have_keys(fit, population, out):
    encoder, table = fit(id_column=None), population(3000, 1).sort_values("height")
    error = refusal(encoder, table, out)
    assert (error.leaking, "row_id" in str(error)) == (["the order of the rows"], True)
    with pytest.warns(LimitWarning, match="shuffled"):
        encoder.write_release(table, out, row_id="id")
    assert sorted(pd.read_csv(out).id) == sorted(table.id)


IDS = {
    "given out in order": lambda table: table.height.rank(method="first").astype(int),
    "in the middle": lambda table: table.id.map("{:020}".format) + table.sex + table.id.map("{:020}".format),
    "spelt two ways": lambda table: table.id.astype(str) + np.where(table.sex == "M", ".0", ""),
    "with a letter": lambda table: table.sex + table.id.astype(str),
    "with an odd digit": lambda table: 100 * table.id + 10 * (2 * (table.id % 5) + (table.sex == "M")) + 7,
}


@pytest.mark.parametrize("kind", IDS)
def test_ids_that_tell_are_refused_until_they_are_replaced(encoder, population, out, kind):
    table = population(3000, 1)
    table["id"] = IDS[kind](table)
    error = refusal(encoder, table, out)
    assert (error.leaking, "pseudonyms=True" in str(error)) == (["the ids"], True)

    encoder.write_release(table, out, pseudonyms=True)
    file = pd.read_csv(out)
    real = encoder.pseudonyms().set_index("id pseudonym").id[file.id]
    assert real.tolist() == table.id.astype(str).tolist()
    assert not set(file.id) & set(real)
    np.testing.assert_allclose(file.drop(columns="id"), encoder.transform(table), atol=1e-9)


def test_pseudonyms_last_through_a_series_and_differ_between_recipients(levels, population, out):
    table, files = population(200, 1), []
    for how in ({"pseudonyms": True}, {}, {"pseudonyms": True, "recipient": "other"}):
        levels.write_release(table, out, **how)
        files.append(set(pd.read_csv(out).id))
    assert files[0] == files[1]
    assert not files[0] & files[2]


def test_a_rows_own_key_is_carried_as_written_and_must_be_unique(levels, population, out, tmp_path):
    people = population(300, 1)
    visits = pd.concat([people, people[:100]]).assign(visit=[f"{each:04}" for each in range(400)])
    visits.to_csv(tmp_path / "visits.csv", index=False)
    levels.write_release(Table(tmp_path / "visits.csv"), out, row_id="Visit")
    assert pd.read_csv(out, dtype=str).iloc[:, 1].tolist() == visits.visit.tolist()
    with pytest.raises(ValueError, match="does not tell rows apart: it repeats '1'"):
        levels.write_release(visits.assign(visit=1), out, row_id="visit")


def test_a_persons_rows_are_judged_together(encoder, population, out):
    people = population(3000, 1)
    women = people[people.sex == "F"]
    visits = pd.concat([people, women.assign(region="north")]).sample(frac=1, random_state=0)
    assert refusal(encoder, visits, out).leaking == ["a person's several rows"]


def test_a_table_with_no_groups_is_written_and_said_not_to_be_judged(fit, population, skewed, out):
    encoder, table = fit(needs_sensitive=False), skewed(population(3000, 1))
    with pytest.warns(LimitWarning, match="not judged: the table has no values of 'sex'"):
        encoder.write_release(table.drop(columns="sex"), out)
    assert "not judged" in encoder.records()[0].notes[0]
    out.unlink()
    refusal(encoder, table, out)
    refusal(encoder, table.drop(columns="sex"), out, sensitive_features=table.sex)
    gaps = table.assign(sex=table.sex.where(table.id % 9 > 1, np.where(table.id % 9, None, "X")))
    assert f"{(table.id % 9 <= 1).sum()} of the" in refusal(encoder, gaps, out).record.notes[0]


def test_a_limit_that_needs_the_label_says_when_there_is_none(fit, population, skewed, out):
    encoder, table = fit({"opportunity_gap": 0.2}), skewed(population(8000, 1))
    refusal(encoder, table.drop(columns="hired"), out, y=table.hired)
    refusal(encoder, table.assign(hired=table.hired.mask(table.id % 5 == 0)), out)
    with pytest.warns(LimitWarning, match="opportunity_gap was not judged: it needs the label"):
        encoder.write_release(table.drop(columns="hired"), out)


def test_a_short_file_is_shuffled_or_refused_too(levels, fit, population, out):
    table = population(60, 1).sort_values("sex")
    assert refusal(levels, table.assign(id=table.sex + table.id.astype(str)), out).leaking == ["the ids"]
    assert refusal(fit(id_column=None), table, out).leaking == ["the order of the rows"]
    with pytest.warns(LimitWarning, match="shuffled"):
        levels.write_release(table, out)


def test_the_order_of_a_persons_own_rows_is_shuffled_too(levels, population, out):
    people = population(2000, 1)
    low, high = (people.assign(score=np.where(people.sex == "M", m, f)) for m, f in ((-3, 3), (3, -3)))
    visits = pd.concat([low, high]).sort_index(kind="stable").assign(visit=np.arange(4000))
    with pytest.warns(LimitWarning, match="shuffled"):
        levels.write_release(visits, out)
    assert (pd.read_csv(out).groupby("id").z0.diff().dropna() >= 0).all()
    out.unlink()
    assert refusal(levels, visits, out, row_id="visit", recipient="other").leaking == ["the ids"]


def test_equal_row_ids_of_different_people_get_different_pseudonyms(levels, population, out):
    table = population(100, 1)
    levels.write_release(table.assign(role=table.sex), out, row_id="role", pseudonyms=True)
    assert pd.read_csv(out).role.is_unique


def test_a_file_of_one_group_says_that_it_tells(levels, population, out):
    with pytest.warns(LimitWarning, match="being in this file hints"):
        levels.write_release(population(500, 1).query("sex == 'F'"), out)
