import gzip
import re
import zipfile
from datetime import date, datetime, timedelta
from decimal import Decimal
from importlib.resources import files

import numpy as np
import openpyxl
import pandas as pd
import pyarrow
import pyarrow.parquet
import pytest

from lagopt_fair import ReadOptions, Table
from lagopt_fair._features.schema import Schema
from lagopt_fair.datasets import load_adult, load_german

CLEAN = "id,city,pay\n007,Zürich,1200.5\n008,None,30\n009,NA,-4\n"
EXPECTED = {"id": ["007", "008", "009"], "city": ["Zürich", "None", "NA"], "pay": [1200.5, 30, -4]}
BODY = CLEAN.partition("\n")[2]


def read_table(*arguments, **settings):
    return pd.concat(Table(*arguments, **settings), ignore_index=True)


@pytest.fixture
def read(tmp_path):
    def read(content, name="table.csv", **options):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, ReadOptions(**options), text_columns=["ID"])

    return read


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (CLEAN, {}),
        (CLEAN.replace(",", ";"), {}),
        (CLEAN.replace(",", "\t"), {}),
        (CLEAN.replace(",", "|"), {}),
        (CLEAN.replace(",", " , "), {}),
        (CLEAN.replace(",", "  "), {"name": "table.txt"}),
        (CLEAN.replace(",", "~"), {"separator": "~"}),
        (CLEAN.replace(",", "\t"), {"separator": "tab"}),
        ("sep=;\n" + CLEAN.replace(",", ";"), {}),
        (CLEAN.replace("\n", "\r\n"), {}),
        (CLEAN.replace("\n", ",\n"), {}),
        (CLEAN.replace("\n", "\n\n,,\n  \n"), {}),
        (CLEAN.replace("Zürich", ' "Zürich"'), {}),
        ("Staff list\n\n" + CLEAN, {}),
        ("Staff list,,\n" + CLEAN, {}),
        ("made,by,me\n" + CLEAN, {"skip_rows": 1}),
        (BODY, {"names": ["id", "city", "pay"]}),
        (CLEAN, {"names": ["id", "city", "pay"]}),
        (CLEAN.encode("utf-8-sig"), {}),
        (CLEAN.encode("cp1252"), {"encoding": "cp1252"}),
        (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
        (CLEAN.encode("cp1252"), {}),
        (CLEAN.replace(",", "\t").replace(".", ",").encode("utf-16"), {"name": "table.txt"}),
        (("\ufeff" + CLEAN).encode("utf-16-be"), {}),
        (CLEAN.replace("\n", "\r"), {}),
        (CLEAN.replace("30\n", "30,,\n"), {}),
        (CLEAN.replace(",", "¦"), {"separator": "¦"}),
        (CLEAN.replace(",", ";").replace("1200.5", "1.200,5"), {}),
        (gzip.compress(CLEAN.encode(), mtime=0), {"name": "TABLE.CSV.GZ"}),
        (CLEAN.replace(",", ";").replace("1200.5", "1.200,5"), {"decimal": ","}),
        (CLEAN.replace("1200.5", '"1,200.5"'), {"decimal": "."}),
    ],
)
def test_ordinary_forms_read_alike(read, content, options):
    assert read(content, **options).to_dict("list") == EXPECTED


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "no rows"),
        ("id,city\n", {}, "header but no rows"),
        ("1,Oslo,5\n3,Oslo,9\n4,Bern,7\n", {}, "no header.*--names"),
        (BODY, {"names": ["id", "city"]}, "--names gives 2 names.*3 columns"),
        (CLEAN + "010,Bern\n", {}, "Line 5 .* 2 cells.* 3 columns"),
        (CLEAN + "010,Bern,1,5\n", {}, "Line 5 .* 4 cells.* 3 columns"),
        (CLEAN + '010,Bern,"5\n011,Bern,6\n', {}, "Line 5 .*quotation mark"),
        ('a\tb\tc\n1\t"\tx\n2\t"\ty\n3\tz\tw\n', {"name": "t.tsv"}, "Line 2 .*rows under it.*quotation"),
        (CLEAN + "Total,,1226.5\n", {}, "Line 5 .*'Total' row"),
        ("a,b\ncm,kg\n" + "170,60\n" * 12, {}, r"Line 2 .*\(cm, kg.*units"),
        ("a,b,c\n,,kg\n" + "x,y,60\n" * 12, {}, r"Line 2 .*\(kg.*units"),
        ("id,city,pay\n,,-\n" + BODY, {}, "Line 2 .*only dashes.*units"),
        ("id|city|pay\n---|:--|--:\n" + BODY.replace(",", "|"), {}, "Line 2 .*only dashes"),
        (CLEAN + CLEAN, {}, "Line 5 .*another header"),
        ("a_id,text\n1,x\n2,y\n,\nb_id,text\n1,z\n", {}, r"Line 5 .*\(b_id, text.*more than one table"),
        (CLEAN + "Average,,408.8\n", {}, "Line 5 .*'Average' row"),
        (CLEAN + "Source: payroll,,\n", {}, "Line 5 .*a note"),
        (CLEAN.replace("None", "None\0"), {}, "Line 3 .*NUL"),
        (CLEAN.encode("utf-16-le").replace(b"\xfc", b"u"), {}, "Line 1 .*NUL.*--encoding"),
        ("made by,me\n" + CLEAN, {}, "Column 3 .*no name.*--skip-rows"),
        ("a,b,a\n1,2,3\n", {}, "more than one column named 'a'"),
        ("a;b\nx;1.234\ny;56\n", {}, "'1.234' on line 2.*--decimal"),
        (CLEAN.encode("cp1252"), {"encoding": "utf-8"}, "not utf-8 text.*--encoding"),
        (CLEAN.replace("Zürich", "Москва").encode("cp1251"), {}, "not UTF-8.*--encoding"),
        (CLEAN.replace("Zürich", "mężczyzna").encode("cp1250"), {}, "not UTF-8.*--encoding"),
        (CLEAN.encode() + b"010,\xff,1\n", {}, "not UTF-8.*--encoding"),
        (gzip.compress(CLEAN.encode(), mtime=0), {}, "is a gzip file"),
        (b"<stata_dta>\0\xff", {}, "is a Stata file"),
        (b"\x81\0\x8d", {}, "not text|NUL|not UTF-8"),
        (CLEAN, {"name": "t.zip"}, "not a whole zip"),
        ('a,b\n1,"x\ny"\n2\n', {}, "Line 4 .* 1 cells"),
        ('a,b\n1,"x\n2,y\n3,"z\n', {}, "Line 2 .*quotation mark"),
        ("a\tb\tc\nx\t1.234\t2,5\n", {}, "'1.234' on line 2.*--decimal"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], {"name": "t.csv.gz"}, "not a whole gzip"),
        (CLEAN, {"name": "t.parquet"}, "not a readable Parquet"),
        (CLEAN, {"name": "t.xlsx"}, "not a readable xlsx"),
        (CLEAN, {"name": "t.xls"}, "Save it as CSV"),
        (CLEAN, {"encoding": "klingon"}, "--encoding is 'klingon'"),
        (CLEAN, {"separator": "::"}, "--separator is '::'"),
        (CLEAN, {"decimal": ";"}, "--decimal is ';'"),
        (CLEAN, {"skip_rows": -1}, "--skip-rows is -1"),
    ],
)
def test_what_cannot_be_read_says_why(read, command, tmp_path, content, options, message):
    in_python = re.sub("--([a-z-]+)", lambda flag: rf"ReadOptions\W{flag[1].replace('-', '_')}", message)
    with pytest.raises(ValueError, match=in_python) as refused:
        read(content, **options)
    assert not re.search(" --[a-z]", str(refused.value))

    flags = ["--sensitive", "id", "--limit", "rate=1", "--out", tmp_path / "out"]
    for name, value in options.items():
        if name != "name":
            flags += [f"--{name.replace('_', '-')}", ",".join(value) if name == "names" else value]
    result = command("fit", tmp_path / options.get("name", "table.csv"), *flags)
    assert result.exit_code == 2
    assert re.search(message, result.stderr)


