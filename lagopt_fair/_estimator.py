"""`FairEncoder`, the scikit-learn face of the plugin, and the base that it shares with the classifier."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.metadata_routing import UNUSED
from sklearn.utils.validation import check_is_fitted

from lagopt import DescentAscent, Multiplier

from ._fit import fit_one
from ._forms import form_for
from ._forms.gaussian.inverse import decoded
from ._networks import Network
from ._precision import for_training
from ._problem.coding import CodedTable
from ._problem.config import Config
from ._problem.pipelines import refuse_steps_that_learned_labels
from ._problem.spec import ProblemSpec
from ._problem.terms import Limits, Objectives
from ._release import storage, writer
from ._release.encoding import chunks_for, coded_chunks, z_of
from ._release.files import LEDGER
from ._release.fitted import Fitted
from ._release.ledger.place import Ledger
from ._release.ledger.series import PSEUDONYMS, Series
from ._release.partitions import lazy_transform, partitions_for
from ._release.record import FileRecord
from ._stating import state_problem
from ._table.chunks import Chunks
from ._table.dask_frames import Partitions, is_dask_frame, refuse_dask
from ._table.read import Table
from ._table.sample import TableSample
from ._terms.objectives import Reconstruction
from ._verdict import LimitNotMetError, LimitWarning, Verdict


class FairEstimator(BaseEstimator):  # type: ignore[misc]
    """States the problem from its parameters, holds a fit, and keeps one that missed a limit from use."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def _config(self) -> Config:
        return Config.of(self.get_params(deep=False))

    def _problem(self, X: Any, y: Any, sensitive_features: Any) -> tuple[ProblemSpec, CodedTable]:
        config = self._config()
        spec, table = state_problem(config, config.draw_seed(), X, y, sensitive_features)
        if len(table.split.sealed):
            refuse_steps_that_learned_labels(self)
        return spec, table

    def _begin_fit(self) -> None:
        if self.on_unmet not in ("raise", "warn"):
            raise ValueError(f"on_unmet must be 'raise' or 'warn', not {self.on_unmet!r}.")
        for name in [name for name in vars(self) if name.endswith("_") and not name.startswith("_")]:
            delattr(self, name)

    def _miss(self, verdict: Mapping[str, Verdict]) -> LimitNotMetError | None:
        return None if all(each.met for each in verdict.values()) else LimitNotMetError(verdict)

    def _raise_or_warn(self, miss: LimitNotMetError) -> None:
        if self.on_unmet == "raise":
            raise miss
        warnings.warn(str(miss), LimitWarning, stacklevel=3)

    def _holding(self, fitted: Fitted) -> Self:
        self.fitted_ = fitted
        self.verdict_ = fitted.verdict
        self.columns_ = fitted.task.schema.describe()
        self.n_features_in_ = len(fitted.input_columns)
        if fitted.has_names:
            self.feature_names_in_ = np.array(fitted.input_columns, dtype=object)
        return self

    def _require_usable(self) -> None:
        check_is_fitted(self)
        if self.on_unmet == "raise" and (miss := self._miss(self.verdict_)):
            raise miss

    def _partitions(
        self, X: Any, sensitive_features: Any, *, with_ids: bool = True, y: Any = None, to_judge: bool = False
    ) -> Partitions:
        self._require_usable()
        return partitions_for(
            self.fitted_, X, y, sensitive_features, self.progress, with_ids=with_ids, drops_rows=to_judge
        )

    def _to_release(
        self, X: Any, sensitive_features: Any, *, with_ids: bool = True, y: Any = None, to_judge: bool = False
    ) -> Chunks | TableSample:
        self._require_usable()
        return chunks_for(
            self.fitted_ if with_ids else replace(self.fitted_, id_column=None),
            X,
            y,
            sensitive_features,
            with_groups=self.fitted_.form.needs_sensitive or (to_judge and sensitive_features is not None),
            progress=self.progress,
            owner=type(self).__name__,
            drops_rows=to_judge,
        )


