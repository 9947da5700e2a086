"""A limit on the size of a file stands in for a full disk: the writes fail in the kernel."""

import errno
import os
import resource
import stat
from contextlib import ExitStack, contextmanager

import pytest

import lagopt
from lagopt_fair import FairEncoder

OPTIONS = ["--sensitive", "sex", "--id", "person", "--label", "hired", "--seed", "1"]
TOO_LARGE = f"cannot be written: {os.strerror(errno.EFBIG)}."


@contextmanager
def files_of_at_most(size):
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, usual[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)


@pytest.fixture
def fit(run, table, tmp_path):
    return lambda *more: run("fit", table, *OPTIONS, "--limit", "rate=99", "--out", tmp_path / "out", *more)


def test_a_disk_that_fills_in_training_leaves_a_private_checkpoint_to_go_on_from(
    fit, tmp_path, monkeypatch, contents
):
    saved, usual, steps, before = tmp_path / "saved", lagopt.Run.step, [], {}

    def step(self):
        steps.append(self.steps)
        if len(steps) == 70:
            before.update(contents(saved))
            full.enter_context(files_of_at_most(len(before["run-1.pt"]) // 2))
        return usual(self)

    monkeypatch.setattr(lagopt.Run, "step", step)
    monkeypatch.setattr("lagopt._run._CHECKPOINT_EVERY", 40)
    with ExitStack() as full:
        full.callback(os.umask, os.umask(0))
        result = fit("--checkpoint", saved)
    assert result.exit_code == 2
    assert result.stderr.startswith(f"Error: {saved / 'run-1.pt'} {TOO_LARGE}")
    assert contents(saved) == before
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in (saved, *saved.iterdir())}
    assert modes == {"saved": 0o700, "run-1.pt": 0o600, "rows.sha256": 0o600}
    assert fit("--checkpoint", saved).exit_code == 0
    assert steps[80] == 40


@pytest.mark.parametrize("room", [0, 10_000])
@pytest.mark.parametrize(
    ("name", "limit"), [("fit", "rate=9"), ("sweep", "rate=5,9"), ("classify", "parity_gap=0.5")]
)
def test_a_full_output_is_found_before_training(run, table, tmp_path, monkeypatch, name, limit, room):
    for module in ("_estimator", "_classifier"):
        monkeypatch.setattr(f"lagopt_fair.{module}.fit_one", lambda *_: pytest.fail("Training began."))
    monkeypatch.setattr("lagopt_fair._sweep.fit_each", lambda *_: pytest.fail("Training began."))
    with files_of_at_most(room):
        result = run(name, table, *OPTIONS, "--limit", limit, "--out", tmp_path / "out")
    assert result.exit_code == 2
    assert result.stderr.startswith(f"Error: {tmp_path / 'out'} {TOO_LARGE}")
    assert not list(tmp_path.iterdir())


def test_a_bad_place_for_checkpoints_is_found_before_training(people, tmp_path, no_training):
    def fit(folder):
        FairEncoder("sex", id_column="person", checkpoint=folder, random_state=0).fit(people)

    with pytest.raises(ValueError, match=f"saved {TOO_LARGE}"), files_of_at_most(10_000):
        fit(tmp_path / "saved")
    (tmp_path / "file").touch()
    with pytest.raises(ValueError, match="file is not a folder"):
        fit(tmp_path / "file")
    with pytest.raises(ValueError, match="saved cannot be made: Not a directory"):
        fit(tmp_path / "file" / "saved")


def test_a_disk_that_fills_after_training_leaves_the_earlier_output(
    run, table, released, monkeypatch, contents
):
    before, usual = contents(released), FairEncoder.save

    def save(self, path):
        full.enter_context(files_of_at_most(1_000))
        usual(self, path)

    monkeypatch.setattr(FairEncoder, "save", save)
    with ExitStack() as full:
        result = run("fit", table, *OPTIONS, "--limit", "rate=99", "--out", released, "--overwrite")
    assert result.exit_code == 2
    assert result.stderr.startswith(f"Error: {released} {TOO_LARGE}")
    assert contents(released) == before


def test_a_full_disk_in_a_transform_names_no_temporary_file(run, table, released, tmp_path, contents):
    before = contents(released)
    with files_of_at_most(1_000):
        result = run("transform", released, table, "--out", tmp_path / "z.csv")
    assert result.exit_code == 2
    assert result.stderr.startswith(f"Error: The ledger {released / 'lagopt-ledger'} {TOO_LARGE}")
    assert contents(tmp_path) == {"released": before}
