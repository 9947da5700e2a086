import threading

import pytest
import torch
from threadpoolctl import threadpool_info, threadpool_limits

from lagopt.threads import in_parallel, one_thread


def settings():
    return torch.get_num_threads(), [each["num_threads"] for each in threadpool_info()]


@pytest.fixture
def two_threads():
    with threadpool_limits(2):
        torch.set_num_threads(2)
        yield settings()
        torch.set_num_threads(1)


def test_the_settings_come_back_even_after_an_error(two_threads):
    def fail():
        with one_thread(), one_thread():
            assert settings() == (1, [1] * len(two_threads[1]))
            raise KeyError

    with pytest.raises(KeyError):
        fail()
    assert settings() == two_threads


def test_threads_that_overlap_leave_the_settings_alone(two_threads):
    entered, left, seen = threading.Event(), threading.Event(), []

    def outlast():
        with one_thread():
            entered.set()
            left.wait(60)

    other = threading.Thread(target=outlast)
    with one_thread():
        other.start()
        entered.wait(60)
    left.set()
    other.join()
    (later := threading.Thread(target=lambda: seen.append(torch.get_num_threads()))).start()
    later.join()
    assert (settings(), seen) == (two_threads, [2])


def test_jobs_run_side_by_side_on_one_thread_each(two_threads):
    both = threading.Barrier(2, timeout=60)

    def job():
        both.wait()
        return torch.get_num_threads()

    assert in_parallel(job, job, lambda: "third", lambda: "fourth") == [1, 1, "third", "fourth"]
    assert settings() == two_threads
    with pytest.raises(ZeroDivisionError):
        in_parallel(lambda: 1, lambda: 1 / 0)


def test_with_one_thread_allowed_all_jobs_stay_in_the_callers():
    assert set(in_parallel(threading.get_ident, threading.get_ident)) == {threading.get_ident()}
