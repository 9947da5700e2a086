import copy

import pytest
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from torch.testing import assert_close
from torch.utils.data import IterableDataset
from transformers import (
    AutoModelForCausalLM,
    AutoTokenizer,
    GPT2LMHeadModel,
    ResNetConfig,
    ResNetModel,
    Seq2SeqTrainer,
    Seq2SeqTrainingArguments,
    T5Config,
    T5ForConditionalGeneration,
    Trainer,
)

from lagopt import Lagrangian, Measurement, at_most
from lagopt.transformers import ConstrainedTrainer
from tests.core.frameworks.parts import UNMET, Counted, assert_same, count_steps, near
from tests.core.frameworks.transformers_runs import (
    HELD_OUT,
    TRAINING,
    WithScores,
    arguments,
    language_model,
    outputs_on,
    texts,
    trainer_for,
    zeros,
)
from tests.core.own_loop.loops import of_each_kind, standing

pytestmark = pytest.mark.filterwarnings(UNMET)


@pytest.fixture(autouse=True)
def own_environment(monkeypatch):
    """Mixed precision is remembered for later trainers."""
    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", "no")


def state_of(trainer):
    return standing(trainer.model, trainer.lagrangian)


def zeros_of(model, rows=HELD_OUT):
    return zeros(outputs_on(model, rows)).value.item()


def logged(trainer, key):
    return [each[key] for each in trainer.state.log_history if key in each]


def summed_loss(outputs, labels, num_items_in_batch):
    logits, following = outputs.logits[:, :-1].flatten(0, 1), labels[:, 1:].flatten()
    return torch.nn.functional.cross_entropy(logits, following, reduction="sum") / num_items_in_batch


@pytest.mark.parametrize(
    ("setting", "value"),
    [
        ("model_accepts_loss_kwargs", True),
        ("model_accepts_loss_kwargs", False),
        ("compute_loss_func", summed_loss),
    ],
)
def test_accumulation_equals_one_larger_batch(setting, value, tmp_path):
    def run(batch, parts):
        trainer = trainer_for(tmp_path, per_device_train_batch_size=batch, gradient_accumulation_steps=parts)
        setattr(trainer, setting, value)
        steps = count_steps(trainer.lagrangian)
        trainer.train()
        assert len(steps) == 4
        assert trainer.verdict["zeros"].multiplier > 0
        return state_of(trainer)

    assert_close(run(4, 4), run(16, 1), rtol=1e-4, atol=1e-6, equal_nan=True)


def test_a_short_last_accumulation_equals_a_short_batch(tmp_path):
    def run(batch, parts):
        trainer = trainer_for(tmp_path, per_device_train_batch_size=batch, gradient_accumulation_steps=parts)
        trainer.train()
        return state_of(trainer)

    assert_close(run(8, 3), run(24, 1), rtol=1e-4, atol=1e-6, equal_nan=True)


def test_the_logs_hold_the_tasks_loss_the_multipliers_and_the_verdict(tmp_path):
    lagrangian = Lagrangian([at_most(zeros, 0.01, name="zeros")], multipliers={"zeros": 50.0})
    args = arguments(tmp_path, learning_rate=0.0, logging_steps=2, eval_strategy="steps")
    data = {"train_dataset": TRAINING, "eval_dataset": HELD_OUT}
    trainer = ConstrainedTrainer(language_model(), args, lagrangian=lagrangian, **data)
    with pytest.warns(UserWarning, match="does not meet its limits: 'zeros' is"):
        trainer.train()
    plain = Trainer(language_model(), args, **data)
    plain.train()
    assert logged(trainer, "loss") == logged(plain, "loss")
    assert logged(trainer, "eval_loss") == logged(plain, "eval_loss")
    assert logged(trainer, "limits/zeros_multiplier") == [50, 50]
    assert logged(trainer, "eval_limits/zeros") == 2 * [near(zeros_of(trainer.model))]
    assert logged(trainer, "eval_limits/zeros_met") == logged(trainer, "eval_limits_met") == [0, 0]


