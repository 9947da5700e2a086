import numpy as np
import pandas as pd
import pytest

from lagopt_fair._features.schema import Schema


def table(values):
    return pd.DataFrame({"x": values})


def bins_of(values):
    return Schema.learn(table(values)).encode(table(values)).bins[:, 0]


def test_a_heavy_value_takes_one_bin_and_the_rest_share_the_others():
    values = np.concatenate([np.zeros(9_370), np.arange(1.0, 631.0) ** 2])
    assert np.bincount(bins_of(values)).tolist() == [9_370] + [10] * 63


@pytest.mark.parametrize("seed", range(20))
def test_bins_are_ordered_filled_and_few(seed):
    rng = np.random.default_rng(seed)
    distinct = np.sort(rng.lognormal(size=rng.integers(5, 400)))
    values = np.repeat(distinct, np.minimum(rng.zipf(1.4, len(distinct)), 500))
    bins, (shares,) = bins_of(values), Schema.learn(table(values)).bin_shares
    assert (np.diff(bins) >= 0).all()
    assert (np.diff(bins)[np.diff(values) == 0] == 0).all()
    assert shares == pytest.approx(np.bincount(bins) / len(values))
    assert min(shares) > 0
    assert 2 <= len(shares) <= 64


def test_small_tables_get_fewer_bins():
    assert np.bincount(bins_of(np.linspace(0, 1, 150))).tolist() == [15] * 10


def test_neighbouring_floats_stay_apart():
    assert bins_of(1 + np.arange(4) * np.finfo(float).eps).tolist() == [0, 1, 2, 3]


def test_new_numbers_go_to_the_nearest_bin():
    codes = Schema.learn(table([10, 20, 30])).encode(table([-np.inf, 14, 16, 1e9, np.nan]))
    assert codes.bins[:, 0].tolist() == [0, 0, 1, 2, -1]
    assert codes.flags.shape == (5, 0)


@pytest.mark.parametrize("marker", ["", "?", "n/a", "NA", "None", "-", "#DIV/0!", None])
def test_a_marker_among_numbers_is_missing(marker):
    assert bins_of(["3", marker, "1.5", "20"]).tolist() == [1, -1, 0, 2]


@pytest.mark.parametrize(
    "values",
    [
        ["-5", "+0.5", "1.2e3"],
        ["($5)", "$0.50", "$1200"],
        ["\N{MINUS SIGN}5 €", ".5 €", "1 200 €"],
        ["5-", "50%", "1'200"],
        ["-R$ 5", "R$ 0.50", "R$ 1,200.00"],
        ["-5 kr.", "kr. 0.5", "1 200 kr"],
        ["-₩5", "₩0.5", "₩1200"],
    ],
)
def test_notations_that_have_one_reading(values):
    assert Schema.learn(table(values)) == Schema.learn(table([-5, 0.5, 1200]))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["1,5", "2,25", "3"], "'1,5'.*decimal=','"),
        (["1,200", "950", "12,000"], "'1,200'.*decimal=','"),
        ([*map(str, range(50)), "ask Bob"], r"1 of its cells.*missing=\['ask Bob'\]"),
        (["1", "2", "3"] * 10 + ["tree"], r"missing=\['tree'\]"),
        ([*map(str, range(50)), "x1"], r"missing=\['x1'\].*types={\"x\": \"category\"}"),
        ([f"{n} kg" for n in range(50)], "remove units"),
    ],
)
def test_spoilt_numbers_do_not_become_categories(values, message):
    with pytest.raises(ValueError, match=message):
        Schema.learn(table(values))


def test_every_spoilt_column_is_named_in_one_message():
    numbers = [str(each) for each in range(50)]
    frame = pd.DataFrame({"debt": [*numbers, "12O"], "loan": [*numbers, "Exempt"], "due": "2023-02-30"})
    with pytest.raises(ValueError, match=r"(?s)2 columns.*'debt'.*missing=\['12O'\].*'loan'.*'Exempt'"):
        Schema.learn(frame)


DATES = pd.to_datetime(["2021-03-04", "1999-12-31", "2021-04-03"])


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%d",
        "%Y/%m/%d",
        "%d/%m/%Y",
        "%m/%d/%y",
        "%d.%m.%Y",
        "%d-%b-%Y",
        "%B %d, %Y",
        "%Y-%m-%dT00:00:00.000Z",
        "%Y-%m-%d 05:30:00+05:30",
        "%m/%d/%Y 12:00 AM",
        "%d%b%Y",
        "%dth %B, %y",
        "%d. %m. %Y, 1:00:00.000 +0100",
    ],
)
def test_date_spellings(form):
    typed, written = Schema.learn(table(DATES)), Schema.learn(table(DATES.strftime(form)))
    assert written.columns[0].edges == typed.columns[0].edges
    assert written.encode(table(DATES)).bins[:, 0].tolist() == [1, 0, 2]


