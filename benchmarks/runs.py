"""The runs of a long benchmark: each is saved as it ends, so that a stopped benchmark goes on from there."""

import argparse
import json
import time

import pandas as pd

from .common import RESULTS, use_one_thread


def arguments(description, *, diabetes=False, parts=(), peer=None, seeds=None):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--quick", action="store_true", help="fewer runs, written to results/quick")
    if diabetes:
        parser.add_argument("--diabetes", metavar="FILE", help="diabetic_data.csv.gz, else it is left out")
    if peer:
        parser.add_argument("--peer", metavar="PYTHON", help=f"one that has {peer}, else that is left out")
    if seeds:
        parser.add_argument("--seeds", type=int, default=seeds, help="how many to run")
    if parts:
        parser.add_argument("--only", choices=parts, help="run this part alone")
    return parser.parse_args()


class Runs:
    """`folder` is where results and plots go."""

    def __init__(self, name, quick):
        use_one_thread()
        self.folder = RESULTS / "quick" if quick else RESULTS
        self.folder.mkdir(exist_ok=True)
        self._saved = self.folder / f"{name}.unfinished.json"
        self._rows = json.loads(self._saved.read_text()) if self._saved.exists() else {}

    def once(self, run, **setting):
        """`run(**setting)` gives a dict of figures. Returns them with the setting and the CPU seconds."""
        key = json.dumps([run.__name__, setting], sort_keys=True)
        if key not in self._rows:
            start = time.process_time()
            figures = run(**setting)
            row = {**setting, "cpu_seconds": time.process_time() - start, **figures}
            self._rows[key] = json.loads(pd.Series(row, dtype=object).to_json())
            partial = self._saved.with_suffix(".partial")
            partial.write_text(json.dumps(self._rows))
            partial.replace(self._saved)
            print(run.__name__, self._rows[key], flush=True)
        return self._rows[key]

    def write(self, name, rows):
        table = pd.DataFrame(rows).round(4)
        table.to_csv(self.folder / f"{name}.csv", index=False)
        return table

    def close(self):
        """All runs are done and written, so the next start is a fresh one."""
        self._saved.unlink(missing_ok=True)