def test_a_resumed_run_with_dropout_and_an_adversary_is_the_unbroken_one(tmp_path):
    def run(resume):
        settings = {"save_strategy": "steps", "save_steps": 3, "eval_strategy": "steps", "eval_steps": 2}
        args = arguments(
            tmp_path, max_steps=10, gradient_accumulation_steps=2, optim="adamw_torch", **settings
        )
        trainer = WithScores(
            language_model(0.1),
            args,
            train_dataset=TRAINING,
            eval_dataset=HELD_OUT,
            constraints=of_each_kind(),
            tighten=True,
        )
        trainer.train(resume)
        return state_of(trainer)

    whole = run(None)
    assert whole["constraints.rates.multipliers"].max() > 0
    assert_same(run(str(tmp_path / "checkpoint-3")), whole)


def test_judging_leaves_the_random_stream_alone(tmp_path):
    def run(held_out):
        trainer = trainer_for(tmp_path, model=language_model(0.1), held_out=held_out)
        trainer.train()
        assert trainer.model.training
        return state_of(trainer), torch.rand(1)

    assert_same(run(HELD_OUT), run(None))


def test_the_verdict_is_of_the_last_weights_on_all_rows(tmp_path):
    settings = {"eval_strategy": "steps", "eval_steps": 3, "dataloader_drop_last": True}
    model = language_model(0.5)
    trainer = trainer_for(tmp_path, [Counted(9.0, name="c")], model, kind=WithScores, **settings)
    trainer.train()
    assert trainer.verdict["c"].value == near(outputs_on(model, HELD_OUT).logits[:, -1, 0].square().mean())
    assert trainer.verdict["c"].estimate.notes == {"rows": 13, "training": 64}
    model.lm_head.weight.data.neg_()
    with pytest.raises(RuntimeError, match="not been judged"):
        _ = trainer.verdict


def test_a_constraint_that_is_no_mean_reads_the_models_output(tmp_path):
    trainer = trainer_for(tmp_path, [at_most(lambda outputs: outputs.logits.std(), 9.0, name="spread")])
    trainer.train()
    assert trainer.verdict["spread"].value == near(outputs_on(trainer.model, HELD_OUT).logits.std())


def test_the_worst_of_several_sets_decides(tmp_path):
    sets = {"a": texts(5, seed=2), "b": texts(5, seed=3), "c": texts(5, seed=4)}
    trainer = trainer_for(tmp_path, held_out=sets, confidence=None, eval_strategy="epoch")
    trainer.train()
    values = [zeros_of(trainer.model, each) for each in sets.values()]
    assert logged(trainer, "eval_limits/zeros") == [near(max(values))]
    assert trainer.verdict["zeros"].value == near(max(values))
    assert trainer.evaluate("a")["eval_limits/zeros"] == near(values[0])
    assert trainer.evaluate(HELD_OUT, metric_key_prefix="test")["test_limits/zeros"] == near(
        zeros_of(trainer.model)
    )


class Stream(IterableDataset):
    def __iter__(self):
        return iter(HELD_OUT)


def test_a_stream_is_judged_on_all_rows(tmp_path):
    trainer = trainer_for(tmp_path, held_out=Stream(), dataloader_drop_last=True)
    assert trainer.evaluate()["eval_limits/zeros"] == near(zeros_of(trainer.model))


@pytest.mark.parametrize(("limit", "is_met"), [(0.3, True), (0.01, False)])
def test_the_best_model_is_the_best_that_meets_the_limits(limit, is_met, tmp_path):
    each_step = {"eval_strategy": "steps", "eval_steps": 1, "save_strategy": "steps", "save_steps": 1}
    trainer = ConstrainedTrainer(
        language_model(),
        arguments(tmp_path, max_steps=8, load_best_model_at_end=True, save_total_limit=2, **each_step),
        train_dataset=TRAINING,
        eval_dataset=HELD_OUT,
        lagrangian=Lagrangian([at_most(zeros, limit, name="zeros")], multipliers={"zeros": 0.0}),
    )
    trainer.train()
    rows = list(zip(logged(trainer, "eval_loss"), logged(trainer, "eval_limits_met"), strict=True))
    assert not min(rows)[1]
    assert trainer.state.best_metric == min((loss for loss, met in rows if met), default=None)
    assert trainer.verdict["zeros"].met == is_met
    assert trainer.verdict["zeros"].value == near(zeros_of(trainer.model))


