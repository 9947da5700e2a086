"""What each of two processes does, in a group that the script made. It saves what came of every case."""

import os
import signal
import sys
import time
import warnings
from datetime import timedelta
from itertools import zip_longest
from pathlib import Path
from unittest import mock

import torch
from torch import distributed, nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler

import lagopt
from lagopt import DescentAscent, Estimate, Problem, Processes, at_most
from lagopt._checkpoint import digest

from .problems import Hidden, Scorer, batches, brief, problem, rows, summary

CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


def solved(stated, solver=None, **options):
    options.setdefault("max_steps", 20)
    return summary(stated.solve(solver or brief(), **options), stated)


def beside_one_process(solver=None, **arguments):
    """The processes start from different weights, and one process from rank 0's."""
    with Processes.alone():
        alone = solved(problem(0, **arguments), solver)
    return solved(problem(RANK, **arguments), solver), alone


@case
def global_batches():
    return beside_one_process()


@case
def missing_groups():
    return beside_one_process(data=batches(rows(64), 20))


@case
def extragradient():
    return beside_one_process(brief(order="extragradient", weight_decay=0.1), data=batches(rows(64), 40))


class Summing(Scorer):
    def forward(self, batch):
        output = super().forward(batch)
        return output._replace(size=output.score.square().sum())


@case
def a_sum_over_rows():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        return *beside_one_process(model=Summing), [str(each.message) for each in caught]


class Centring(Scorer):
    def forward(self, batch):
        output = super().forward(batch)
        return output._replace(score=output.score - output.score.mean())


class Comparing(Scorer):
    """A similarity for each pair of rows. Parts of equal length would concatenate."""

    def forward(self, batch):
        return super().forward(batch)._replace(unit=batch[0] @ batch[0].T)


@case
def mixed_rows():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        solved(problem(model=Comparing, data=batches(rows(20), 20), validation=batches(rows(20), 20)))
        return *beside_one_process(model=Centring), [str(each.message) for each in caught]


class OneSize(Scorer):
    def forward(self, batch):
        return super().forward([batch[0].view(20, batch[0].shape[1]), *batch[1:]])


@case
def one_batch_size():
    data = batches(rows(20), 20)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        found = beside_one_process(model=OneSize, data=data, validation=batches(rows(60, seed=1), 20))
        return *found, [str(each.message) for each in caught]


@case
def a_later_error_on_a_part():
    solved(problem(model=Picky, data=batches(rows(56), 20)))


class Picky(Scorer):
    def forward(self, batch):
        if len(batch[0]) == 8:
            raise IndexError("Eight rows.")
        return super().forward(batch)


class Wide(Scorer):
    """Its output is too large to go with a message, and it has buffers that are not plain."""

    def __init__(self, middle):
        super().__init__(middle)
        self.register_buffer("edges", torch.randn(3, 3).to_sparse(), persistent=False)
        self.register_buffer("nothing", torch.zeros(0, 2))

    def forward(self, batch):
        output = super().forward([(self.edges @ batch[0].T).T, *batch[1:]])
        return output._replace(unit=output.score[:, None].expand(-1, 100).half())


@case
def large_outputs():
    return beside_one_process(model=Wide)


@case
def wrapped_in_ddp():
    stated = problem(RANK)
    stated.model = DistributedDataParallel(stated.model, process_group=distributed.new_group())
    solution = stated.solve(brief(), max_steps=20)
    assert solution.model is stated.model
    stated.model = stated.model.module
    with Processes.alone():
        return summary(solution, stated), solved(problem())


def shards(count, cut, seed=0):
    whole = rows(count, seed)
    return [batches([whole[row] for row in part], 12) for part in (range(cut), range(cut, count))]


def joined(data):
    pairs = ([each for each in pair if each] for pair in zip_longest(*data))
    return [[torch.cat(column) for column in zip(*pair, strict=True)] for pair in pairs]


def sharded_beside_one_process(data, steps, solver=None, **arguments):
    held_out = shards(41, 7, seed=1)
    with Processes.alone():
        alone = solved(problem(data=steps, validation=[*held_out[0], *held_out[1]], **arguments), solver)
    own = {"data": Processes.sharded(data[RANK]), "validation": Processes.sharded(held_out[RANK])}
    return solved(problem(RANK, **own, **arguments), solver), alone


@case
def uneven_shards():
    return sharded_beside_one_process(data := shards(64, 41), joined(data))


@case
def an_empty_shard():
    return sharded_beside_one_process(data := shards(64, 0), joined(data))


@case
def accumulated_shards():
    return sharded_beside_one_process(data := shards(64, 41), joined(data), brief(accumulate=3))


