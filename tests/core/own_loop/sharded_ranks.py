"""One rank of two under FSDP: `python -m tests.core.own_loop.sharded_ranks RANK FOLDER`."""

import sys
import warnings
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
from torch.distributed import checkpoint
from torch.distributed.checkpoint.state_dict import get_model_state_dict, set_model_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

from lagopt import ConstraintTerm, Estimate, Lagrangian, Measurement, Problem, at_most
from tests.core.own_loop.loops import Scorer, cut, gap, of_each_kind, power, table, task_loss, train
from tests.core.own_loop.two_ranks import BATCHES, HELD_OUT


def sharded(model, layers=(0,)):
    """These layers are sharded again after their forward pass. The root's own weights stay whole."""
    mesh = init_device_mesh("cpu", (2,))
    for index in layers:
        fully_shard(model.network[index], mesh=mesh)
    return fully_shard(model, mesh=mesh)


def in_full(tensor):
    return tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor


class Size(ConstraintTerm):
    def __init__(self, layer):
        super().__init__(0.1, name="held")
        self.layer = layer

    def __call__(self, output):
        return self.layer.bias.square().sum()


class Audited(ConstraintTerm):
    def __init__(self, scale):
        super().__init__(9.0, name="audited")
        self.scale = scale

    def __call__(self, output):
        return power(output)

    def audit(self, validation, training):
        value = float(self.scale() * torch.cat([each[0] for each in (*validation, *training)]).mean())
        return Estimate(value, value, value)


def limits(model):
    first, last = model.network[0], model.network[2]
    return Lagrangian(
        [
            *of_each_kind(),
            Audited(lambda: 1.0),
            at_most(gap, 0.01, name="gap"),
            at_most(lambda _: first.weight.norm(), 0.5, name="norm"),
            at_most(lambda _: first.weight.square().sum(1), 0.1, name="units"),
            at_most(lambda _: last.weight.norm(), 0.3, name="root"),
            at_most(lambda _: sum(p.abs().sum() for p in model.parameters()), 5.0, name="all"),
            at_most(lambda _: first.weight.mean(), -0.1, name="mean"),
            at_most(lambda _: torch.linalg.matrix_norm(in_full(first.weight), 2), 0.5, name="spectral"),
            Size(first),
        ]
    )


def judged(model, lagrangian, held_out):
    results = lagrangian.judge(map(model, held_out), training=map(model, held_out))
    return {name: torch.as_tensor(each.value) for name, each in results.items()}


def standing(model, lagrangian, held_out):
    weights = {name: in_full(each).clone() for name, each in model.state_dict().items()}
    return weights | lagrangian.state_dict() | judged(model, lagrangian, held_out)


def trained(model, batches, held_out):
    """It is judged before training and in the middle too, which must leave no trace."""
    lagrangian, optimizer = limits(model), torch.optim.SGD(model.parameters(), 0.1)
    torch.manual_seed(0)
    untrained = judged(model, lagrangian, held_out)
    train(model, lagrangian, batches[:5], optimizer)
    judged(model, lagrangian, held_out)
    train(model, lagrangian, batches[5:], optimizer)
    return standing(model, lagrangian, held_out) | {"untrained": untrained}


def resumed(batches, held_out, folder):
    model = sharded(Scorer())
    train(model, lagrangian := limits(model), batches[:5])
    checkpoint.save(get_model_state_dict(model), checkpoint_id=folder / "model")
    if dist.get_rank() == 0:
        torch.save(lagrangian.state_dict(), folder / "limits.pt")
    dist.barrier()
    train(model, lagrangian, batches[5:])

    again = sharded(Scorer())
    checkpoint.load(weights := get_model_state_dict(again), checkpoint_id=folder / "model")
    set_model_state_dict(again, weights)
    (loaded := limits(again)).load_state_dict(torch.load(folder / "limits.pt"))
    train(again, loaded, batches[5:])
    return standing(again, loaded, held_out), standing(model, lagrangian, held_out)


