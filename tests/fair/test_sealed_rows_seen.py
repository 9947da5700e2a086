"""No certificate is given on rows that the model, or an earlier step, has in effect seen."""

import warnings

import numpy as np
import pytest
from sklearn.compose import make_column_transformer
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_selection import SelectKBest
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, TargetEncoder

from lagopt import DescentAscent, at_most
from lagopt_fair import FairClassifier, FairEncoder, LimitNotMetError, LimitWarning, group_gaps

NUMBERS = ["height", "score"]


def classifier(**params):
    return FairClassifier(
        "sex", {"parity_gap": 0.4}, estimator=LogisticRegression(), random_state=0, **params
    )


def on(columns, step):
    columns = make_column_transformer(
        (step, columns), remainder="passthrough", verbose_feature_names_out=False
    )
    return columns.set_output(transform="pandas")


@pytest.fixture(scope="module")
def people(make_people):
    return make_people(800)


@pytest.fixture(scope="module")
def visits(people):
    rows = np.arange(800).repeat(3)
    return people[0].iloc[rows].reset_index(drop=True), people[1].iloc[rows].to_numpy(), rows


@pytest.mark.parametrize(("name", "spelling"), [("patient_nbr", int), ("MRN", "H{:05}".format)])
@pytest.mark.parametrize("is_dropped", [False, True])
def test_persons_with_several_rows_need_their_id(visits, name, spelling, is_dropped):
    X, y, person = visits
    X = X.assign(**{name: list(map(spelling, person))})
    with pytest.raises(ValueError, match=f'tell persons apart.*id_column="{name}"'):
        classifier(types={name: "drop"} if is_dropped else None).fit(X, y)


def test_with_that_id_the_fit_goes_on(visits):
    X, y, person = visits
    with pytest.warns(LimitWarning, match="several rows"):
        assert classifier(id_column="person").fit(X.assign(person=person), y).verdict_["parity_gap"].met


@pytest.fixture(scope="module")
def uneven(make_people):
    """Able men and unable women have many rows, so the rows have a wider gap than the persons."""
    X, y = make_people(2000)
    rows = np.arange(len(X)).repeat(np.where(np.where(X.sex == "M", X.score > 1, X.score < -0.5), 12, 1))
    X = X.drop(columns=["height", "job"]).assign(person=X.index)
    return X.iloc[rows].reset_index(drop=True), y.iloc[rows].to_numpy()


def test_the_cuts_keep_the_limit_when_every_row_is_counted(uneven):
    with pytest.warns(LimitWarning, match="several rows"):
        fitted = classifier(id_column="person").fit(*uneven)
    assert group_gaps(fitted.predict(uneven[0]), uneven[0].sex).parity <= 0.42


def test_a_classifier_that_breaks_its_limit_on_the_rows_is_not_met(uneven):
    with pytest.warns(LimitWarning, match="several rows"), pytest.raises(LimitNotMetError, match="every row"):
        classifier(id_column="person", needs_sensitive=True).fit(*uneven)


def test_codes_that_all_groups_share_and_stated_features_are_no_persons(people):
    X, y = people
    shop = np.random.default_rng(0).integers(40, size=len(X))
    X = X.assign(shop_id=shop, school_id=2 * shop + (X.sex == "M"))
    assert classifier(types={"school_id": "category"}).fit(X, y).verdict_["parity_gap"].met


@pytest.mark.parametrize(
    ("columns", "step"),
    [(NUMBERS, LinearDiscriminantAnalysis()), (NUMBERS, SelectKBest(k=1)), (["region"], TargetEncoder())],
)
def test_an_earlier_step_that_learned_the_labels_is_refused(people, columns, step):
    with pytest.raises(ValueError, match=f"{type(step).__name__}.*learned from the labels"):
        make_pipeline(on(columns, step), classifier()).fit(*people)


def test_so_it_is_before_an_encoder_or_a_search(people):
    encoder = FairEncoder("sex", {"parity_gap": 0.4}, objective="label")
    with pytest.raises(ValueError, match="learned from the labels"):
        make_pipeline(on(NUMBERS, SelectKBest(k=1)), encoder, LogisticRegression()).fit(*people)
    search = GridSearchCV(classifier(), {"confidence": [0.9]}, cv=2, error_score="raise")
    with pytest.raises(ValueError, match="learned from the labels"):
        make_pipeline(on(NUMBERS, SelectKBest(k=1)), search).fit(*people)


def test_a_scaler_and_a_step_that_is_frozen_pass(people, make_people):
    frozen = FrozenEstimator(on(NUMBERS, SelectKBest(k=1)).fit(*make_people(200, seed=1)))
    pipeline = make_pipeline(on(NUMBERS, StandardScaler()), frozen, classifier()).fit(*people)
    assert pipeline[-1].verdict_["parity_gap"].met


def with_energy_limit(people, copies):
    rows = np.arange(400).repeat(copies)
    energy = at_most(lambda encoded: encoded.mean.square().mean(), 100.0, name="energy")
    encoder = FairEncoder(
        "sex",
        limits=[energy],
        id_column="person",
        solver=DescentAscent(steps=30),
        on_unmet="warn",
        random_state=0,
    )
    with warnings.catch_warnings(action="ignore", category=LimitWarning):
        return encoder.fit(people[0].iloc[rows].assign(person=rows)).verdict_["energy"]


def test_copies_of_a_row_do_not_narrow_the_interval_of_a_limit_with_no_audit(people):
    once, often = (with_energy_limit(people, copies) for copies in (1, 9))
    widths = [(each.interval[1] - each.estimate) / each.estimate for each in (once, often)]
    assert widths[1] > 0.6 * widths[0] > 0
    assert often.confidence == 0.95
    with pytest.raises(ValueError, match="too many rows each"):
        with_energy_limit(people, 30)
