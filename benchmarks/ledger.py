"""Time and peak memory of `transform` with its checks and ledger, beside writing z with neither.

The table is Adult's rows drawn again and again, sorted by sex, so each file is shuffled. It has pseudonyms.
z is Gaussian, with ten columns. In the second table everyone is a year older.
"""

import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pandas as pd

from lagopt_fair import FairEncoder, Table
from lagopt_fair.datasets import load_adult

from .common import finish, record, use_one_thread
from .runs import arguments
from .scale import measured, write_table


def prepare(folder, rows):
    use_one_thread()
    write_table(folder / "first", rows, "parquet", 1)
    (folder / "second").mkdir()
    for path in (folder / "first").iterdir():
        part = pd.read_parquet(path)
        part.assign(age=part.age + 1).to_parquet(folder / "second" / path.name)
    train = load_adult()[0].drop(columns="income").assign(id=lambda table: table.index)
    (folder / "fit").mkdir()
    FairEncoder("sex", id_column="id", random_state=0).fit(train).save(folder / "fit" / "encoder.safetensors")


def unchecked(folder):
    encoder = FairEncoder.load(folder / "fit" / "encoder.safetensors")
    for number, chunk in enumerate(Table(folder / "first")):
        z = pd.DataFrame(encoder.transform(chunk)).add_prefix("z").assign(id=chunk.id)
        z.to_parquet(folder / f"unchecked-{number}.parquet")


def main():
    people = 200_000 if arguments(__doc__).quick else 5_000_000
    with tempfile.TemporaryDirectory() as name:
        folder, rows = Path(name), []
        # In a child, since a process starts with the peak memory of the one that it was forked from.
        with ProcessPoolExecutor(1) as pool:
            pool.submit(prepare, folder, people).result()
        transform = f"-m lagopt_fair transform {folder}/fit --pseudonyms --out {folder}/z.parquet {folder}"
        commands = {
            "z alone, unchecked": [
                "-c",
                f"from benchmarks.ledger import *; unchecked(Path({name!r}))",
            ],
            "first file": f"{transform}/first".split(),
            "second file, --keep-earlier": f"{transform}/second --keep-earlier".split(),
        }
        for title, words in commands.items():
            rows.append({"command": title, "people": people, **measured(words)})
            table = record("ledger", rows)
    finish(
        {
            "every command ends with status 0": (table.status == 0).all(),
            "peak memory under 2 GiB": (table.peak_mib < 2048).all(),
        }
    )


if __name__ == "__main__":
    main()