def test_the_best_model_comes_back_with_its_own_adversary(tmp_path):
    each_step = {"eval_strategy": "steps", "eval_steps": 1, "save_strategy": "steps", "save_steps": 1}
    worst = {"load_best_model_at_end": True, "metric_for_best_model": "loss", "greater_is_better": True}
    leak = of_each_kind()[-1]
    trainer = trainer_for(tmp_path, [at_most(leak, 9.0, name="leak")], kind=WithScores, **each_step, **worst)
    trainer.train()
    assert trainer.state.best_global_step == 1
    assert trainer.verdict["leak"].value == logged(trainer, "eval_limits/leak")[0]


def test_under_mixed_precision_a_limit_must_hold_in_both_precisions(tmp_path):
    def mean(outputs):
        return outputs.logits.mean()

    constraints = [at_most(mean, 9.0, name="mean"), at_most(lambda it: -mean(it), 9.0, name="negative")]
    trainer = trainer_for(tmp_path, constraints, confidence=None, bf16=True)
    trainer.train()
    trainer.save_model()
    models = trainer.model, GPT2LMHeadModel.from_pretrained(tmp_path)
    low, high = sorted(mean(outputs_on(each, HELD_OUT)).item() for each in models)
    assert low != near(high)
    assert (trainer.verdict["mean"].value, trainer.verdict["negative"].value) == (near(high), near(-low))


def test_it_combines_with_the_seq2seq_trainer_and_label_smoothing(tmp_path):
    class Both(ConstrainedTrainer, Seq2SeqTrainer):
        pass

    sizes = {"vocab_size": 12, "d_model": 8, "d_kv": 4, "d_ff": 8, "num_layers": 1, "num_heads": 2}
    model = T5ForConditionalGeneration(T5Config(decoder_start_token_id=0, **sizes))
    rows = [each | {"decoder_input_ids": each["labels"].roll(1)} for each in HELD_OUT]
    settings = {"max_steps": 3, "predict_with_generate": True, "label_smoothing_factor": 0.1}
    args = Seq2SeqTrainingArguments(tmp_path, use_cpu=True, disable_tqdm=True, report_to=[], **settings)
    trainer = Both(
        model, args, train_dataset=rows, eval_dataset=rows, constraints=[at_most(zeros, 1e-4, name="zeros")]
    )
    trainer.train()
    with torch.no_grad():
        expected = zeros(model.eval()(**torch.utils.data.default_collate(rows))).value
    assert trainer.evaluate(max_length=3)["eval_limits/zeros"] == near(expected)
    assert trainer.verdict["zeros"].multiplier > 0


