import json
import re


def test_the_demo_certifies_a_gap_and_keeps_most_of_the_accuracy(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    out = tmp_path / "lagopt-demo"
    out.mkdir()
    (out / "release.csv").write_text("from the last demo")
    result = command("demo")
    assert (result.exit_code, result.stderr) == (0, "")
    assert re.search(r"parity_gap +at most 0.1 +0\.\d+ +certified +met", result.stdout)
    assert "Becker" in result.stdout
    assert len((out / "release.csv").read_text().splitlines()) == 1 + 32_561

    certified = json.loads((out / "verdict.json").read_text())["limits"]["parity_gap"]["value"]
    (_, raw_gap), (accuracy, gap) = re.findall(r"(0\.\d{3}) +(0\.\d{3})$", result.stdout, re.MULTILINE)
    assert float(gap) < certified <= 0.1 < float(raw_gap)
    assert float(accuracy) > 0.82


def test_the_demo_does_not_replace_a_real_release(run, released, contents):
    before = contents(released)
    assert run("demo", "--out", released).exit_code == 2
    assert contents(released) == before
