import csv
import random
from pathlib import Path

import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import EMAWeightAveraging, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.plugins.precision import MixedPrecision
from lightning.pytorch.utilities import CombinedLoader
from torch import nn
from torch.utils.data import DataLoader, IterableDataset, SubsetRandomSampler, default_collate

from lagopt import Lagrangian, at_most
from lagopt.lightning import ConstrainedCheckpoint, LagrangianCallback
from tests.core.frameworks.lightning_runs import HELD_OUT, TRAINING, Classifier, fit, loader, trainer_with
from tests.core.frameworks.parts import UNMET, Counted, assert_same, count_steps, near
from tests.core.own_loop.loops import Leak, Scorer, cut, of_each_kind, power, standing, table, task_loss

pytestmark = pytest.mark.filterwarnings(
    UNMET,
    "ignore:The '.*_dataloader' does not have many workers",
    "ignore:.*LeafSpec.* is deprecated",
    "ignore:GPU available but not used",
)


def limited(limit):
    return Classifier([at_most(power, limit, name="power")])


@torch.no_grad()
def power_of(module, rows=HELD_OUT):
    return power(module.eval().scorer(rows)).value.item()


def test_accumulation_with_a_short_last_step_and_clipping_equals_the_plain_loop():
    module = Classifier()
    steps = count_steps(module.lagrangian)
    fit(module, accumulate_grad_batches=4, gradient_clip_val=0.1, num_sanity_val_steps=0)

    model, lagrangian, batches = Scorer(), Lagrangian(of_each_kind()), cut(TRAINING, 20)
    optimizer = torch.optim.SGD(model.parameters(), 0.2, momentum=0.5)
    torch.empty((), dtype=torch.int64).random_()  # A DataLoader draws this before the adversary is made.
    for group in 2 * [batches[:4], batches[4:8], batches[8:]]:
        for output in map(model, group):
            (lagrangian(task_loss(output), output) / 4).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.1)
        optimizer.step()
        optimizer.zero_grad()
        lagrangian.step()
    assert len(steps) == 6
    assert_same(standing(module, module.lagrangian), standing(model, lagrangian))


def test_steps_that_the_scaler_skips_count_once_and_leave_all_finite():
    module, scaler = Classifier(), torch.amp.GradScaler("cpu", init_scale=2.0**24)
    steps = count_steps(module.lagrangian)
    fit(module, plugins=MixedPrecision("16-mixed", "cpu", scaler), gradient_clip_val=1.0)
    assert 2.0**4 < scaler.get_scale() < 2.0**22
    assert len(steps) == 20
    assert standing(module, module.lagrangian)["weights"].isfinite().all()
    assert np.isfinite(list(module.lagrangian.metrics().values())).all()


def test_under_mixed_precision_a_limit_must_hold_in_both_precisions():
    def negative(output):
        return -output[0].float().square().mean()

    module = Classifier([*of_each_kind(), at_most(negative, 9.0, name="negative")])
    limits, _ = fit(module, precision="bf16-mixed")
    with torch.no_grad(), torch.autocast("cpu"):
        half = -negative(module.scorer(HELD_OUT)).item()
    low, high = sorted([half, power_of(module)])
    assert low != near(high)
    assert (limits.verdict["power"].value, limits.verdict["negative"].value) == (near(high), near(-low))


def test_logs_hold_the_multipliers_at_the_interval_and_each_verdict(tmp_path):
    module, logger, reads = limited(0.01), CSVLogger(tmp_path), []
    metrics = module.lagrangian.metrics
    module.lagrangian.metrics = lambda: reads.append(None) or metrics()
    with pytest.warns(UserWarning, match="does not meet its limits: 'power' is"):
        limits, _ = fit(module, logger=logger, log_every_n_steps=5, accumulate_grad_batches=2)
    rows = list(csv.DictReader(Path(logger.log_dir, "metrics.csv").read_text().splitlines()))
    multipliers = {row["step"]: float(it) for row in rows if (it := row["limits/power_multiplier"])}
    assert (len(reads), list(multipliers)) == (2, ["4", "9"])
    assert multipliers["9"] == near(limits.verdict["power"].multiplier)
    _, last = [row for row in rows if row["val_limits_met"]]
    assert float(last["val_limits/power"]) == near(power_of(module))
    assert last["val_limits_met"] == last["val_limits/power_met"] == "0.0"


@pytest.mark.parametrize(
    "settings",
    [{"limit_val_batches": 1}, {"max_steps": 13}, {"check_val_every_n_epoch": 5, "num_sanity_val_steps": 0}],
)
def test_the_verdict_is_of_the_last_weights_on_all_rows(settings):
    module = Classifier([Counted(9.0, name="c")])
    limits, _ = fit(module, validation=loader(HELD_OUT, drop_last=True), **settings)
    assert limits.verdict["c"].value == near(power_of(module))
    assert limits.verdict["c"].estimate.notes == {"rows": 45, "training": 200}


