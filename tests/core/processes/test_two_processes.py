"""One launch runs all of `cases.py`, since a process takes seconds to start."""

import signal

import pytest
import torch
from torch.testing import assert_close

from .launching import PACKAGE, run_together


@pytest.fixture(scope="module")
def on_both(tmp_path_factory):
    folder = tmp_path_factory.mktemp("processes")
    statuses = run_together(*([f"{PACKAGE}.cases", rank, folder] for rank in range(2)))
    assert statuses == [0, -signal.SIGKILL]

    def results(case, ranks=(0, 1), raises=False):
        found = [torch.load(folder / f"{case}-{rank}.result", weights_only=False) for rank in ranks]
        for each in found:
            if isinstance(each, Exception) and not raises:
                raise each
        return found

    return results


def assert_same(one, other, rounding=0.0):
    assert one["ending"] == other["ending"]
    assert_close(one["numbers"], other["numbers"], rtol=100 * rounding, atol=rounding, equal_nan=True)


@pytest.mark.parametrize(
    "case",
    [
        "global_batches",
        "missing_groups",
        "extragradient",
        "a_sum_over_rows",
        "mixed_rows",
        "one_batch_size",
        "large_outputs",
        "wrapped_in_ddp",
        "uneven_shards",
        "an_empty_shard",
        "accumulated_shards",
        "a_sum_over_shards",
        "shards_that_do_not_join",
        "sparse_gradients",
        "variables",
        "variables_by_descent",
        "sweep",
    ],
)
def test_both_hold_the_same_bits_and_equal_one_process_within_rounding(on_both, case):
    (first, alone, *_), (second, *_) = on_both(case)
    assert alone["ending"][0] != "NOT_FINITE"
    assert_same(first, second)
    assert_same(first, alone, rounding=1e-9)


def test_one_process_warns_of_a_model_that_cannot_be_split(on_both):
    (*_, [warning]), (*_, none) = on_both("a_sum_over_rows")
    assert "no faster" in warning
    assert none == []


def test_a_model_that_mixes_its_rows_is_not_split(on_both):
    (*_, found), (*_, none) = on_both("mixed_rows")
    assert ["no faster" in each for each in found] == [True, True]
    assert none == []


def test_a_model_that_takes_one_batch_size_is_told_of_the_split(on_both):
    (*_, [warning]), (*_, none) = on_both("one_batch_size")
    assert "shape '[20, 3]' is invalid" in warning
    assert none == []


def test_sharded_inputs_stay_on_their_process_and_only_outputs_are_sent(on_both):
    for found in on_both("traffic"):
        assert found["labels"]  # They are part of the output.
        assert not found["inputs"]


def test_a_step_takes_the_collectives_that_the_manual_counts(on_both):
    two_turns_of_the_adversary = 4
    for found in on_both("traffic"):
        assert found["same"] == 6 * (5 + two_turns_of_the_adversary)
        assert found["sharded"] == found["same"] + 6 + 2  # and one at the end of each pass


def test_a_loop_over_shards_gets_the_rows_of_all(on_both):
    for found, expected in on_both("a_loop_over_shards"):
        assert_close(found, expected, rtol=0, atol=0)


def test_a_checkpoint_of_an_earlier_release_resumes_on_shards(on_both):
    for resumed, unbroken in on_both("resumed_from_an_earlier_release"):
        assert_same(resumed, unbroken)


def test_the_verdict_counts_each_row_of_a_distributed_sampler_once(on_both):
    for found in on_both("distributed_sampler"):
        assert found["audited rows"] == 41
        assert found["reported"] == pytest.approx(found["direct"], rel=1e-12)


def test_each_runs_its_own_rows_with_its_own_noise_and_buffers_end_equal(on_both):
    (first, masks, lengths), (second, other_masks, _) = on_both("noise")
    assert lengths == [10, 10, 3, 10]  # three rows are too few to split
    assert not torch.equal(masks[0], other_masks[0])
    assert not torch.equal(masks[0], masks[1])
    assert_same(first, second)


def test_a_resumed_run_has_the_bits_of_an_unbroken_one_and_rank_0_alone_writes(on_both):
    for rank, (resumed, unbroken, has_written) in enumerate(on_both("resumed")):
        assert_same(resumed, unbroken)
        assert has_written == (rank == 0)


@pytest.mark.parametrize(
    ("case", "status", "steps"),
    [
        ("callback", "INTERRUPTED", 10),
        ("ctrl_c", "INTERRUPTED", 10),
        ("raised_interrupt", "INTERRUPTED", 10),
        ("out_of_time", "OUT_OF_TIME", 1),
        ("not_finite", "NOT_FINITE", 14),
    ],
)
def test_what_stops_one_stops_both_at_that_step(on_both, case, status, steps):
    first, second = on_both(case)
    assert (first["ending"][0], first["ending"][2]) == (status, steps)
    assert_same(first, second)


def test_a_slow_audit_is_waited_for_and_both_get_one_verdict(on_both):
    assert on_both("audits_that_disagree") == [(0.0, False), (0.0, False)]


def test_a_solve_inside_a_run_is_one_process_alone(on_both):
    assert on_both("inner_solve") == [[], [True]]


@pytest.mark.parametrize(
    ("case", "kind", "text"),
    [
        ("bad_data", OSError, "The disk is gone"),
        ("a_later_error_on_a_part", IndexError, "Eight rows"),
        ("resumed_on_another_shard", ValueError, "the training data"),
        ("bad_shard", OSError, "The disk is gone"),
        ("unwritable_checkpoint", ValueError, "file"),
        ("undeclared_shards", ValueError, "validation= differs between the processes"),
        ("copies_called_shards", ValueError, "every process has the same rows"),
        ("other_limits", ValueError, "differ in the constraints or their limits"),
        ("data_in_a_term", ValueError, "different values on the processes"),
        ("out_of_step", RuntimeError, "out of step"),
        ("error_together", ValueError, "No such table"),
    ],
)
def test_an_error_is_raised_on_both(on_both, case, kind, text):
    for error in on_both(case, raises=True):
        assert isinstance(error, kind)
        assert text in str(error)


def test_a_plugin_learns_its_place_and_the_first_value(on_both):
    assert on_both("asked") == [(0, 2, True, {0}, 1, True), (1, 2, False, {0}, 1, True)]


def test_a_killed_process_is_an_error_in_the_other(on_both):
    [error] = on_both("killed", ranks=[0], raises=True)
    assert isinstance(error, RuntimeError)
    assert "lost touch" in str(error)
