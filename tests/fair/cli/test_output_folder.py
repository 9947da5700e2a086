from pathlib import Path

import pytest

from lagopt_fair._cli.folder import FILES, RELEASE, Folder


def publish(folder):
    with folder.publishing() as partial:
        for name in FILES:
            (partial / name).write_text("new")


@pytest.mark.parametrize("changes", range(2 * len(FILES)))
def test_a_stop_at_any_moment_leaves_the_files_of_one_run(tmp_path, monkeypatch, contents, changes):
    for name in FILES:
        (tmp_path / name).write_text("old")
    left = iter(range(changes))

    def stopping(change):
        def counted(*arguments, **settings):
            if next(left, None) is None:
                raise KeyboardInterrupt
            return change(*arguments, **settings)

        return counted

    with monkeypatch.context() as patch:
        patch.setattr(Path, "unlink", stopping(Path.unlink))
        patch.setattr(Path, "replace", stopping(Path.replace))
        with pytest.raises(KeyboardInterrupt):
            publish(Folder(tmp_path, overwrite=True))
    files = contents(tmp_path)
    assert len(set(files.values())) <= 1
    assert RELEASE not in files or set(files) == set(FILES)


@pytest.mark.parametrize("name", FILES)
def test_someone_elses_file_of_the_same_name_is_kept(tmp_path, contents, name):
    (tmp_path / name).write_text("{}")
    with pytest.raises(ValueError, match="--overwrite"):
        publish(Folder(tmp_path))
    assert contents(tmp_path) == {name: b"{}"}