@pytest.mark.filterwarnings("ignore:Your `val_dataloader`'s sampler has shuffling enabled")
def test_a_sampler_chooses_the_rows():
    module = limited(9.0)
    limits, _ = fit(module, validation=loader(HELD_OUT, sampler=SubsetRandomSampler(range(30, 45))))
    assert limits.verdict["power"].value == near(power_of(module, [each[30:] for each in HELD_OUT]))


class Stream(IterableDataset):
    def __iter__(self):
        return zip(*HELD_OUT, strict=True)


def test_a_stream_is_judged_unless_it_drops_rows():
    module = limited(9.0)
    assert fit(module, validation=[DataLoader(Stream(), 20)])[0].verdict["power"].value == near(
        power_of(module)
    )
    with pytest.raises(ValueError, match="drop_last"):
        fit(limited(9.0), validation=[DataLoader(Stream(), 20, drop_last=True)])


def test_the_worst_of_several_loaders_decides_and_validate_judges_its_own():
    module, quiet = limited(9.0), (HELD_OUT[0] / 10, *HELD_OUT[1:])
    limits, trainer = fit(module, validation=[loader(quiet), loader(HELD_OUT), loader(quiet)])
    assert limits.verdict["power"].value == near(power_of(module))
    trainer.validate(module, loader(quiet), verbose=False)
    assert limits.verdict["power"].value == near(power_of(module, quiet))
    assert power_of(module, quiet) < power_of(module) / 2


def test_the_verdict_after_a_test_is_of_the_test_rows():
    module, loud = limited(0.5), (5 * HELD_OUT[0], *HELD_OUT[1:])
    module.test_step = lambda batch: None
    limits, trainer = fit(module)
    assert limits.verdict["power"].met
    (logs,) = trainer.test(module, loader(loud), verbose=False)
    assert logs["test_limits/power"] == near(power_of(module, loud))
    assert limits.verdict["power"].value == near(power_of(module, loud))


def test_a_shared_step_may_log():
    class Logging(Classifier):
        def constraint_output(self, batch):
            self.log_dict({"rows": float(len(batch[0]))})
            return self.scorer(batch)

    module = Logging()
    assert fit(module)[0].verdict["power"].value == near(power_of(module))
    assert module.log.__self__ is module


def test_loaders_that_cannot_be_judged_are_refused():
    joint = CombinedLoader([loader(HELD_OUT), loader(HELD_OUT)], "min_size")
    for given, message in [(iter(cut(HELD_OUT, 10)), "not a generator"), (joint, "joint batches")]:
        with pytest.raises(ValueError, match=message):
            trainer_with(LagrangianCallback()).validate(limited(9.0), given)

    class OnTwo(Classifier):
        def training_step(self, batch):
            return super().training_step(batch["a"])

    both = {"a": loader(TRAINING), "b": loader(TRAINING)}
    assert fit(OnTwo(), training=both)[0].verdict
    with pytest.raises(ValueError, match="from one loader"):
        fit(OnTwo([Counted(9.0, name="c")]), training=both)


def test_there_is_no_verdict_for_other_weights_or_without_validation():
    module = limited(9.0)
    limits, _ = fit(module)
    assert limits.verdict["power"].met
    module.scorer.network[0].weight.data.neg_()
    for each in (limits, fit(module, limit_val_batches=0)[0]):
        with pytest.raises(RuntimeError, match="not been judged"):
            _ = each.verdict


def test_the_best_checkpoint_is_the_best_that_meets_the_limits(tmp_path):
    module, best = limited(0.3), ConstrainedCheckpoint(monitor="val_loss", dirpath=tmp_path / "best")
    module.lagrangian = Lagrangian([at_most(power, 0.3, name="power")], multipliers={"power": 0.0})
    limits, trainer = fit(module, callbacks=[best], enable_checkpointing=True, val_check_interval=2)
    assert not limits.verdict["power"].met
    assert trainer.callback_metrics["val_loss"] < best.best_model_score
    trainer.validate(module, loader(HELD_OUT), ckpt_path="best", verbose=False)
    assert limits.verdict["power"].met
    assert 0.1 < limits.verdict["power"].value == near(power_of(module))


def test_no_checkpoint_is_best_if_none_meets_the_limits(tmp_path):
    best = ConstrainedCheckpoint(monitor="val_loss", dirpath=tmp_path)
    fit(limited(-1.0), callbacks=[best], enable_checkpointing=True)
    assert (best.best_model_path, list(tmp_path.iterdir())) == ("", [])