class FairEncoder(TransformerMixin, FairEstimator):  # type: ignore[misc]
    """Turn a table into a representation z that stays useful, and tells little of the sensitive columns.

    Args:
        sensitive: The sensitive columns of X. Several mean their intersections. Or pass
            `sensitive_features` to each method, as in fairlearn.
        limits: Registered names with their limits, or a list of constraints. "leakage:sex" narrows a limit
            to one column. By default `{"rate": 10, "leakage": 0.1}`, and for a table the leakage alone.
        objective: A registered name, names with weights, or an objective.
        form: "levels" makes z one of a few ordered levels, with no noise, "gaussian" a noisy vector, and
            "table" the table's own columns, with some cells changed. "auto" takes levels for the objective
            "label", if the limits are gaps, ratios and leakages and no argument of the Gaussian form is set.
        estimator: For levels, the model of the label in place of boosted trees: a scikit-learn estimator, a
            torch module, or a function `(n_inputs, n_outputs)` that makes one. It is cloned and cross-fitted.
            Only a model in `FittedOnOtherRows` is used as it is.
        levels: The most levels, from 2 to 12. By default as many as the groups' sizes support, up to 8.
        small_groups: For levels, what becomes of groups too small to certify: "refuse", "pool" them as one,
            or "measure" them and certify the others.
        weights: For a table, how much a change in a column counts, such as `{"age": 3}`. The others have 1.
        fixed: For a table, the columns to leave as they are.
        n_components: The dimension of a Gaussian z. By default 10, or fewer under a gap limit.
        confidence: With which a limit is judged. All gap limits hold together with it.
        id_column: Tells persons apart. A person's rows stay on one side of every split, and a row's noise
            follows its id and not its place in the table.
        types: Column types that replace the guessed ones.
        cuts: Edges at which a sensitive column of numbers is cut, such as `{"age": [25]}`.
        continuous: A sensitive column of numbers that is not cut. Its leakage can be limited, but no gap.
        keep_missing: Whether rows with no sensitive value are a group, and not an error.
        positive: The label's positive class. By default 1, true or yes, or else the rarest.
        needs_sensitive: If false, the encoder does not see u, so `transform` does not ask for it.
        network: The encoder's network, or a function `(n_inputs, n_outputs)` that makes it.
        multipliers: By limit, a number that fixes its multiplier, or a `lagopt.Multiplier`.
        solver: Replaces the tuned `lagopt.DescentAscent`.
        batch_size: Rows a step. By default 256 or 384.
        device: Where to train and to transform.
        checkpoint: A folder that training is saved to, and resumed from. It needs a `random_state`.
        on_unmet: Whether a limit that is not met raises `LimitNotMetError` or only warns.
        progress: Whether to show a progress bar. By default only on a terminal.
        random_state: Fixes the encoder and, together with the table, the key of the noise.

    Attributes:
        verdict_: A `Verdict` for each limit.
        history_: The objective, values and multipliers over the steps.
        columns_: How each column was typed and treated.
        form_: "levels", "gaussian" or "table".
        n_components_: The dimension of z.
    """

    __metadata_request__fit: ClassVar = {"sensitive_features": True}
    __metadata_request__transform: ClassVar = {"sensitive_features": True}
    __metadata_request__inverse_transform: ClassVar = {"z": UNUSED, "sensitive_features": True}
    __metadata_request__score: ClassVar = {"sensitive_features": True}

    def __init__(
        self,
        sensitive: str | Sequence[str] | None = None,
        limits: Limits | None = None,
        *,
        objective: Objectives = "reconstruction",
        form: Literal["auto", "levels", "gaussian", "table"] = "auto",
        estimator: Any = None,
        levels: int | None = None,
        small_groups: Literal["refuse", "pool", "measure"] = "refuse",
        weights: Mapping[str, float] | None = None,
        fixed: str | Sequence[str] | None = None,
        n_components: int | None = None,
        confidence: float = 0.95,
        id_column: str | None = None,
        types: Mapping[str, str] | None = None,
        cuts: Mapping[str, Sequence[float]] | None = None,
        continuous: str | None = None,
        keep_missing: bool = False,
        positive: object = None,
        needs_sensitive: bool = True,
        network: Network | None = None,
        multipliers: Mapping[str, float | Multiplier] | None = None,
        solver: DescentAscent | None = None,
        batch_size: int | None = None,
        device: str | torch.device = "cpu",
        checkpoint: str | PathLike[str] | None = None,
        on_unmet: Literal["raise", "warn"] = "raise",
        progress: bool | None = None,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.sensitive = sensitive
        self.limits = limits
        self.objective = objective
        self.form = form
        self.estimator = estimator
        self.levels = levels
        self.small_groups = small_groups
        self.weights = weights
        self.fixed = fixed
        self.n_components = n_components
        self.confidence = confidence
        self.id_column = id_column
        self.types = types
        self.cuts = cuts
        self.continuous = continuous
        self.keep_missing = keep_missing
        self.positive = positive
        self.needs_sensitive = needs_sensitive
        self.network = network
        self.multipliers = multipliers
        self.solver = solver
        self.batch_size = batch_size
        self.device = device
        self.checkpoint = checkpoint
        self.on_unmet = on_unmet
        self.progress = progress
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None, *, sensitive_features: Any = None) -> Self:
        """Train, and judge every limit. `y` is used only where a term needs it.

        X may be a `Table` on disk, and `y` then names a column of it. Of a large table, a sample is used.

        Raises:
            LimitNotMetError: Unless `on_unmet="warn"`. The encoder is then left unfitted.
            ValueError: For bad input, before any training.
        """
        self._begin_fit()
        fitted = fit_one(*self._problem(X, y, sensitive_features))
        if miss := self._miss(fitted.verdict):
            self._raise_or_warn(miss)
        return self._holding(fitted)

    def transform(self, X: Any, *, sensitive_features: Any = None) -> Any:
        """z for each row: a float32 array, or for the form "table" a DataFrame with the index of X.

        A level follows from the row's content alone. A table's cells are moved at random, as z is drawn.

        A Gaussian z is one sample, on a grid of 2^-14, which stays the same while the row's id and content
        do. With no id, the same table gets the same z again. A few rows, or rows so alike that they could be
        other people's, get new noise at every call.

        A Dask DataFrame gives a lazy one, with its index. That needs an encoder with an `id_column`.
        """
        if is_dask_frame(X):
            table = self._partitions(X, sensitive_features)
            return lazy_transform(self.fitted_, table)
        rows = self._to_release(X, sensitive_features)
        z = z_of(self.fitted_, rows)
        return z.set_axis(X.index) if isinstance(z, pd.DataFrame) and isinstance(X, pd.DataFrame) else z

    def inverse_transform(self, z: Any, sensitive_features: Any = None) -> pd.DataFrame:
        """The decoder's best guess of each row, in the feature columns that the encoder uses.

        Args:
            z: As `transform` gives it, or a released table with the columns z0, z1 and so on.
            sensitive_features: With them the guess is closer, but tells of the groups again, so no limit
                covers it. Without them it is a function of z alone, and tells no more than z.

        Raises:
            ValueError: If there is no decoder: z is not Gaussian, or the objective has no "reconstruction".
        """
        check_is_fitted(self)
        refuse_dask(z=z, sensitive_features=sensitive_features)
        return decoded(self.fitted_.form, self.fitted_.task, z, sensitive_features)

    def write_release(
        self,
        X: Any,
        path: str | PathLike[str],
        *,
        sensitive_features: Any = None,
        y: Any = None,
        row_id: str | None = None,
        pseudonyms: bool = False,
        recipient: str | None = None,
        keep_earlier: bool = False,
        ledger: str | PathLike[str] | None = None,
    ) -> int:
        """Write the ids and z as CSV or Parquet, in bounded memory. Returns the number of rows.

        The file is judged first, with its ids, its order and the recipient's earlier files. If the order
        tells of the groups and there is an id, the rows are shuffled. A Dask DataFrame is encoded by its
        workers, and judged as a whole in this process. The rows that the fit's `drop_rows` named are left
        out of any table.

        Args:
            y: The label, to judge the odds and opportunity limits by. By default the column of X that is
                named as the fit's label was.
            row_id: A column with each row's own key, which is written beside the person's id. After a fit
                with no id it stands for the person, and the noise follows it.
            pseudonyms: Replace the ids by keyed hashes, here and in this recipient's later files.
            recipient: Names a series of files that is judged apart from the others.
            keep_earlier: Give the people whose rows changed the z that they had.
            ledger: The private folder that records the files, from now on. By default it is beside the
                saved encoder.

        Raises:
            FileRefusedError: If the file is over a limit beyond chance, unless `on_unmet="warn"`.
            ValueError: If the recipient's earlier files are not in the ledger, or if with no id their rows
                would get new noise.
        """
        table = (
            self._partitions(X, sensitive_features, y=y, to_judge=True)
            if is_dask_frame(X)
            else self._to_release(X, sensitive_features, y=y, to_judge=True)
        )
        if ledger is not None:
            self.ledger_.move_to(Path(ledger), self.fitted_.key)
        how = writer.Handover(row_id, pseudonyms, recipient, keep_earlier, self.on_unmet)
        record, _ = writer.write_release(self.fitted_, table, Path(path), self.ledger_, how)
        notes = list(record.notes)
        if record.shuffled:
            notes.append(writer.SHUFFLED)
        for note in notes:
            warnings.warn(note, LimitWarning, stacklevel=2)
        return record.rows

    def records(self, recipient: str | None = None) -> list[FileRecord]:
        """What the ledger has of each file that was written for this recipient, the earliest first."""
        check_is_fitted(self)
        return Series(self.ledger_.folder, self.fitted_.key, recipient).records()

    def pseudonyms(self, recipient: str | None = None) -> pd.DataFrame:
        """The private map from this recipient's pseudonyms to the ids, all as text."""
        check_is_fitted(self)
        entries = Series(self.ledger_.folder, self.fitted_.key, recipient).entries
        if not (maps := [path for entry in entries if (path := entry / PSEUDONYMS).exists()]):
            raise ValueError("No file of this recipient has pseudonyms.")
        names = pd.read_csv(maps[-1], nrows=0).columns.tolist()
        chunks = [chunk for path in maps for chunk in Table(path, text_columns=names)]
        return pd.concat(chunks).drop_duplicates(ignore_index=True)

    def fit_transform(self, X: Any, y: Any = None, *, sensitive_features: Any = None) -> Any:
        return self.fit(X, y, sensitive_features=sensitive_features).transform(
            X, sensitive_features=sensitive_features
        )

    def score(self, X: Any, y: Any = None, *, sensitive_features: Any = None) -> float:
        """Minus the objective: by default -L_r, in nats a row. For a table, minus the share changed."""
        check_is_fitted(self)
        if self.objective == "reconstruction" or isinstance(self.objective, Reconstruction):
            y = None  # A search passes its target, which may hold values that the fit did not see.
        fitted = self.fitted_
        table = chunks_for(fitted, X, y, sensitive_features, with_groups=True, progress=self.progress)
        return -fitted.form.loss(coded_chunks(fitted.task, table.read("encoding")))

    def workable_limits(self, X: Any, y: Any = None, *, sensitive_features: Any = None) -> dict[str, float]:
        """For each stated rate and leakage, a limit that is loose enough to be met. Less may do.

        This is the estimate of Song et al. (2019), section 4: the rate of a plain conditional VAE, which is
        trained for it, and the entropy of the groups.
        """
        spec, _ = self._problem(X, y, sensitive_features)
        with for_training():
            return form_for(spec).workable_limits(spec)

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[Any]:
        check_is_fitted(self)
        if input_features is not None:
            if self.fitted_.has_names and list(input_features) != self.fitted_.input_columns:
                raise ValueError("input_features is not equal to feature_names_in_.")
            if len(input_features) != self.n_features_in_:
                raise ValueError(f"input_features should have length equal to {self.n_features_in_}.")
        return np.array(self.fitted_.form.columns, dtype=object)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the fitted encoder, and beside it the ledger of its files. Keep both private."""
        check_is_fitted(self)
        series = self.ledger_.series_of(self.fitted_.key)
        storage.save(path, storage.Contents(self.fitted_, self.get_params(deep=False), series=series))
        self.ledger_.copy_to(Path(path).resolve().with_name(LEDGER), self.fitted_.key)

    @classmethod
    def load(cls, path: str | PathLike[str], **params: Any) -> Self:
        """Open a saved encoder. The file holds no code, so pass your own `network` or `objective` again."""
        stored = storage.load(path, params, "encoder")
        encoder = cls(**stored.params)._holding(stored.fitted)
        encoder.ledger_ = Ledger.beside(Path(path), stored.series)
        return encoder

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    def _holding(self, fitted: Fitted) -> Self:
        self.form_ = fitted.form.name
        self.history_ = fitted.history
        self.ledger_ = Ledger()
        self.n_components_ = len(fitted.form.columns)
        return super()._holding(fitted)
