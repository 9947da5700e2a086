"""Time and peak memory of the command line on tables of Adult's shape, each command in a process of its own.

The tables are Adult's rows drawn again and again, with a random id and a new fnlwgt, sorted by sex.
One part runs `fit` and `audit`. The other runs `transform`, with encoders that are fitted on Adult itself.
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
import pyarrow
import pyarrow.csv

from lagopt import DescentAscent
from lagopt_fair import FairEncoder
from lagopt_fair.datasets import load_adult

from .common import finish, use_one_thread
from .runs import Runs, arguments

ROWS_A_FILE = 250_000
FIT = "--label income --id id --limit rate=10 --limit leakage=0.1 --seed 0"
# What any program must do: read the table, and write its ids with ten random numbers each.
COPY = """
import sys, numpy, pyarrow.dataset, pyarrow.parquet
writer, generator = None, numpy.random.default_rng(0)
for rows in pyarrow.dataset.dataset(sys.argv[1]).to_batches(use_threads=False):
    z = generator.standard_normal((10, len(rows)), "float32")
    table = pyarrow.table([rows["id"], *z], ["id", *"0123456789"])
    writer = writer or pyarrow.parquet.ParquetWriter(sys.argv[2], table.schema, use_dictionary=False)
    writer.write_table(table)
writer.close()
"""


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
        if suffix == "parquet":
            part.to_parquet(path)
        else:
            options = pyarrow.csv.WriteOptions(quoting_style="none", include_header=False)
            with path.open("wb") as file:
                file.write(",".join(part.columns).encode() + b"\n")
                pyarrow.csv.write_csv(pyarrow.table(part), file, options)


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


def in_child(function, *given):
    """A process starts with the peak memory of the one that it was forked from, so this one stays small."""
    with ProcessPoolExecutor(1) as pool:
        pool.submit(function, *given).result()


def commands(rows, suffix, times, processes):
    with tempfile.TemporaryDirectory() as name:
        table, out = Path(name, "table"), Path(name, "out")
        in_child(write_table, table, rows, suffix, times)
        sensitive = "--sensitive sex" + " --sensitive region" * (times > 1)
        lines = {"fit": f"fit {table} {sensitive} {FIT} --out {out}"}
        if processes == 1:
            lines["audit"] = f"audit {out / 'release.csv'} {table} {sensitive} --id id"
        return {
            "commands": [
                {"command": key, **measured(command_line(line, processes))} for key, line in lines.items()
            ]
        }


def fit_part(runs, small, large, quick):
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
    print(table.to_string(index=False))
    usual = table.query("times == 1 and processes == 1").set_index(["rows", "suffix", "command"])
    growth = usual.loc[large] / usual.loc[small]
    targets = {
        "fit and audit end with status 0": (table.status == 0).all(),
        "their time grows at most linearly": (growth.seconds <= large / small).all(),
        "their peak memory is under 2 GiB": (table.peak_mib < 2048).all(),
    }
    if not quick:  # Small tables are held whole, and the imports are most of their time.
        ratio = (usual.cpu_seconds[large, "csv"] / usual.cpu_seconds[large, "parquet"]).max()
        targets["it grows at most 1.5 times"] = (growth.peak_mib <= 1.5).all()
        targets[f"from CSV they take at most 1.5 times as long ({ratio:.2f})"] = ratio <= 1.5
    return targets


def fit_encoders(folder):
    """A short training changes nothing in what a row costs."""
    use_one_thread()
    train = load_adult()[0].assign(id=lambda table: table.index)
    X, y, shared = train.drop(columns="income"), train.income, {"id_column": "id", "random_state": 0}
    gaussian = FairEncoder("sex", {"leakage": 0.1}, solver=DescentAscent(steps=300), **shared).fit(X, y)
    levels = FairEncoder("sex", {"parity_gap": 0.1}, objective="label", **shared).fit(X, y)
    for name, encoder in {"gaussian": gaussian, "levels": levels}.items():
        (folder / name).mkdir()
        encoder.save(folder / name / "encoder.safetensors")


def write_older(table, folder):
    folder.mkdir()
    for path in table.iterdir():
        part = pd.read_parquet(path)
        part.assign(age=part.age + 1).to_parquet(folder / path.name)


def transforms(small, large):
    """Each file is the first of its recipient, but for the last one."""
    cases = [
        ("gaussian", large, "parquet", ""),
        ("gaussian", large, "csv", ""),
        ("levels", large, "parquet", ""),
        ("levels", large, "csv", ""),
        ("gaussian", small, "parquet", ""),
        ("levels", small, "parquet", ""),
        ("gaussian", large, "parquet", "--pseudonyms"),
        ("gaussian", large, "older", "--pseudonyms --keep-earlier"),
    ]
    with tempfile.TemporaryDirectory() as name:
        folder, z = Path(name), f"{name}/z.parquet"
        in_child(fit_encoders, folder)
        for rows, suffix in ((small, "parquet"), (large, "parquet"), (large, "csv")):
            in_child(write_table, folder / f"{suffix}{rows}", rows, suffix, 1)
        in_child(write_older, folder / f"parquet{large}", folder / f"older{large}")
        found = [("none", large, "parquet", "", measured(["-c", COPY, f"{name}/parquet{large}", z]))]
        for number, (encoder, rows, table, options) in enumerate(cases):
            line = f"transform {name}/{encoder} {name}/{table}{rows} --out {z} {options}"
            recipient = number - (table == "older")
            figures = measured(command_line(f"{line} --recipient {recipient}", 1))
            found.append((encoder, rows, table, options, figures))
            print(*found[-1], flush=True)
    names = ("encoder", "rows", "table", "options")
    return {"commands": [dict(zip(names, case, strict=True)) | figures for *case, figures in found]}


def transform_part(runs, small, large, quick):
    table = runs.write("scale_transform", runs.once(transforms, small=small, large=large)["commands"])
    print(table.to_string(index=False))
    targets = {
        "transform ends with status 0": (table.status == 0).all(),
        "its peak memory is under 2 GiB": (table.peak_mib < 2048).all(),
    }
    plain = table[table.options == ""].set_index(["encoder", "rows", "table"])
    for form in () if quick else ("gaussian", "levels"):
        few, many, text = (
            plain.loc[form, *each] for each in ((small, "parquet"), (large, "parquet"), (large, "csv"))
        )
        speed, ratio = large / many.cpu_seconds, text.cpu_seconds / many.cpu_seconds
        targets |= {
            f"{form}: time grows at most linearly": many.cpu_seconds / few.cpu_seconds <= large / small,
            f"{form}: peak memory grows at most 1.5 times": many.peak_mib <= 1.5 * few.peak_mib,
            f"{form}: 500,000 rows a processor second ({speed:,.0f})": speed >= 500_000,
            f"{form}: CSV takes at most 1.5 times as long ({ratio:.2f})": ratio <= 1.5,
        }
    return targets


def main():
    parts = {"fit": fit_part, "transform": transform_part}
    given = arguments(__doc__, parts=list(parts))
    runs, sizes = Runs("scale", given.quick), (20_000, 200_000) if given.quick else (500_000, 5_000_000)
    targets = {}
    for name in [given.only] if given.only else parts:
        targets |= parts[name](runs, *sizes, given.quick)
    runs.close()
    finish(targets)


if __name__ == "__main__":
    main()