@case
def a_sum_over_shards():
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Every process runs whole batches")
        return sharded_beside_one_process(data := shards(64, 30), joined(data), model=Summing)


class Tagged(Scorer):
    def forward(self, batch):
        return super().forward(batch[:3])


@case
def shards_that_do_not_join():
    data = [[[*batch, f"file {rank}"] for batch in each] for rank, each in enumerate(shards(48, 24))]
    return sharded_beside_one_process(
        data, [it for pair in zip(*data, strict=True) for it in pair], model=Tagged
    )


@case
def a_loop_over_shards():
    data = shards(64, 41)
    return list(Processes.sharded(data[RANK])), joined(data)


@case
def traffic():
    """What the first six steps send, in which two passes over shards of 34 and 30 rows end."""
    found = {}
    data = shards(64, 34)[RANK]
    for name, given in (("sharded", Processes.sharded(data)), ("same", batches(rows(64), 16))):
        run = problem(RANK, data=given).start(brief())
        with (
            mock.patch.object(distributed, "all_gather", wraps=distributed.all_gather) as gather,
            mock.patch.object(distributed, "all_reduce", wraps=distributed.all_reduce) as reduce,
        ):
            for _ in range(6):
                run.step()
        sent = b"".join(call.args[1].numpy().tobytes() for call in gather.call_args_list)
        found[name] = gather.call_count + reduce.call_count
        if name == "sharded":
            found["inputs"] = any(x[0].numpy().tobytes() in sent for x, _, _ in data)
            found["labels"] = all(y.numpy().tobytes() in sent for _, y, _ in data)
    return found


class Table(nn.Embedding):
    def forward(self, batch):
        return super().forward(batch[2]), batch[1]


@case
def sparse_gradients():
    def run():
        model = Table.from_pretrained(torch.zeros(3, 1).double(), freeze=False, sparse=True)
        stated = Problem(
            lambda o: (o[0][:, 0] - o[1]).square().mean(), model=model, data=batches(rows(64), 40)
        )
        return solved(stated, brief(optimizer=torch.optim.SparseAdam, lr=DescentAscent.lr))

    with Processes.alone():
        alone = run()
    return run(), alone


def budget(seed):
    start = torch.randn(3, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)
    return Problem(lambda x: (x - 1).square().sum(), [at_most(torch.sum, 1.0, name="sum")], variables=start)


@case
def variables():
    with Processes.alone():
        alone = summary(budget(0).solve())
    return summary(budget(RANK).solve()), alone


@case
def variables_by_descent():
    with Processes.alone():
        alone = summary(budget(0).solve(brief(), max_steps=20))
    return summary(budget(RANK).solve(brief(), max_steps=20)), alone


@case
def sweep():
    def last(seed):
        stated = problem(seed)
        stated.constraints = {"highest": stated.constraints["highest"]}
        return summary(lagopt.sweep(stated, brief(steps=10), limits={"highest": [9, 8]}).points[-1].solution)

    with Processes.alone():
        alone = last(0)
    return last(RANK), alone


def sampled(dataset):
    return DataLoader(dataset, 8, sampler=DistributedSampler(dataset))


@case
def distributed_sampler():
    stated = problem(RANK, data=sampled(rows(63)), validation=sampled(rows(41, seed=1)))
    solution = stated.solve(brief(), max_steps=20)
    output = stated.model(rows(41, seed=1).tensors)
    names = ("gap", "highest", "rare")
    direct = [stated.constraints[name](output) for name in names]
    return {
        "reported": [solution.constraints[name].value for name in names],
        "direct": [getattr(each, "value", each).item() for each in direct],
        "audited rows": solution.constraints["hidden"].estimate.notes["rows"],
    }


@case
def noise():
    masks, lengths = [], []

    def watch(module, inputs, output):
        if module.training:
            masks.append(output == 0)
            lengths.append(len(output))

    middle = nn.Sequential(nn.BatchNorm1d(8), nn.Dropout())
    middle.register_forward_hook(watch)
    found = solved(problem(RANK, middle=middle, data=DataLoader(rows(63), 20, shuffle=True)))
    return found, masks[1:3], lengths[1:5]


@case
def resumed():
    def stated():
        return problem(RANK, middle=nn.Dropout(), data=sampled(rows(63)))

    path = FOLDER / f"resumed-{RANK}.pt"
    solved(stated(), checkpoint=path, callbacks=[lambda row: row["step"] == 10])
    return solved(stated(), checkpoint=path), solved(stated()), path.exists()