@pytest.mark.filterwarnings("ignore:Checkpoint directory")
@pytest.mark.parametrize("limit", [9.0, 1e-6])
def test_a_resumed_run_keeps_its_best_only_under_the_same_limits(limit, tmp_path):
    first, second = (ConstrainedCheckpoint(monitor="val_loss", mode="max", dirpath=tmp_path) for _ in "12")
    fit(limited(9.0), callbacks=[first], enable_checkpointing=True, max_epochs=1)
    fit(limited(limit), callbacks=[second], enable_checkpointing=True, ckpt_path=first.best_model_path)
    assert second.best_model_path == (first.best_model_path if limit == 9.0 else "")


def test_a_checkpoint_of_averaged_weights_holds_the_trained_adversary(tmp_path):
    module, saving = Classifier(), ModelCheckpoint(tmp_path)
    fit(module, callbacks=[EMAWeightAveraging(decay=0.9), saving], enable_checkpointing=True)
    loaded = Classifier.load_from_checkpoint(saving.best_model_path)
    assert_same(loaded.lagrangian.state_dict(), module.lagrangian.state_dict())


@pytest.mark.parametrize("is_first", [True, False])
def test_averaged_weights_are_judged_whatever_the_callbacks_order(is_first, tmp_path):
    module, limits, best = limited(9.0), LagrangianCallback(), ModelCheckpoint(tmp_path)
    first, second = [limits, EMAWeightAveraging(decay=0.9)][:: 1 if is_first else -1]
    trainer = trainer_with(first, [second, best], enable_checkpointing=True)
    trainer.fit(module, loader(TRAINING), loader(HELD_OUT))
    saved = limited(9.0)
    saved.load_state_dict(torch.load(best.best_model_path)["state_dict"])
    assert trainer.callback_metrics["val_limits/power"].item() == near(power_of(saved))
    assert limits.verdict["power"].value == near(power_of(module))


def test_a_resumed_run_is_the_unbroken_one_and_a_checkpoint_loads(tmp_path):
    whole, saving = Classifier(), ModelCheckpoint(tmp_path, "{epoch}", save_top_k=-1)
    settings = {"max_epochs": 3, "accumulate_grad_batches": 3, "tighten": True}
    fit(whole, callbacks=[saving], enable_checkpointing=True, **settings)
    resumed = Classifier()
    with pytest.warns(UserWarning, match="callbacks used to create the checkpoint"):
        fit(resumed, ckpt_path=tmp_path / "epoch=0.ckpt", **settings)
    loaded = Classifier.load_from_checkpoint(tmp_path / "epoch=2.ckpt")
    assert whole.state_dict()["lagrangian.constraints.rates.multipliers"].max() > 0
    assert_same(resumed.state_dict(), whole.state_dict())
    assert_same(loaded.state_dict(), whole.state_dict())


def test_only_tightening_lets_validation_steer_training():
    def multiplier(tighten, scale):
        module = limited(0.3)
        fit(module, validation=loader((scale * HELD_OUT[0], *HELD_OUT[1:])), tighten=tighten, max_epochs=4)
        return module.lagrangian.metrics()["power_multiplier"]

    assert multiplier(False, 1) == multiplier(False, 9) < multiplier(True, 9)


class Dropping(Leak):
    def prepare(self, output):
        super().prepare(output)
        self.dropout, self.modes = nn.Dropout(), set()

    def __call__(self, output):
        if output[0].requires_grad:
            self.modes.add(self.dropout.training)
        return super().__call__((self.dropout(output[0]), *output[1:]))


def test_judging_leaves_the_random_streams_and_the_modes_alone():
    def drawing(rows):
        random.random(), np.random.rand(), torch.rand(1)  # noqa: NPY002
        return default_collate(rows)

    def run(held_out):
        module = Classifier([term := Dropping(0.01, name="leak")])
        module.scorer.network.insert(2, nn.Dropout())
        random.seed(0), np.random.seed(0)  # noqa: NPY002
        fit(module, validation=loader(held_out, collate_fn=drawing), limit_val_batches=1)
        assert term.modes == {True}
        assert all(each.training for each in module.modules())
        return module.state_dict(), random.random(), np.random.rand(), torch.rand(1)  # noqa: NPY002

    assert_same(run(HELD_OUT), run(table(100)))


def test_mistakes_say_what_to_write(monkeypatch):
    module = Classifier()
    with pytest.raises(ValueError, match="needs a LagrangianCallback"):
        trainer_with(ConstrainedCheckpoint(monitor="val_loss"), enable_checkpointing=True).fit(
            module, loader(TRAINING), loader(HELD_OUT)
        )
    with pytest.raises(ValueError, match="val_check_interval"):
        ConstrainedCheckpoint(monitor="val_loss", every_n_train_steps=5)
    del module.lagrangian
    with pytest.raises(TypeError, match=r"self\.lagrangian = "):
        fit(module)
    monkeypatch.delattr(Classifier, "constraint_output")
    with pytest.raises(TypeError, match="constraint_output"):
        fit(Classifier())
