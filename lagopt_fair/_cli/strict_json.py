"""JSON that every parser reads: a number that is not finite becomes null."""

import json
from pathlib import Path

from lagopt.files import replacing


def write_json(content: object, path: Path) -> None:
    finite = json.loads(json.dumps(content), parse_constant=lambda _: None)
    with replacing(path) as partial:
        partial.write_text(json.dumps(finite, indent=2, allow_nan=False) + "\n", encoding="utf-8")