def test_two_digit_years_take_the_fits_century_or_are_refused():
    births = pd.to_datetime(["1931-05-20", "1955-01-30", "1968-12-24", "1993-07-14"])
    short = table(births.strftime("%m/%d/%y"))
    assert Schema.learn(table(births)).encode(short).bins[:, 0].tolist() == [0, 1, 2, 3]
    with pytest.raises(ValueError, match=r"'12/24/68'.*two centuries"):
        Schema.learn(short)
    over_a_century = pd.to_datetime(["1890-01-01", "1910-01-01", "2000-01-01", "2020-01-01"])
    with pytest.raises(ValueError, match="two centuries"):
        Schema.learn(table(over_a_century)).encode(short)


def test_ambiguous_dates_need_an_order():
    frame = table(["01/02/2024", "02/01/2024", "03/01/2024"])
    with pytest.raises(ValueError, match=r"'01/02/2024'.*types=\{\"x\": \"date-dmy\"\}"):
        Schema.learn(frame)
    assert Schema.learn(frame, {"x": "date-dmy"}).encode(frame).bins[:, 0].tolist() == [2, 0, 1]
    assert Schema.learn(frame, {"x": "date-mdy"}).encode(frame).bins[:, 0].tolist() == [0, 1, 2]


def test_the_order_seen_in_training_is_kept():
    schema = Schema.learn(table(DATES.strftime("%d/%m/%Y")))
    assert schema.encode(table(["03/04/2021"])).bins.tolist() == [[2]]
    with pytest.raises(ValueError, match=r"day first.*'12/31/1999'"):
        schema.encode(table(["12/31/1999"]))


def test_dates_and_serial_numbers_do_not_stand_for_each_other():
    serials = table([44_259, 36_525, 44_289])
    with pytest.raises(ValueError, match=r"should hold dates.*'36525'"):
        Schema.learn(table(DATES)).encode(serials)
    with pytest.raises(ValueError, match=r"should hold numbers.*'1999-12-31'"):
        Schema.learn(serials).encode(table(DATES))


def test_an_impossible_date_is_named():
    with pytest.raises(ValueError, match="'2023-02-30'"):
        Schema.learn(table(["2023-02-27", "2023-02-28", "2023-02-30"]))


def test_durations_are_numbers():
    assert bins_of(pd.to_timedelta(["2D", "3h", None, "10D"])).tolist() == [1, 0, -1, 2]


def test_times_with_a_zone_are_the_same_typed_or_written():
    moments = pd.Series(pd.date_range("2021-10-31", periods=4, freq="47min123ms", tz="Europe/Oslo"))
    assert Schema.learn(table(moments)) == Schema.learn(table(moments.astype(str)))
    assert Schema.learn(table(moments)) == Schema.learn(table(moments.dt.tz_convert(None)))


def test_dates_as_categories_are_the_same_typed_or_written():
    types = {"x": "category"}
    assert Schema.learn(table(DATES), types) == Schema.learn(table(DATES.strftime("%Y-%m-%d")), types)


@pytest.mark.parametrize("form", ["1.2.{}", "10-{}", "May 20{}", "2020-01-{}T10", "30/02/20{}", "0000-01-{}"])
def test_text_that_a_lenient_parser_would_take_is_no_date(form):
    values = [form.format(each) for each in range(13, 18)] * 5
    assert Schema.learn(table(values)).describe()["type"].tolist() == ["category"]


def test_years_at_the_ends_of_the_calendar():
    assert bins_of(["12/31/9999", "1/1/0001", "2/29/2000"]).tolist() == [2, 0, 1]


@pytest.mark.parametrize("dtype", [object, "string[pyarrow]"])
def test_a_long_text_column_is_coded_as_the_typed_one(dtype):
    random = np.random.default_rng(0)
    typed = pd.DataFrame(
        {"at": random.integers(0, 10**15, 1_500).astype("datetime64[us]"), "x": random.normal(size=1_500)}
    ).mask(random.random((1_500, 2)) < 0.1)
    text = typed.astype(str).mask(typed.isna(), "NA").astype(dtype)
    padded = (" " + text).astype(dtype)  # Arrow converts none of these.
    schema = Schema.learn(typed)
    assert Schema.learn(text) == Schema.learn(padded) == schema
    mixed = pd.concat([text[:700], padded[700:]])
    assert np.array_equal(schema.encode(mixed).bins, schema.encode(typed).bins)
