import socket

import torch
from torch.testing import assert_close

from .launching import PACKAGE, run_together
from .problems import brief, problem, summary


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def test_a_killed_job_is_restarted_and_ends_as_one_unbroken_process_does(tmp_path):
    torchrun = ["torch.distributed.run", "--nproc-per-node=2", "--max-restarts=1"]
    address = ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    assert run_together([*torchrun, *address, "-m", f"{PACKAGE}.script", tmp_path]) == [0]

    stated = problem(seed=0)
    alone = summary(stated.solve(brief(), max_steps=40), stated)
    for rank in range(2):
        found, steps_after_restart = torch.load(tmp_path / f"{rank}.result")
        assert steps_after_restart[0] == 20
        assert found["ending"] == alone["ending"]
        assert_close(found["numbers"], alone["numbers"], rtol=1e-7, atol=1e-9, equal_nan=True)
