import io
import zipfile

import numpy as np
import pandas as pd
import pyarrow
import pyarrow.parquet
import pytest

from lagopt import DescentAscent
from lagopt_fair import FairEncoder, ReadOptions, Table

RANDOM = np.random.default_rng(0)
PEOPLE = pd.DataFrame(
    {
        "id": np.arange(300),
        "sex": RANDOM.choice(["female", "male"], 300),
        "town": RANDOM.choice(["Köln", "Gießen", "Ulm"], 300),
        "pay": RANDOM.uniform(900, 20_000, 300).round(2),
        "hours": RANDOM.choice([0.5, 1.0], 300),
    }
)


def read(path):
    return pd.concat(Table(path), ignore_index=True)


def fitted(table, **settings):
    solver = DescentAscent(steps=5, repairs=0)
    encoder = FairEncoder("sex", {"rate": np.inf}, id_column="id", solver=solver, random_state=0, **settings)
    return encoder.fit(table)


def same(table, expected):
    assert table.to_dict("list") == expected.to_dict("list")


@pytest.mark.parametrize("name", ["t.csv", "t.parquet", "t.xlsx", "t.dta"])
def test_one_table_in_a_zip(tmp_path, name):
    writers = {"t.csv": PEOPLE.to_csv, "t.parquet": PEOPLE.to_parquet, "t.xlsx": PEOPLE.to_excel}
    if name in writers:
        writers[name](tmp_path / name, index=False)
    else:
        PEOPLE.to_stata(tmp_path / name, write_index=False, version=118)
    with zipfile.ZipFile(tmp_path / "t.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(tmp_path / name, f"data/{name}")
        for other in ("README.txt", "codebook.pdf", f"__MACOSX/._{name}"):
            archive.writestr(other, "x")
    same(read(tmp_path / "t.zip"), PEOPLE)
    with zipfile.ZipFile(tmp_path / "t.zip", "a") as archive:
        archive.writestr("more.csv", "a\n1\n")
    with pytest.raises(ValueError, match=r"several files.*more\.csv"):
        read(tmp_path / "t.zip")


def test_cp1252_is_found_far_down(tmp_path):
    (tmp_path / "t.csv").write_bytes(("n,town\n" + "1,Ulm\n" * 200_000 + "2,Köln\n").encode("cp1252"))
    assert read(tmp_path / "t.csv")["town"].iloc[-1] == "Köln"


@pytest.mark.parametrize("name", ["t.csv", "t.xlsx"])
def test_a_row_of_codes_above_the_header(tmp_path, name):
    rows = pd.DataFrame([list(PEOPLE), *PEOPLE.to_numpy()], columns=["", "X1", "X2", "X3", "Y"])
    (rows.to_csv if name == "t.csv" else rows.to_excel)(tmp_path / name, index=False)
    same(read(tmp_path / name), PEOPLE)


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_rows_and_their_lines_do_not_depend_on_the_blocks(tmp_path, monkeypatch, end):
    table = PEOPLE.assign(note=RANDOM.choice(["plain", 'a "b", c', f"two{end}lines"], 300))
    text = table.to_csv(index=False, lineterminator=end)
    (tmp_path / "t.csv").write_text(text, newline="")
    (tmp_path / "short.csv").write_text(text + "1,2" + end, newline="")
    for size in range(400, 420):
        monkeypatch.setattr("lagopt_fair._table.delimited.BLOCK_CHARACTERS", size)
        same(read(tmp_path / "t.csv"), table)
        with pytest.raises(ValueError, match=f"Line {len(text.splitlines()) + 1} "):
            read(tmp_path / "short.csv")


def test_decimal_commas_settle_the_other_columns(tmp_path):
    (tmp_path / "t.csv").write_text("a;b;c;d;e\n2,5;1.234;1,234;1,2;R$ 1.000,50\n3;7;NA;1,2,4;5,5 kr\n")
    assert read(tmp_path / "t.csv").to_dict("list") == {
        "a": [2.5, 3],
        "b": [1234, 7],
        "c": ["1.234", "NA"],
        "d": ["1,2", "1,2,4"],
        "e": ["R$1000.50", "5.5 kr"],
    }


def test_decimal_commas_give_the_same_z(tmp_path):
    PEOPLE.to_csv(tmp_path / "t.csv", index=False, sep=";", decimal=",", encoding="cp1252")
    z = fitted(PEOPLE).transform(PEOPLE)
    np.testing.assert_array_equal(fitted(PEOPLE).transform(Table(tmp_path / "t.csv")), z)
    np.testing.assert_array_equal(fitted(Table(tmp_path / "t.csv")).transform(PEOPLE), z)


def test_categories_with_commas_stay_apart(tmp_path):
    table = PEOPLE.assign(ticks=RANDOM.choice(["1,1", "1,10", "2"], 300))
    table.to_csv(tmp_path / "t.csv", index=False, sep=";", decimal=",")
    z = fitted(table, types={"ticks": "category"}).transform(table)
    encoder = fitted(Table(tmp_path / "t.csv"), types={"ticks": "category"})
    np.testing.assert_array_equal(encoder.transform(Table(tmp_path / "t.csv")), z)


@pytest.mark.skipif(not hasattr(pyarrow, "string_view"), reason="needs a newer pyarrow")
def test_string_views(tmp_path):
    table = pyarrow.table({"town": pyarrow.array(["Ulm", None], pyarrow.string_view())})
    try:
        pyarrow.parquet.write_table(table, tmp_path / "t.parquet")
    except pyarrow.ArrowNotImplementedError:
        pytest.skip("needs a newer pyarrow")
    assert read(tmp_path / "t.parquet")["town"].str.upper().dropna().tolist() == ["ULM"]
    frame = PEOPLE.astype({"town": "string[pyarrow]", "sex": "string[pyarrow]"})
    viewed = pyarrow.table(
        {name: pyarrow.array(PEOPLE[name].tolist(), "string_view") for name in ("sex", "town")}
    ).to_pandas(types_mapper=pd.ArrowDtype)
    viewed = frame.assign(**viewed)
    np.testing.assert_array_equal(fitted(viewed).transform(viewed), fitted(frame).transform(frame))


def test_dropping_n_keeps_the_zeros(tmp_path):
    (tmp_path / "t.csv").write_text("kids,owns\n0,yes\nN,no\n2,no\n")
    for column, left in {"kids": ["0", "2"], "owns": ["0"]}.items():
        table = Table(tmp_path / "t.csv", ReadOptions(drop_rows=[(column, "N")]))
        assert pd.concat(table)["kids"].tolist() == left


@pytest.mark.parametrize(("cells", "value", "left"), [("F F", "N", 2), ("0 1", "N", 2), ("2,5 3", "2,5", 1)])
def test_a_dropped_value_takes_its_own_rows_alone(tmp_path, cells, value, left):
    """The first file stands for a chunk in which N does not occur."""
    for name, some in {"a.csv": cells.split(), "b.csv": [value]}.items():
        (tmp_path / name).write_text("n;x\n" + "".join(f"1;{cell}\n" for cell in some))
    assert len(pd.concat(Table(tmp_path, ReadOptions(drop_rows=[("x", value)])))) == left


@pytest.mark.parametrize("first", ["n/a,n/a,z", ",null,z", ",Exempt,x"])
def test_a_first_row_is_not_taken_for_names_under_codes(tmp_path, first):
    rows = "".join(f"{row % 5},{row % 7},x\n" for row in range(40))
    (tmp_path / "t.csv").write_text(f"q1,q2,q3\n{first}\n{rows}")
    assert len(read(tmp_path / "t.csv")) == 41


def test_long_utf8_with_carriage_returns_alone(tmp_path, monkeypatch):
    (tmp_path / "t.csv").write_bytes(("n,town\r" + "1,Łódź\r" * 50).encode())
    for size in range(20, 26):
        monkeypatch.setattr("lagopt_fair._table.opening._BLOCK_BYTES", size)
        assert set(read(tmp_path / "t.csv")["town"]) == {"Łódź"}


def test_a_table_of_licences_is_no_licence(tmp_path):
    with zipfile.ZipFile(tmp_path / "t.zip", "w") as archive:
        archive.writestr("license_holders.csv", PEOPLE.to_csv(index=False))
        archive.writestr("LICENSE", "x")
    same(read(tmp_path / "t.zip"), PEOPLE)


@pytest.mark.parametrize(
    ("early", "late"), [("a;b\n2,5;1.234\n", "a;b\n3;1.5\n"), ("a\tb\n2\t1.234\n", "a\tb\n3\t1,5\n")]
)
def test_a_later_chunk_cannot_change_the_decimal_mark(tmp_path, early, late):
    (tmp_path / "a.csv").write_text(early)
    (tmp_path / "b.csv").write_text(late)
    with pytest.raises(ValueError, match=r"'1\.234' on line 2"):
        read(tmp_path)


@pytest.mark.parametrize(("amount", "separator"), [("kr. 1.200", ","), ("Rp 1.200", ","), ("1.200 €", ";")])
def test_a_point_in_an_amount_may_mark_thousands(tmp_path, amount, separator):
    (tmp_path / "t.csv").write_text(f"n{separator}pay\n1{separator}{amount}\n", encoding="utf-8")
    with pytest.raises(ValueError, match="decimals or thousands"):
        read(tmp_path / "t.csv")
    assert "1200" in pd.concat(Table(tmp_path / "t.csv", ReadOptions(decimal=",")))["pay"][0]


@pytest.mark.parametrize("spelling", ["kr. {}.200", "{}.200 €"])
@pytest.mark.parametrize("dtype", [object, "string[pyarrow]", "category"])
def test_such_amounts_are_not_guessed_in_parquet_or_in_memory(tmp_path, spelling, dtype):
    table = PEOPLE.assign(pay=pd.Series([spelling.format(1 + row % 30) for row in range(300)], dtype=dtype))
    table.to_parquet(tmp_path / "t.parquet")
    encoder = fitted(PEOPLE)
    for use in (fitted, encoder.transform):
        for given in (table, Table(tmp_path / "t.parquet")):
            with pytest.raises(ValueError, match="decimals or thousands"):
                use(given)
    np.testing.assert_array_equal(
        encoder.transform(Table(tmp_path / "t.parquet", ReadOptions(decimal=","))),
        encoder.transform(PEOPLE.assign(pay=1_200 + 1_000 * (np.arange(300) % 30))),
    )


def test_amounts_in_memory_pass_if_they_show_their_point_or_are_no_numbers():
    numbers = PEOPLE.assign(pay=np.resize([1.25, 2.125, 3.5], 300))
    amounts, encoder = numbers.assign(pay=numbers["pay"].map("{} €".format)), fitted(numbers)
    np.testing.assert_array_equal(
        encoder.transform(amounts.assign(unused="1.200 €")), encoder.transform(numbers)
    )
    bands = PEOPLE.assign(fee=np.resize(["1.200 €", "2.400 €", "3.600 €"], 300))
    assert len(fitted(bands, types={"fee": "category"}).transform(bands)) == 300


@pytest.mark.parametrize("separator", "\t,")
def test_a_later_point_is_not_guessed_after_a_fit_with_decimal_commas(tmp_path, separator):
    PEOPLE.to_csv(tmp_path / "fit.tsv", index=False, sep="\t", decimal=",")
    fitted(Table(tmp_path / "fit.tsv")).save(tmp_path / "encoder.safetensors")
    encoder, later = FairEncoder.load(tmp_path / "encoder.safetensors"), tmp_path / "later.txt"
    PEOPLE.assign(pay="12.500").to_csv(later, index=False, sep=separator)
    for given in (Table(later), PEOPLE.assign(pay="12.500")):
        with pytest.raises(ValueError, match=r"'12\.500'.*decimals or thousands"):
            encoder.transform(given)
    PEOPLE.to_csv(later, index=False, sep=separator)
    np.testing.assert_array_equal(encoder.transform(Table(later)), encoder.transform(PEOPLE))


@pytest.mark.parametrize("files", [["1,1 1,10 2"], ["1,1 2", "1,10"]])
def test_untyped_categories_with_commas_are_not_merged(tmp_path, files):
    for number, cells in enumerate(files):
        (tmp_path / f"{number}.csv").write_text("n;ticks\n" + "".join(f"1;{it}\n" for it in cells.split()))
    with pytest.raises(ValueError, match=r"both '1,1' and '1,10'.*category"):
        read(tmp_path)


@pytest.mark.parametrize(
    "files", [["0 1"], ["1", "F"], ["Y N", "0 1"], ["yes no N"], ["ja nein"], ["1", "2"]]
)
def test_rows_with_another_spelling_of_a_dropped_no_do_not_get_through(tmp_path, files):
    for number, cells in enumerate(files):
        (tmp_path / f"{number}.csv").write_text("n,consent\n" + "".join(f"1,{it}\n" for it in cells.split()))
    with pytest.raises(ValueError, match="'N' in 'consent' are to be left out"):
        list(Table(tmp_path, ReadOptions(drop_rows=[("consent", "N")])))


def test_short_words_of_another_alphabet_do_not_pass_for_cp1252(tmp_path):
    (tmp_path / "t.csv").write_text("n,consent\n1,да\n2,нет\n", encoding="cp1251")
    with pytest.raises(ValueError, match="encoding"):
        read(tmp_path / "t.csv")


def test_a_later_table_is_not_taken_for_cp1252_after_a_fit_on_other_letters(tmp_path):
    table = PEOPLE.assign(town=np.resize(["Plzeň", "Brno"], len(PEOPLE)))
    table.to_csv(tmp_path / "t.csv", index=False, encoding="cp1250")
    encoder = fitted(table)
    with pytest.raises(ValueError, match="not Western European"):
        encoder.transform(Table(tmp_path / "t.csv"))
    z = encoder.transform(Table(tmp_path / "t.csv", ReadOptions(encoding="cp1250")))
    np.testing.assert_array_equal(z, encoder.transform(table))


def test_a_file_is_read_once_though_its_encoding_shows_only_at_the_end(tmp_path, monkeypatch):
    data, taken = ("n,town\n" + "1,Ulm\n" * 50_000 + "2,Köln\n").encode("cp1252"), []

    class Counted(io.BytesIO):
        def close(self):
            if not self.closed:
                taken.append(self.tell())
            super().close()

    monkeypatch.setattr("lagopt_fair._table.opening._BLOCK_BYTES", 1_000)
    with monkeypatch.context() as patch:
        patch.setattr(type(tmp_path), "open", lambda *_: Counted(data))
        towns = set(read(tmp_path / "t.csv")["town"])
    assert towns == {"Ulm", "Köln"}
    assert len(data) <= sum(taken) < len(data) + 100


def test_amounts_with_commas_are_no_ids():
    whole = PEOPLE.assign(pay=PEOPLE["pay"].round() * 10)
    won = whole.assign(pay=whole["pay"].map("₩{:,.0f}".format))
    np.testing.assert_array_equal(fitted(won).transform(won), fitted(whole).transform(whole))
    with pytest.raises(ValueError, match="decimal comma"):
        fitted(PEOPLE.assign(pay=[f"R$ {row},50" for row in range(300)]))


def test_faults_of_statistical_files(tmp_path):
    import pyreadstat

    pyreadstat.write_xport(PEOPLE, tmp_path / "t.xpt")
    whole = (tmp_path / "t.xpt").read_bytes()
    for data, cause in {whole[:-1001]: "not a whole", whole.replace(b"Ulm", b"\xdclm"): "encoding"}.items():
        (tmp_path / "t.xpt").write_bytes(data)
        with pytest.raises(ValueError, match=rf"t\.xpt.*{cause}"):
            read(tmp_path / "t.xpt")
    (tmp_path / "t.arff").write_text("@relation r\n@attribute n INTEGER\n@data\n2.5\n")
    assert read(tmp_path / "t.arff")["n"].tolist() == [2.5]
    (tmp_path / "t.arff").write_text("@relation\n")
    with pytest.raises(ValueError, match=r"t\.arff is not a readable"):
        read(tmp_path / "t.arff")


@pytest.mark.parametrize("separator", ",;\t")
def test_euros_with_a_point_before_three_digits_are_not_guessed(tmp_path, separator):
    (tmp_path / "t.csv").write_text(f"a{separator}debt\nx{separator}12.500 €\ny{separator}300 €\n", "utf-8")
    with pytest.raises(ValueError, match="decimals or thousands"):
        read(tmp_path / "t.csv")
