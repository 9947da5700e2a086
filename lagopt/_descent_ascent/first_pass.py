"""One forward pass before any step, which sizes the terms and finds the mistakes in them."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from .._batches import tensors_in
from .._buffers import sparing_buffers
from .._evaluation import watched
from .._gradients import Graph, reaches
from .._layout import Layout, checked_objective, measure, measure_all
from .._modes import set_apart, start_training
from .._processes import SplitModel, for_training, require_same_data, whole
from .._solver import ProblemSpec
from .held_out import HeldOutRows
from .passes import Passes
from .players import Players, model_of


class FirstPass(NamedTuple):
    spec: ProblemSpec
    batches: Passes
    players: Players
    layout: Layout
    graph: Graph
    forward: SplitModel
    held_out: HeldOutRows


def first_pass(spec: ProblemSpec) -> FirstPass:
    model = model_of(spec)
    set_apart(model)
    start_training(model)
    require_same_data(spec.communicator, spec.data, spec.validation, spec.test)
    data = spec.validation if spec.caller_brings_batches else spec.data
    batches = Passes([None] if data is None else for_training(data), spec.device)
    # Validation rows may size the terms, but must leave no trace in the batch statistics.
    with sparing_buffers(model, always=spec.caller_brings_batches):
        output = _first_output(model, batch := whole(next(batches)))
    held_out, stated = HeldOutRows(spec, model), spec.terms.walk()
    for info in stated:
        if isinstance(info.term, nn.Module):
            info.term.to(spec.device)  # `prepare` may run a network that the user gave it.
    spec = spec.prepared(output)
    held_out.require_enough_rows()
    _require_data_for_audits(spec)
    players = Players(spec, model, stated)
    weights = players.trained[0]
    like = weights.new_zeros(0, dtype=torch.promote_types(weights.dtype, torch.float32))
    infos = spec.terms.constraints
    with sparing_buffers(players.modules, always=spec.caller_brings_batches):
        first = [measure(name, watched(info, name, players.opposed), output) for name, info in infos.items()]
        layout = Layout(infos, first, like)
        terms = _terms_with_gradients(spec, layout, output, players.trained)
        if players.train_those_reached([*terms, *tensors_in(output)]):
            # The graph may differ now.
            terms = _terms_with_gradients(spec, layout, model(batch), players.trained)
    players.start_alike()
    split = SplitModel(model, spec.communicator, batch, output)
    return FirstPass(spec, batches, players, layout, Graph.of(*terms), split, held_out)


def _require_data_for_audits(spec: ProblemSpec) -> None:
    for name, info in spec.terms.constraints.items():
        if info.audit and spec.caller_brings_batches:
            raise ValueError(
                f"The audit of '{name}' reads the training rows. Give them, or a sample of them, as data=. "
                "You can still bring each batch yourself."
            )


def _first_output(model: nn.Module, batch: object) -> object:
    try:
        return model(batch)
    except (TypeError, AttributeError) as error:
        error.add_note(
            f"The model is called with the whole batch, here a {type(batch).__name__}. If it takes only the "
            "inputs, wrap it in a module whose forward unpacks the batch and returns what the terms need."
        )
        raise


def _terms_with_gradients(
    spec: ProblemSpec, layout: Layout, output: object, trained: list[Tensor]
) -> list[Tensor]:
    """The terms that take part in a step on this output. One that no trained parameter reaches is named."""
    terms = {"The objective": checked_objective(spec.objective(output))}
    for name, value in layout.differentiated(measure_all(spec.constraints, output)).items():
        terms[f"Constraint '{name}'"] = value
    for label, value in terms.items():
        if not reaches(value, trained):
            raise ValueError(
                f"{label} has no gradient: it is cut off from what is trained. Remove any .detach() or "
                "torch.tensor(...) in it; give a constraint that counts or compares a surrogate."
            )
    return list(terms.values())