class Bag(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.bag = torch.nn.EmbeddingBag(12, 12)

    def forward(self, input_ids):
        return self.bag(input_ids)


def test_the_limits_are_judged_on_what_an_own_loss_computes(tmp_path):
    class OwnLoss(Trainer):
        def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
            labels, outputs = inputs.pop("labels"), {"logits": 2 * model(**inputs)}
            loss = torch.nn.functional.cross_entropy(outputs["logits"], labels[:, 0])
            return (loss, outputs) if return_outputs else loss

    class Both(ConstrainedTrainer, OwnLoss):
        pass

    spread = at_most(lambda outputs: outputs["logits"].std(), 9.0, name="spread")
    trainer = trainer_for(tmp_path, [spread], Bag(), kind=Both, label_names=["labels"])
    trainer.train()
    assert trainer.verdict["spread"].value == near(2 * outputs_on(trainer.model, HELD_OUT).std())


def test_rows_without_labels_are_judged_and_a_failed_evaluation_leaves_no_verdict(tmp_path):
    trainer = trainer_for(tmp_path, held_out=[{"input_ids": each["input_ids"]} for each in HELD_OUT])
    assert trainer.evaluate()["eval_limits/zeros"] == near(zeros_of(trainer.model))
    with pytest.raises(IndexError):
        trainer.evaluate([{"input_ids": torch.tensor([99])}])
    with pytest.raises(RuntimeError, match="not been judged"):
        _ = trainer.verdict


def test_running_statistics_that_peft_does_not_save_are_refused(tmp_path):
    def adapted(saved):
        base = ResNetModel(ResNetConfig(embedding_size=4, hidden_sizes=[4], depths=[1], layer_type="basic"))
        return get_peft_model(base, LoraConfig(target_modules=["convolution"], modules_to_save=saved))

    with pytest.raises(ValueError, match="modules_to_save"):
        trainer_for(tmp_path, model=adapted(None))
    trainer_for(tmp_path, model=adapted(["normalization"]))


def test_mistakes_say_what_to_write(tmp_path):
    class OwnLoss(Trainer):
        def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
            outputs = model(**inputs)
            return (outputs.loss, outputs) if return_outputs else outputs.loss

    class Wrong(OwnLoss, ConstrainedTrainer):
        pass

    class Right(ConstrainedTrainer, OwnLoss):
        pass

    with pytest.raises(RuntimeError, match="without the limits"):
        trainer_for(tmp_path, kind=Wrong).train()
    assert trainer_for(tmp_path, kind=Right).train().global_step == 4
    with pytest.raises(ValueError, match="either constraints"):
        ConstrainedTrainer(language_model(), arguments(tmp_path))
    Trainer(language_model(), arguments(tmp_path, save_strategy="epoch"), train_dataset=TRAINING).train()
    with pytest.raises(ValueError, match="holds no multipliers"):
        trainer_for(tmp_path).train(resume_from_checkpoint=True)


class UnderKL(ConstrainedTrainer):
    def constraint_output(self, model, inputs, outputs):
        with torch.no_grad(), model.disable_adapter():
            before = model(input_ids=inputs["input_ids"]).logits.log_softmax(-1)
        after = outputs.logits.log_softmax(-1)
        return (after.exp() * (after - before)).sum(-1)


def test_distilgpt2_with_lora_is_judged_as_it_is_saved(tmp_path):
    name = "distilbert/distilgpt2"
    tokens = AutoTokenizer.from_pretrained(name)("The cat sat on the mat, and the dog lay by the door. " * 3)
    rows = [{"input_ids": it, "labels": it} for it in torch.tensor(tokens["input_ids"][:40]).view(5, 8)]
    base = AutoModelForCausalLM.from_pretrained(name)
    lora = LoraConfig(task_type="CAUSAL_LM", r=2, fan_in_fan_out=True)
    kl = at_most(lambda each: Measurement(each.mean(), rows=each.numel()), 1e-3, name="kl")
    args = arguments(tmp_path, max_steps=3, optim="adamw_torch", learning_rate=0.02, save_strategy="epoch")
    model = get_peft_model(copy.deepcopy(base), lora)
    trainer = UnderKL(model, args, train_dataset=rows[:2], eval_dataset=rows[2:], constraints=[kl])
    trainer.train()
    assert sum(each.stat().st_size for each in (tmp_path / "checkpoint-3").rglob("*")) < 2**20

    before = outputs_on(base, rows[2:]).logits.log_softmax(-1)
    saved = PeftModel.from_pretrained(base, tmp_path / "checkpoint-3")
    after = outputs_on(saved, rows[2:]).logits.log_softmax(-1)
    result = trainer.verdict["kl"]
    assert result.value == pytest.approx((after.exp() * (after - before)).sum(-1).mean().item(), rel=1e-3)
    assert (result.met, result.multiplier > 0) == (False, True)


def test_each_run_with_a_new_model_starts_with_new_multipliers(tmp_path):
    trainer = ConstrainedTrainer(
        model_init=lambda: language_model(),
        args=arguments(tmp_path),
        train_dataset=TRAINING,
        constraints=[at_most(zeros, 0.01, name="zeros")],
    )
    trainer.train()
    first = trainer.lagrangian.metrics()
    trainer.train()
    assert trainer.lagrangian.metrics() == first