@case
def resumed_from_an_earlier_release():
    """Its checkpoints name the first batch of a pass by the rows of all shards."""
    data, path = shards(64, 34), FOLDER / "earlier.pt"

    def stated():
        return problem(RANK, data=Processes.sharded(data[RANK]))

    solved(stated(), checkpoint=path, callbacks=[lambda row: row["step"] == 10])
    if RANK == 0:
        saved = torch.load(path)
        saved["state"]["search"]["batches"]["first_batch"] = digest(*joined(data)[0])
        torch.save(saved, path)
    return solved(stated(), checkpoint=path), solved(stated())


@case
def resumed_on_another_shard():
    path = FOLDER / "other.pt"
    for data in (shards(64, 34), [shards(64, 34)[0], shards(64, 35)[1]]):
        stated = problem(RANK, data=Processes.sharded(data[RANK]))
        solved(stated, checkpoint=path, callbacks=[lambda row: row["step"] == 10])


def on_rank_1_at_step_10(action):
    return [lambda row: action() if RANK == 1 and row["step"] == 10 else None]


def interrupt():
    raise KeyboardInterrupt


@case
def callback():
    return solved(problem(), callbacks=on_rank_1_at_step_10(lambda: True))


@case
def ctrl_c():
    signal.signal(signal.SIGINT, signal.default_int_handler)
    return solved(problem(), callbacks=on_rank_1_at_step_10(lambda: signal.raise_signal(signal.SIGINT)))


@case
def raised_interrupt():
    return solved(problem(), callbacks=on_rank_1_at_step_10(interrupt))


@case
def out_of_time():
    return solved(problem(), max_seconds=0 if RANK else None)


@case
def not_finite():
    data = batches(rows(64), 20)
    data[2][0][-1] = torch.nan
    return solved(problem(data=data))


class SlowAndUnseeded(Hidden):
    def audit(self, validation, training):
        time.sleep(0.3 * RANK)
        return Estimate(-RANK, -RANK, -RANK)


@case
def audits_that_disagree():
    result = problem(hidden=SlowAndUnseeded).start(brief()).finish().constraints["hidden"]
    return result.value, result.met


@case
def inner_solve():
    steps = []
    solved(problem(), callbacks=on_rank_1_at_step_10(lambda: steps.append(budget(0).solve().feasible)))
    return steps


class Failing(list):
    passes = 0

    def __iter__(self):
        self.passes += 1
        if RANK == 1 and self.passes > 2:
            raise OSError("The disk is gone.")
        return super().__iter__()


@case
def bad_data():
    solved(problem(data=Failing(batches(rows(64), 20))))


@case
def bad_shard():
    solved(problem(validation=Processes.sharded(Failing(batches(rows(41, seed=RANK), 20)))))


@case
def unwritable_checkpoint():
    (FOLDER / "file").touch()
    solved(problem(), checkpoint=FOLDER / "file" / "run.pt")


@case
def undeclared_shards():
    solved(problem(validation=[*batches(rows(41), 20), *batches(rows(10, seed=RANK), 20)]))


@case
def copies_called_shards():
    solved(problem(validation=Processes.sharded(batches(rows(41), 20))))


@case
def other_limits():
    Problem(torch.sum, [at_most(torch.sum, RANK)], variables=torch.zeros(2)).solve()


@case
def data_in_a_term():
    Problem(lambda x: (x - RANK).square().sum(), variables=torch.zeros(2)).solve(DescentAscent())


@case
def out_of_step():
    return Processes().first(0) if RANK else budget(0).solve()


@case
def error_together():
    with Processes().together():
        if RANK == 0:
            raise ValueError("No such table.")


@case
def asked():
    processes = Processes()
    with Processes.alone():
        alone = Processes()
    long = processes.first(bytes([RANK]) * 5000)
    return processes.rank, processes.count, processes.writes, set(long), alone.count, alone.writes


@case
def killed():
    solved(problem(), callbacks=on_rank_1_at_step_10(lambda: os.kill(os.getpid(), signal.SIGKILL)))


if __name__ == "__main__":
    RANK, FOLDER = int(sys.argv[1]), Path(sys.argv[2])
    distributed.init_process_group("gloo", (FOLDER / "store").as_uri(), rank=RANK, world_size=2)
    Processes()
    # The script's own timeout is shorter than the slow audit.
    distributed.group.WORLD.set_timeout(timedelta(seconds=0.1))
    warnings.simplefilter("error")
    warnings.filterwarnings("ignore", "Sparse invariant checks")  # torch 2.11 says so when it unpickles one.
    for name, function in CASES.items():
        try:
            found = function()
        except Exception as error:
            found = error
        torch.save(found, FOLDER / f"{name}-{RANK}.result")
