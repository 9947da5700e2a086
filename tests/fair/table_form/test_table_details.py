"""What a cell can give away apart from its size: its exact value, and whether it looks moved."""

import numpy as np
import pandas as pd
import pytest

ROWS, FITTED, LIMIT = 12_000, 4_000, 0.03


@pytest.fixture
def generator():
    return np.random.default_rng(0)


@pytest.fixture
def male(generator):
    return generator.random(ROWS) < 0.7


@pytest.fixture
def released(fit, generator, male):
    def release(**columns):
        table = pd.DataFrame({"sex": male, "town": generator.choice(list("abc"), ROWS), **columns})
        return fit(table[:FITTED], {"leakage": LIMIT}).transform(table)

    return release


def test_exact_amounts_that_one_group_has(released, generator, male, outside_leakage):
    amounts = 14 * generator.integers(400, size=ROWS) + 7 * male
    release = released(amount=amounts)
    assert outside_leakage(pd.DataFrame(amounts), male) > 0.3
    assert outside_leakage(release, male) < LIMIT
    assert np.corrcoef(release.amount, amounts)[0, 1] > 0.95


def test_rare_categories_that_one_group_has(released, generator, male, outside_leakage):
    rare = [f"club {each}" for each in 2 * generator.integers(300, size=ROWS) + male]
    release = released(club=np.where(generator.random(ROWS) < 0.3, rare, "none"))
    assert outside_leakage(release, male) < LIMIT
    assert set(release.club) <= {"none", *rare}


def test_missing_cells_and_rounding_that_differ_by_group(released, generator, male, outside_leakage):
    pay = generator.lognormal(8, 1, ROWS)
    bonus = np.where(generator.random(ROWS) < 0.1 + 0.5 * male, np.nan, generator.integers(9, size=ROWS))
    release = released(pay=np.where(male, pay.round(2), pay.round()), bonus=bonus)
    assert outside_leakage(release.assign(pay=release.pay % 1 == 0), male) < LIMIT


def test_a_moved_number_is_on_the_grid_and_repeats_no_other(released, generator, male, outside_leakage):
    pay = (4e6 * generator.lognormal(0.5 * male, 0.5)).round() / 4
    release = released(pay=pay)
    assert (release.pay != pay).mean() > 0.2
    assert (release.pay * 4 % 1 == 0).all()
    assert release.pay.duplicated().mean() < pd.Series(pay).duplicated().mean() + 0.01
    assert outside_leakage(release, male) < LIMIT


def test_derived_columns_still_follow_from_the_others(released, generator, male, outside_leakage):
    base = generator.normal(3_000 + 600 * male, 500).round()
    extra, grade = generator.integers(900, size=ROWS), generator.binomial(5, 0.3 + 0.3 * male)
    release = released(
        base=base,
        extra=extra,
        total=base + extra,
        ratio=(base / (base + extra)).round(4),
        grade=grade,
        title=np.array(list("uvwxyz"))[grade],
    )
    assert (release.total == release.base + release.extra).all()
    assert (release.title == np.array(list("uvwxyz"))[release.grade]).all()
    assert (release.ratio - release.base / release.total).abs().max() < 1e-3
    assert outside_leakage(release, male) < LIMIT


def test_a_product_is_found_despite_zeros_and_blanks(released, generator, male):
    rate, hours = generator.normal(20 + 4 * male, 3).round(1), generator.integers(45, size=ROWS)
    pay = np.where(generator.random(ROWS) < 0.02, np.nan, (rate * hours).round(1))
    release = released(rate=rate, hours=hours, pay=pay)
    assert (release.rate != rate).mean() > 0.1
    assert (release.pay - release.rate * release.hours).abs().max() < 0.01
    assert release.pay.isna().mean() < 0.03


def test_the_hour_of_a_timestamp(released, generator, male, outside_leakage):
    hours = 24 * generator.integers(1_000, size=ROWS) + generator.normal(10 - 2 * male, 1)
    release = released(start=pd.Timestamp("2020-01-01") + pd.to_timedelta((3_600 * hours).round(), "s"))
    assert outside_leakage(release.assign(start=release.start.dt.hour), male) < LIMIT
    assert release.start.dt.hour.between(4, 14).mean() > 0.95


def test_the_days_between_two_dates_of_which_some_are_open(released, generator, male, outside_leakage):
    admitted = np.datetime64("2020-01-01", "s") + 86_400 * generator.integers(1_500, size=ROWS)
    left = admitted + 86_400 * generator.poisson(3 + 3 * male)
    left[generator.random(ROWS) < 0.01] = np.datetime64("9999-12-31")
    release = released(admitted=admitted, left=left)
    days = (release.left - release.admitted).dt.days
    assert outside_leakage(days.to_frame(), male) < LIMIT
    assert (days >= 0).mean() > 0.99


def test_a_cell_that_is_the_same_in_a_persons_rows_moves_alike(fit, generator):
    male = generator.random(1_500) < 0.5
    people = pd.DataFrame({"sex": male, "height": generator.normal(165 + 10 * male, 7).round()})
    visits = people.rename_axis("person").reset_index().iloc[np.repeat(np.arange(1_500), 3)]
    visits = visits.assign(pulse=generator.normal(75 - 3 * visits.sex, 9).round())
    release = fit(visits, {"leakage": 0.1}, id_column="person").transform(visits)
    assert (release.height != visits.height).mean() > 0.1
    assert (release.height.groupby(visits.person).nunique() == 1).all()


def test_a_spelling_that_one_group_has(released, generator, male):
    answer = generator.choice(["Agree", "Disagree", "Unsure"], ROWS)
    release = released(answer=np.where(male, answer, np.char.upper(answer)))
    assert set(release.answer) == set(answer)


def test_groups_that_show_only_in_two_columns_together(released, generator, male, outside_leakage):
    first = generator.integers(6, size=ROWS)
    second = (first + 2 * generator.integers(3, size=ROWS) + male) % 6
    release = released(first=[f"f{each}" for each in first], second=[f"s{each}" for each in second])
    assert outside_leakage(pd.DataFrame({"both": release["first"] + release["second"]}), male) < LIMIT
