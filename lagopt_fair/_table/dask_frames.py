"""A Dask DataFrame, whose partitions are worked on where they are. Dask is imported only once one is seen."""

import pickle
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Generic, TypeVar

import pandas as pd

from .chunks import Chunks, error_context
from .decimals import DecimalHints
from .frame import as_frame, find_columns

Result = TypeVar("Result")


def is_dask_frame(value: object) -> bool:
    return _is_dask(value) and hasattr(value, "columns") and getattr(value, "ndim", None) == 2


def refuse_dask(**arguments: object) -> None:
    """A Dask collection would be computed whole, and its rows may come in another order each time."""
    for name in [name for name, value in arguments.items() if _is_dask(value)]:
        raise ValueError(
            f"{name} is a Dask collection. Only the X of transform, write_release, predict and predict_proba "
            "can be a Dask DataFrame. Here, pass rows in memory, such as those of "
            "frame.sample(frac=0.01).compute(). fit also takes Table(folder), for files larger than memory."
        )


def _is_dask(value: object) -> bool:
    return hasattr(type(value), "__dask_graph__")


@dataclass(frozen=True)
class Partitions:
    """A Dask DataFrame, with the roles of its columns as in `Chunks`. `label` names a column."""

    frame: Any
    label: str | None
    sensitive: list[str] | None
    id_column: str | None
    progress: bool | None
    hints: DecimalHints

    def mapped(self, function: Callable[[Chunks], Any], empty: "pd.DataFrame | pd.Series[Any]") -> Any:
        """A lazy collection with the frame's index. `empty` is what `function` would give for no rows."""
        from dask.dataframe.utils import clear_known_categories

        # A partition may hold a category that the others lack.
        meta = clear_known_categories(empty.set_axis(self.frame._meta.index))
        return self.frame.map_partitions(_with_index, self._task(function), empty, meta=meta)

    def results(self, function: Callable[[Chunks], Result], scratch: Path) -> Iterator[Result]:
        """What `function` gives for each partition with rows, in order, and one at a time in this process.

        All come from one computation: in a second, rows could fall into other partitions. Until their turn,
        the results wait on a cluster's workers, or with no cluster in the private folder `scratch`.
        """
        from dask.base import get_scheduler
        from dask.delayed import delayed

        task = self._task(function)
        tasks = [delayed(_Task.run)(task, *each) for each in enumerate(self.frame.to_delayed())]
        client = getattr(get_scheduler(), "__self__", None)
        results = _spilled(tasks, scratch) if client is None else _fetched(tasks, client)
        return (each for each in results if each is not None)

    def _task(self, function: Callable[[Chunks], Any]) -> Any:
        """As one node of the graph, so that a worker is sent the encoder once."""
        from dask.delayed import delayed

        roles = Chunks(
            None, self.label, None, self.sensitive, self.id_column, progress=False, hints=self.hints
        )
        return delayed(_Task(function, roles), traverse=False, pure=False)


@dataclass(frozen=True)
class _Task(Generic[Result]):
    function: Callable[[Chunks], Result]
    roles: Chunks

    def run(self, number: int, partition: pd.DataFrame) -> Result | None:
        if not len(partition):
            return None
        with error_context(f"In partition {number:,}"):
            frame, label = as_frame(partition), self.roles.y
            y = None if label is None else frame[find_columns(frame, [label])[0]]
            return self.function(replace(self.roles, X=frame, y=y))


def _with_index(partition: pd.DataFrame, task: _Task[Any], empty: Any, partition_info: Any = None) -> Any:
    result = task.run(partition_info["number"], partition)
    return (empty if result is None else result).set_axis(partition.index)


def _fetched(tasks: list[Any], client: Any) -> Iterator[Any]:
    futures = client.compute(tasks)[::-1]
    try:
        while futures:
            yield futures.pop().result()
    except OSError as error:
        raise _unreadable(error) from error
    finally:
        client.cancel(futures)


def _spilled(tasks: list[Any], scratch: Path) -> Iterator[Any]:
    from dask.base import compute
    from dask.delayed import delayed

    paths = [scratch / f"partition-{number}.pickle" for number in range(len(tasks))]
    try:
        failures = compute(*map(delayed(_spill), tasks, paths))
    except OSError as error:
        raise _unreadable(error) from error
    for failure in filter(None, failures):
        raise failure
    for path in paths:
        yield pickle.loads(path.read_bytes())
        path.unlink()


def _spill(result: object, path: Path) -> OSError | None:
    """A failure to write is returned, so that it is not taken for one to read the table."""
    try:
        path.write_bytes(pickle.dumps(result))
    except OSError as error:
        return error
    return None


def _unreadable(error: OSError) -> ValueError:
    return ValueError(f"The Dask DataFrame cannot be computed: {error}")