@pytest.mark.parametrize(
    "content",
    [
        "age,Tea,Milk\n30,Tea,Milk\n41,,Milk\n52,Tea,\n",
        "n,other\n1,a\n2,b\n3,other\n4,c\n",
        "town,a,b\nOslo,-,-\n" + "Bern,1,2\n" * 12,
        "name,a,b\nAnn Lee,,\nBo Ek,1,2\nCy Ott,,\n",
    ],
)
def test_records_that_resemble_other_rows_are_kept(read, content):
    assert len(read(content)) == content.count("\n") - 1


def test_a_missing_file(tmp_path):
    with pytest.raises(ValueError, match=r"absent\.csv cannot be read: No such file"):
        read_table(tmp_path / "absent.csv")


def test_headers_that_are_numbers_or_blank(read):
    assert read("0,1,2\n5,3,8\n").columns.tolist() == ["0", "1", "2"]
    assert read("town,2019,2020\nOslo,3,8\n").columns.tolist() == ["town", "2019", "2020"]
    assert read(",a\n0,x\n1,y\n").columns.tolist() == ["index", "a"]


def test_missing_markers(read, tmp_path):
    options = ReadOptions(missing=["-999", "refused"])
    table = read("a,b\n-999.0,Refused\n?,x\n5,\n", missing=options.missing)
    assert table.isna().to_dict("list") == {"a": [True, True, False], "b": [True, False, True]}
    pd.DataFrame({"a": [-999, 5], "b": ["x", "Refused"]}).to_parquet(tmp_path / "t.parquet")
    table = read_table(tmp_path / "t.parquet", options)
    assert table.isna().to_dict("list") == {"a": [True, False], "b": [False, True]}


