from pathlib import Path

import pytest

from lagopt_fair import FairEncoder

FILES = ("release.csv", "encoder.safetensors", "verdict.json", "report.html", "datasheet.html")


@pytest.fixture
def fit(run, table, tmp_path):
    options = ["--sensitive", "sex", "--id", "person", "--limit", "rate=inf", "--seed", 0, "--out", tmp_path]
    return lambda *more: run("fit", table, *options, *more, steps=10)


@pytest.mark.parametrize("changes", range(2 * len(FILES)))
def test_a_stop_at_any_moment_leaves_the_files_of_one_run(fit, tmp_path, monkeypatch, contents, changes):
    for name in FILES:
        (tmp_path / name).write_text("old")
    left = iter(range(changes))

    def stopping(change):
        def counted(*paths, **settings):
            if Path(paths[-1]).parent == tmp_path and next(left, None) is None:
                raise KeyboardInterrupt
            return change(*paths, **settings)

        return counted

    with monkeypatch.context() as patch:
        patch.setattr(Path, "unlink", stopping(Path.unlink))
        patch.setattr(Path, "replace", stopping(Path.replace))
        assert "Aborted" in fit("--overwrite").stderr
    files = contents(tmp_path)
    assert files.pop("lagopt-ledger")  # It comes first, and is never replaced.
    assert len({content == b"old" for content in files.values()}) <= 1
    assert "release.csv" not in files or set(files) == set(FILES)


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("comes_during_the_fit", [False, True])
def test_someone_elses_file_of_the_same_name_is_kept(
    fit, tmp_path, monkeypatch, contents, name, comes_during_the_fit
):
    usual = FairEncoder.fit

    def overtaken(*arguments):
        (tmp_path / name).write_text("{}")
        return usual(*arguments)

    if comes_during_the_fit:
        monkeypatch.setattr(FairEncoder, "fit", overtaken)
    else:
        (tmp_path / name).write_text("{}")
    result = fit()
    assert (result.exit_code, "--overwrite" in result.stderr) == (2, True)
    assert contents(tmp_path) == {name: b"{}"}
