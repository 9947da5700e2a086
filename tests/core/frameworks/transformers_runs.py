"""A tiny language model under the Hugging Face Trainer."""

import torch
from transformers import GPT2Config, GPT2LMHeadModel, TrainingArguments

from lagopt import Measurement, at_most
from lagopt.transformers import ConstrainedTrainer


def texts(count, seed=0):
    """Mostly small tokens, so that training makes the model confident."""
    tokens = (torch.rand(count, 6, generator=torch.Generator().manual_seed(seed)) ** 4 * 12).long()
    return [{"input_ids": each, "labels": each} for each in tokens]


TRAINING, HELD_OUT = texts(64), texts(13, seed=1)


def language_model(dropout=0.0):
    torch.manual_seed(0)
    drops = dict.fromkeys(["resid_pdrop", "embd_pdrop", "attn_pdrop"], dropout)
    sizes = {"vocab_size": 12, "n_positions": 6, "n_embd": 8, "n_layer": 1, "n_head": 2}
    return GPT2LMHeadModel(GPT2Config(bos_token_id=0, eos_token_id=0, **sizes, **drops))


def zeros(outputs):
    """How likely the model finds token 0."""
    return Measurement(outputs.logits.softmax(-1)[..., 0].mean(), rows=len(outputs.logits))


@torch.no_grad()
def outputs_on(model, rows):
    return model.eval()(input_ids=torch.stack([each["input_ids"] for each in rows]))


def arguments(folder, **settings):
    usual = {
        "max_steps": 4,
        "per_device_train_batch_size": 4,
        "per_device_eval_batch_size": 4,
        "optim": "sgd",
        "learning_rate": 0.3,
        "save_strategy": "no",
    }
    return TrainingArguments(folder, use_cpu=True, disable_tqdm=True, report_to=[], **usual | settings)


def trainer_for(
    folder,
    constraints=None,
    model=None,
    held_out=HELD_OUT,
    kind=ConstrainedTrainer,
    confidence=0.95,
    **settings,
):
    return kind(
        language_model() if model is None else model,
        arguments(folder, **settings),
        train_dataset=TRAINING,
        eval_dataset=held_out,
        constraints=constraints or [at_most(zeros, 0.05, name="zeros")],
        confidence=confidence,
    )


class WithScores(ConstrainedTrainer):
    """Its constraints get a score, a label and a group for each row."""

    def constraint_output(self, model, inputs, outputs):
        return outputs.logits[:, -1, 0], inputs["labels"][:, 1].float(), (inputs["labels"][:, 0] > 0).float()
