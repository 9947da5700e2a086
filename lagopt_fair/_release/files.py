"""The names of the files in a fit's folder."""

import json
from pathlib import Path
from typing import Any

RELEASE = "release.csv"
DATA_SHEET = "datasheet.html"
VERDICT = "verdict.json"
REPORT = "report.html"
ENCODER = "encoder.safetensors"
CLASSIFIER = "classifier.safetensors"
LEDGER = "lagopt-ledger"


def recorded_in(verdict: Path) -> dict[str, Any]:
    """What a run of ours wrote to this verdict file, if anything."""
    try:
        recorded = json.loads(verdict.read_bytes())
    except (OSError, ValueError):
        return {}
    return recorded if isinstance(recorded, dict) and "lagopt_verdict" in recorded else {}
