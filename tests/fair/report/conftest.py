import html
import os
import re
import shutil
import subprocess
from dataclasses import replace

import pytest

from lagopt_fair._release.record import FileCheck, FileRecord

OFFLINE = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync"
)


@pytest.fixture(scope="session")
def text_of():
    """A page's words, with single spaces between them and between the cells of a table."""

    def text(page):
        body = re.sub(r"</(td|th|dt|dd)>", " ", page.partition("<body>")[2])
        return " ".join(html.unescape(re.sub(r"<[^>]*>", "", body)).split())

    return text


@pytest.fixture(scope="session")
def make_record():
    """The record of a file with one check, whose `value` and `over` can be set beside the record's fields."""
    record = FileRecord(
        file="march-z.csv",
        sha256="ab" * 32,
        date="2031-03-04T05:06:07+00:00",
        table="march.csv",
        table_sha256="cd" * 32,
        recipient=None,
        columns=["id", "z0"],
        rows=1234,
        groups={"sex=F": 600, "sex=M": 634},
        new=1234,
        unchanged=0,
        changed=0,
        kept_earlier=False,
        has_ids=True,
        row_id=None,
        shuffled=False,
        pseudonyms=False,
        checks=[],
        notes=[],
    )

    def make(value=0.05, over=False, **changes):
        check = FileCheck("parity_gap", 0.1, "<=", ["z", "the ids"], value, value - 0.03, True, over)
        return replace(record, **{"checks": [check], **changes})

    return make


@pytest.fixture
def chromium(tmp_path):
    """Opens a file with some more flags, and gives what the browser printed."""
    if shutil.which("chromium") is None:
        pytest.skip("chromium is not on PATH")

    def run(path, *flags):
        as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
        command = [shutil.which("chromium"), *OFFLINE.split(), *as_root, *flags]
        command += [f"--user-data-dir={tmp_path / 'profile'}", path.as_uri()]
        return subprocess.run(command, capture_output=True, encoding="utf-8", check=True, timeout=120).stdout

    return run