@pytest.mark.parametrize(
    ("cells", "marker"),
    [
        ([Decimal("-999.00"), Decimal("5.50")], "-999"),
        ([Decimal("-99.90"), Decimal("5.50")], "-99.9"),
        (np.array([-99.9, 1], dtype=np.float32), "-99.9"),
        ([b"Refused", b"\xff"], "refused"),
        ([date(1900, 1, 1), date(2000, 1, 1)], "1900-01-01"),
        ([datetime(1900, 1, 1), datetime(2000, 1, 1, 5)], "1900-01-01"),
        (["-999", "-9990"], "-999.0"),
    ],
)
def test_a_missing_marker_is_found_in_every_parquet_type(tmp_path, cells, marker):
    pyarrow.parquet.write_table(pyarrow.table({"a": cells}), tmp_path / "t.parquet")
    table = read_table(tmp_path / "t.parquet", ReadOptions(missing=[marker]))
    assert table["a"].isna().tolist() == [True, False]


@pytest.mark.parametrize(("decimal", "thousands"), [".,", ",."])
def test_thousands_are_no_missing_marker(read, decimal, thousands):
    table = read(f"a;b\nx;99{thousands}000\ny;99{decimal}000\nz;99\n", decimal=decimal, missing=["99"])
    assert table["b"].fillna(-1).tolist() == [99_000, -1, -1]


def test_the_decimal_mark_applies_to_parquet_categories(tmp_path):
    frame = pd.DataFrame({"text": ["1.234", "2,5"], "number": [1.234, 2.5]}, dtype="category")
    frame.to_parquet(tmp_path / "t.parquet")
    table = read_table(tmp_path / "t.parquet", ReadOptions(decimal=","))
    assert table.to_dict("list") == {"text": ["1234", "2.5"], "number": [1.234, 2.5]}


def test_a_parquet_file_with_a_repeated_name_or_a_changed_byte_is_refused(tmp_path):
    path = tmp_path / "t.parquet"
    pyarrow.parquet.write_table(pyarrow.table([[1], [2]], names=["a", "a"]), path)
    with pytest.raises(ValueError, match="more than one column named 'a'"):
        read_table(path, ReadOptions(missing=["1"]))
    pd.DataFrame({"a": ["Oslo", "Bern"]}).to_parquet(path, compression=None, write_page_checksum=True)
    path.write_bytes(path.read_bytes().replace(b"Oslo", b"Osla"))
    with pytest.raises(ValueError, match="checksum"):
        read_table(path)


def test_a_formula_needs_its_value(tmp_path):
    path, saved = tmp_path / "t.xlsx", tmp_path / "saved.xlsx"
    book = openpyxl.Workbook()
    for row in (["a", "b"], [1, 7], [2, "=A3*2"], [3, '=""']):
        book.active.append(row)
    book.save(path)
    with pytest.raises(ValueError, match=r"Cell B3 .*formula but not its value"):
        read_table(path)
    with zipfile.ZipFile(path) as source, zipfile.ZipFile(saved, "w") as target:  # As Excel would save it.
        for name in source.namelist():
            content = re.sub(rb"(A3\*2</f>)<v ?(/>|></v>)", rb"\1<v>4</v>", source.read(name))
            target.writestr(name, content.replace(b'<c r="B4"', b'<c r="B4" t="str"'))
    assert read_table(saved)["b"].fillna(-1).tolist() == [7, 4, -1]