class Profile(Scorer):
    """A mean over the rows for each hidden unit. The gathered weights have 40 entries, and so has this."""

    def forward(self, batch):
        return self.network[0](batch[0]).repeat(1, 5).T.mean(1)


def as_numbers(model, held_out):
    """Each reads a number from a sum that is still in shards."""
    first = model.network[0]
    read = {
        "item": lambda _: torch.tensor(first.weight.norm().item()),
        "float": lambda _: torch.tensor(float(first.weight.abs().sum())),
        "int": lambda _: torch.tensor(int((first.weight > 0).sum()) / 32),
        "largest": lambda _: first.weight.max(0).values.sum(),
    }
    return judged(model, Lagrangian([at_most(it, 1.0, name=name) for name, it in read.items()]), held_out)


def refusals(rank):
    rows = cut(table(60, seed=rank), 20)

    def message(use, constraint=lambda model, size: at_most(power, 1.0), kind=Scorer):
        model = sharded(kind())
        try:
            use(model, Lagrangian([constraint(model, lambda: model.network[0].weight.norm().full_tensor())]))
        except (ValueError, IndexError) as error:
            return str(error)
        return ""

    def step(model, lagrangian):
        train(model, lagrangian, rows)

    def judge(model, lagrangian):
        judged(model, lagrangian, rows[rank:])

    def mixed(model, size):
        return at_most(lambda output: Measurement(size() * output[0].mean(), rows=len(output[0])), 1.0)

    def hooked(model, size):
        left = {}
        model.network[1].register_forward_hook(lambda *call: left.update(hidden=call[2]))
        return at_most(lambda _: size() * left["hidden"].mean(), 1.0)

    def local(before):
        return lambda model, _: at_most(lambda _: before(model.network[0].weight).to_local().sum(), 1.0)

    def fail(*_):
        raise IndexError("No such token.")

    def with_a_failing_layer(model, lagrangian):
        if rank == 1:
            model.network.register_forward_pre_hook(fail)
        judge(model, lagrangian)

    def in_the_output(model, lagrangian):
        output = model(rows[0])
        lagrangian(task_loss(output), (*output, model.network[0].weight.norm()))

    return {
        "rows and weights in training": message(step, mixed),
        "rows and weights in judge": message(judge, mixed),
        "a hook and weights in training": message(step, hooked),
        "a hook and weights in judge": message(judge, hooked),
        "a local part in training": message(step, local(lambda weight: weight)),
        "a local part in judge": message(judge, local(lambda weight: weight)),
        "a local part of a result": message(judge, local(torch.abs)),
        "an error between layers": message(with_a_failing_layer),
        "an audit of weights": message(judge, lambda model, size: Audited(size)),
        "a reduced figure": message(judge, lambda model, size: at_most(torch.max, 1.0), Profile),
        "a sharded output": message(in_the_output),
        "no batch": message(lambda model, lagrangian: judged(model, lagrangian, rows if rank else [])),
        "solve": message(lambda model, _: Problem(task_loss, model=model, data=rows).solve()),
    }


def main(rank, folder):
    warnings.filterwarnings("ignore", ".*(returned a view tensor|with numel=1)")
    dist.init_process_group("gloo", (folder / "store").as_uri(), timedelta(seconds=60), 2, rank)
    own = [cut(batch, 40)[rank] for batch in BATCHES]
    held_out = HELD_OUT[:1] if rank == 0 else HELD_OUT[1:]
    found = {
        "root and layer": trained(sharded(Scorer()), own, held_out),
        "every layer": trained(sharded(Scorer(), (0, 2)), own, held_out),
        "resumed": resumed(own, held_out, folder),
        "numbers": as_numbers(sharded(Scorer()), held_out),
        "refusals": refusals(rank),
    }
    torch.save(found, folder / f"{rank}.pt")
    dist.destroy_process_group()


if __name__ == "__main__":
    main(int(sys.argv[1]), Path(sys.argv[2]))
