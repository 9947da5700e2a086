import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from lagopt_fair import FairEncoder, TableWarning
from lagopt_fair._features.schema import Schema

EXACT = [str(each) for each in range(36, 50)]
DEBT = ["<20%", "20%-<30%", "30%-<36%", *EXACT, "50%-60%", ">60%"]
INCOMES = [str(each) for each in range(3_000, 240_000, 15_000)]


def table(values):
    return pd.DataFrame({"x": values})


def learn(values, types=None):
    return Schema.learn(table(values * 20), types)


def bins(schema, values):
    return schema.encode(table(values)).bins[:, 0].tolist()


@pytest.mark.parametrize(
    "ordered",
    [
        DEBT,
        [*DEBT[:3], *(f"0.{each}" for each in EXACT), *DEBT[-2:]],
        [*DEBT[:3], *(f"{each}%" for each in EXACT), "50-60%", ">60%"],
        ["2,500-", "2500", *INCOMES, "250000", "250,000+"],
        ["2500-", *INCOMES, "250000+"],
        ["under 18", "18 to 24", "25\N{EN DASH}35", *EXACT, "50 or older"],
        ["< $5", "$5 - $35", *(f"${each}" for each in EXACT), "$1,000 and over"],
        ["<-10", "-10--1", "0", "0.1-0.5", *EXACT, "≥50"],
    ],
    ids=lambda ordered: ordered[3],
)
def test_bands_keep_their_order_in_any_later_rows(ordered):
    schema = learn(ordered)
    assert bins(schema, ordered) == list(range(len(ordered)))
    assert [bins(schema, [each])[0] for each in ordered] == list(range(len(ordered)))


def test_later_cells_are_read_in_the_unit_of_the_fit():
    schema = learn(DEBT)
    assert bins(schema, ["37%", "22%-28%", "70%+", "NA", "(X)"]) == [4, 1, 18, -1, -1]
    assert bins(schema, [36, 49]) == [3, 16]


def test_words_are_missing_and_are_counted_but_not_shown():
    schema = Schema.learn(table([*DEBT, "Exempt", "NA"] * 20 + ["refused"]))
    assert bins(schema, ["EXEMPT", "refused", "36", "no answer"]) == [-1, -1, 3, -1]
    assert bins(schema, ["Exempt"] * 30) + bins(schema, ["NA"]) == [-1] * 31
    assert (
        schema.describe()
        .treatment[0]
        .endswith("5 bands placed among the percentages; 2 words read as missing")
    )


@pytest.mark.parametrize("mark", ["N", "(X)", "-", "**"])
def test_a_census_mark_is_missing_however_rare(mark):
    assert bins(Schema.learn(table([*INCOMES, mark])), [mark, "3000"]) == [-1, 0]
    assert bins(learn(INCOMES), [mark, "3000"]) == [-1, 0]


@pytest.mark.parametrize("values", [["0", "1", "2", "3+"], ["<25", "25-34", "35-44", ">74", "8888"]])
def test_few_values_are_a_category_unless_stated(values):
    assert learn(values).describe()["type"][0] == "category"
    assert bins(learn(values, {"x": "number"}), values) == list(range(len(values)))


def test_ids_with_a_word_among_them_are_left_out():
    frame = pd.DataFrame({"patient_nbr": [*map(str, range(7, 700, 7)), "withheld", "withheld"], "x": True})
    with pytest.warns(TableWarning, match="patient_nbr"):
        Schema.learn(frame)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([*DEBT, "Exempt", "12O"], "text, such as '12O'"),
        ([*EXACT, "5 kg"], "remove units"),
        ([*EXACT, ">60 kg"], "remove units"),
        ([*EXACT, "60-50"], "'60-50'"),
        ([*EXACT, "01-05"], "'01-05'"),
        ([*EXACT, "<500"], "'<500'.*no clear place"),
        ([*EXACT, "1,200-"], "'1,200-'.*no clear place"),
        ([*(f"{each}%" for each in EXACT), "20-30"], "'20-30'.*no clear place"),
        ([*DEBT, "36,5"], "decimal comma"),
        ([*EXACT, *INCOMES, *(letter * 3 for letter in "abcdefghijklm")], "hold text"),
    ],
)
def test_slips_and_other_units_are_refused(values, message):
    with pytest.raises(ValueError, match=message):
        learn(values)


