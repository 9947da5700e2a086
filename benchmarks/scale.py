"""Time and peak memory of the command line on tables of Adult's shape, each command in a process of its own.

The tables are Adult's rows drawn again and again, with a random id and a new fnlwgt, sorted by sex.
"""

import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd

from lagopt_fair.datasets import load_adult

from .common import finish
from .runs import Runs, arguments

ROWS_A_FILE = 250_000
FIT = "--label income --id id --limit rate=10 --limit leakage=0.1 --seed 0"


def write_table(folder, rows, suffix, times):
    """With `times` as many columns and groups: further records side by side, and a made-up region."""
    adult, generator = load_adult()[0], np.random.default_rng(0)
    folder.mkdir()
    ids = generator.permutation(rows)
    is_male = np.arange(rows) >= rows * (adult.sex == "Female").mean()
    for start in range(0, rows, ROWS_A_FILE // times):
        males = is_male[start : start + ROWS_A_FILE // times]
        places = np.where(
            males,
            *(generator.choice(np.flatnonzero(adult.sex == sex), len(males)) for sex in ("Male", "Female")),
        )
        part = adult.iloc[places].reset_index(drop=True)
        part["fnlwgt"] += generator.integers(1000, size=len(part))
        features = adult.drop(columns=["sex", "income"])
        more = [
            features.sample(len(part), replace=True, random_state=generator, ignore_index=True).add_suffix(
                f"{n}"
            )
            for n in range(1, times)
        ]
        part = pd.concat([part, *more], axis=1).assign(id=ids[start : start + len(part)])
        if times > 1:
            part["region"] = generator.integers(times, size=len(part))
        path = folder / f"{start:08}.{suffix}"
        part.to_parquet(path) if suffix == "parquet" else part.to_csv(path, index=False)


def command_line(command, processes):
    launcher = f"-m torch.distributed.run --nproc-per-node {processes} --master-addr 127.0.0.1 "
    return f"{launcher * (processes > 1)}-m lagopt_fair {command}".split()


def measured(words):
    """For Python with these arguments: seconds on the clock and on the processors, and the peak memory."""
    program = [sys.executable, *words]
    start = time.perf_counter()
    child = subprocess.Popen(program, env=os.environ | {"OMP_NUM_THREADS": "1"}, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(status)
    return {
        "seconds": time.perf_counter() - start,
        "cpu_seconds": usage.ru_utime + usage.ru_stime,
        "peak_mib": usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10),
        "status": child.returncode,
    }


def commands(rows, suffix, times, processes):
    with tempfile.TemporaryDirectory() as name:
        table, out, z = (Path(name, part) for part in ("table", "out", "z.parquet"))
        # In a child, since a process starts with the peak memory of the one that it was forked from.
        with ProcessPoolExecutor(1) as pool:
            pool.submit(write_table, table, rows, suffix, times).result()
        sensitive = "--sensitive sex" + " --sensitive region" * (times > 1)
        lines = {"fit": f"fit {table} {sensitive} {FIT} --out {out}"}
        if processes == 1:
            lines["transform"] = f"transform {out} {table} --out {z}"
            lines["audit"] = f"audit {z} {table} {sensitive} --id id"
        return {
            "commands": [
                {"command": key, **measured(command_line(line, processes))} for key, line in lines.items()
            ]
        }


def main():
    quick = arguments(__doc__).quick
    runs, (small, large) = Runs("scale", quick), (20_000, 200_000) if quick else (500_000, 5_000_000)
    cases = [(small, "parquet", 1, 1), (large, "parquet", 1, 1)]
    if not quick:
        cases += [
            (small, "csv", 1, 1),
            (large, "csv", 1, 1),
            (small, "parquet", 10, 1),
            (small, "parquet", 1, 2),
        ]
    rows = []
    for case in cases:
        setting = dict(zip(("rows", "suffix", "times", "processes"), case, strict=True))
        rows += [setting | each for each in runs.once(commands, **setting)["commands"]]
    table = runs.write("scale", rows)
    runs.close()
    print(table.to_string(index=False))
    usual = table.query("times == 1 and processes == 1").set_index(["rows", "suffix", "command"])
    growth = usual.loc[large] / usual.loc[small]
    speed = large / usual.loc[(large, "parquet", "transform"), ["seconds", "cpu_seconds"]].max()
    targets = {
        "every command ends with status 0": (table.status == 0).all(),
        "time grows at most linearly": (growth.seconds <= large / small).all(),
        "peak memory under 2 GiB": (table.peak_mib < 2048).all(),
    }
    if not quick:  # Small tables are held whole, and the imports are most of their time.
        targets["peak memory grows at most 1.5 times"] = (growth.peak_mib <= 1.5).all()
        targets[f"transform does 200,000 rows a second ({speed:,.0f})"] = speed >= 200_000
    finish(targets)


if __name__ == "__main__":
    main()