def test_formulas_that_a_library_left_at_zero_are_refused(tmp_path):
    path, saved = tmp_path / "t.xlsx", tmp_path / "saved.xlsx"
    book = openpyxl.Workbook()
    for row in (["a", "b"], [1, "=A2*2"], [2, "=A3*2"]):
        book.active.append(row)
    book.save(path)
    with zipfile.ZipFile(path) as source, zipfile.ZipFile(saved, "w") as target:  # As XlsxWriter writes it.
        for name in source.namelist():
            target.writestr(name, re.sub(rb"</f><v ?(/>|></v>)", rb"</f><v>0</v>", source.read(name)))
    with pytest.raises(ValueError, match=r"Cell B2 .*formula but not its value"):
        read_table(saved)


def test_a_quoted_cell_of_a_tsv_may_have_several_lines(read):
    assert read('a\tb\n1\t"x\ny"\n2\tz\n', "t.tsv")["b"].tolist() == ["x\ny", "z"]


def test_long_codes_stay_exact(read):
    assert read("card,n\n12345678901234567891,1\n")["card"].tolist() == ["12345678901234567891"]


def test_every_format_gives_the_same_codes(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "count": rng.poisson(3, 90),
            "amount": np.where(rng.random(90) < 0.1, np.nan, rng.normal(size=90).round(6)),
            "flag": rng.random(90) < 0.5,
            "never": False,
            "kind": rng.choice(np.array(["None", "NA", "=x", None]), 90),
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 9_000, 90), "h"),
        }
    )
    frame.to_csv(tmp_path / "t.csv", index=False)
    frame.to_parquet(tmp_path / "t.parquet")
    frame.replace({"kind": {"=x": "'=x"}}).to_excel(tmp_path / "t.xlsx", index=False)
    for name in ("t.csv", "t.parquet", "t.xlsx"):
        table = read_table(tmp_path / name)
        assert Schema.learn(table) == Schema.learn(frame)
        for got, expected in zip(
            Schema.learn(table).encode(table), Schema.learn(frame).encode(frame), strict=True
        ):
            np.testing.assert_array_equal(got, expected)


def test_a_workbooks_dates_and_durations(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["day", "serial", "stay"])
    for days in (40, 3, 700):
        book.active.append([date(2020, 1, 1) + timedelta(days), 43_831 + days, timedelta(hours=days)])
    book.save(tmp_path / "t.xlsx")
    table = read_table(tmp_path / "t.xlsx")
    assert table.iloc[0].tolist() == ["2020-02-10", 43_871, 40 * 3_600]
    assert Schema.learn(table).describe()["type"].tolist() == ["date", "number", "number"]
    assert Schema.learn(table).encode(table).bins.T.tolist() == [[1, 0, 2]] * 3


def test_a_named_parquet_index_is_a_column(tmp_path):
    pd.DataFrame(EXPECTED).set_index("id").to_parquet(tmp_path / "t.parquet")
    assert read_table(tmp_path / "t.parquet").to_dict("list") == EXPECTED


def test_choosing_a_sheet(tmp_path):
    path = tmp_path / "t.xlsx"
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"About": ["Staff"]}).to_excel(book, sheet_name="Cover", index=False)
        pd.DataFrame({"a": range(12), "b": 1.234}).to_excel(book, sheet_name="Old", index=False, startrow=2)
    assert read_table(path, ReadOptions(decimal=",")).iloc[-1].to_dict() == {"a": 11, "b": 1.234}
    with pd.ExcelWriter(path, mode="a") as book:
        pd.DataFrame({"c": range(12), "d": 2}).to_excel(book, sheet_name="New", index=False)
    assert read_table(path, ReadOptions(sheet="new")).columns.tolist() == ["c", "d"]
    with pytest.raises(ValueError, match=r"several sheets.*ReadOptions\.sheet: 'Cover', 'Old', 'New'"):
        read_table(path)
    with pytest.raises(ValueError, match="no sheet 'Newer'"):
        read_table(path, ReadOptions(sheet="Newer"))


@pytest.mark.parametrize("name", ["adult.test.gz", "german.data.gz"])
def test_published_files_need_only_their_column_names(name):
    loaded = load_german() if name.startswith("german") else load_adult()[1]
    path = files("lagopt_fair.datasets") / name
    with pytest.raises(ValueError, match=r"ReadOptions\.names"):
        read_table(path)
    table = read_table(path, ReadOptions(names=list(loaded)))
    assert Schema.learn(table.iloc[:, :-1]) == Schema.learn(loaded.iloc[:, :-1])
