import itertools
import time

import pytest
from torch import distributed

from lagopt import Processes


def test_a_process_that_never_joins_is_named_and_not_waited_for_without_end(monkeypatch):
    """As under torchrun, whose agent holds the store. The clock jumps by 100 s at each reading."""
    store = distributed.TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)
    store.set("lagopt/0/here/2", "")
    launcher = {"RANK": 0, "WORLD_SIZE": 3, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": store.port}
    for name, value in (launcher | {"TORCHELASTIC_USE_AGENT_STORE": True}).items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.setattr(time, "monotonic", itertools.count(step=100.0).__next__)
    with (
        pytest.warns(UserWarning, match="Processes.alone"),
        pytest.raises(RuntimeError, match=r"rank \[1\] have not"),
    ):
        Processes()