@pytest.mark.parametrize(
    ("fitted", "later", "message"),
    [
        ([*EXACT, "Exempt"], ["low", "high", "36"], "most of its cells.*'high', 'low'"),
        ([*EXACT, "Exempt"], ["36", "37", "3B"], "'3B'"),
        ([*EXACT, "Exempt"], ["36", ">60%"], "no clear place"),
        (EXACT, ["36", "37", "Exempt"], "'Exempt'"),
    ],
)
def test_a_later_column_of_another_kind_is_refused(fitted, later, message):
    with pytest.raises(ValueError, match=message):
        bins(learn(fitted), later)


@pytest.fixture(scope="module")
def loans():
    """`Exempt` is all that tells the groups apart."""
    random, rows = np.random.default_rng(0), 1_500
    sex = random.choice(["f", "m"], rows)
    exempt = random.random((2, rows)) < np.where(sex == "f", 0.5, 0.02)
    rate = random.normal(4, 1, rows).round(3).astype(str)
    debt = random.choice([*DEBT, "NA"], rows)
    columns = dict(zip(("debt", "rate"), np.where(exempt, "Exempt", [debt, rate]), strict=True))
    return pd.DataFrame({"sex": sex, **columns})


def test_the_table_form_moves_words_and_writes_bands(loans, tmp_path):
    encoder = FairEncoder("sex", {"leakage": 0.05}, form="table", random_state=0).fit(loans)
    release = encoder.transform(loans)
    assert set(release.debt.dropna()) == set(DEBT)
    assert release.rate[release.rate != "Exempt"].astype(float).between(0, 9).all()
    for is_word in (release.rate == "Exempt", release.debt.isna()):
        assert np.ptp(is_word.groupby(loans.sex).mean()) < 0.25  # The table has 0.48.
    encoder.save(tmp_path / "encoder")
    pd.testing.assert_frame_equal(FairEncoder.load(tmp_path / "encoder").transform(loans), release)
    with pytest.warns(TableWarning, match="'rate' is mostly words"):
        encoder.transform(loans.assign(rate=loans.rate.where(loans.index < 100, "Exempt")))


@pytest.mark.parametrize(
    "estimator",
    [None, LogisticRegression(), make_pipeline(OneHotEncoder(handle_unknown="ignore"), LogisticRegression())],
)
def test_levels_follow_the_bands(loans, estimator):
    loans, high = loans.drop(columns="rate"), loans.debt.isin(DEBT[-8:])
    encoder = FairEncoder("sex", {"parity_gap": 0.5}, objective="label", estimator=estimator, random_state=0)
    z = np.asarray(encoder.fit(loans, high).transform(loans))
    assert z[loans.debt == ">60%"].mean() != z[loans.debt == "<20%"].mean()
    is_exact = loans.debt.isin(EXACT)
    as_numbers = loans[is_exact].astype({"debt": int})
    assert np.array_equal(encoder.transform(as_numbers), encoder.transform(loans[is_exact]))


def test_the_table_form_hides_who_gave_a_band():
    """Each band is in one row, and its middle looks like any other number."""
    random, rows = np.random.default_rng(0), 1_000
    sex, pay = random.choice(["f", "m"], rows), random.integers(20_000, 400_000, rows)
    cells = np.where(
        (sex == "f") & (random.random(rows) < 0.8), [f"{it - 9}-{it + 9}" for it in pay], pay.astype(str)
    )
    table = pd.DataFrame({"sex": sex, "pay": cells})
    encoder = FairEncoder("sex", {"leakage": 0.05}, form="table", random_state=0).fit(table)
    assert np.ptp(encoder.transform(table).pay.str.contains("-").groupby(sex).mean()) < 0.2
