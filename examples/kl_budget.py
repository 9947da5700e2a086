"""Fine-tune distilgpt2 with LoRA on Python's reference manual, within a KL budget of the original model.

It needs `pip install transformers peft`, and takes about ten minutes on one CPU core.
"""

from pydoc_data.topics import topics

import torch
from peft import LoraConfig, PeftModel, get_peft_model
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoTokenizer

from lagopt import ConstraintResult, Lagrangian, Measurement, at_most

MODEL = "distilbert/distilgpt2"
BATCH, TOKENS = 4, 32


def texts() -> tuple[Tensor, Tensor]:
    """Training and held-out sequences."""
    paragraphs = (" ".join(each.split()) for topic in topics.values() for each in topic.split("\n\n"))
    text = " ".join(dict.fromkeys(paragraphs))  # Topics repeat each other, and held-out text must be new.
    tokens = AutoTokenizer.from_pretrained(MODEL)(text, return_tensors="pt", verbose=False)
    sequences = tokens.input_ids[0].unfold(0, TOKENS, TOKENS)
    order = torch.randperm(len(sequences), generator=torch.Generator().manual_seed(0))
    return sequences[order[600:]], sequences[order[:600]]


def with_lora() -> PeftModel:
    torch.manual_seed(0)
    lora = LoraConfig(r=4, fan_in_fan_out=True, task_type="CAUSAL_LM")
    # In evaluation mode, as dropout's noise would count towards the divergence.
    model = get_peft_model(AutoModelForCausalLM.from_pretrained(MODEL), lora).eval()
    assert isinstance(model, PeftModel)
    return model


def loss_and_divergence(model: PeftModel, tokens: Tensor) -> tuple[Tensor, Tensor]:
    """The language-model loss, and each token's KL divergence from the model without its LoRA weights."""
    with torch.no_grad(), model.disable_adapter():
        reference = model(tokens).logits.log_softmax(-1)
    tuned = model(tokens).logits.log_softmax(-1)
    loss = -tuned[:, :-1].gather(-1, tokens[:, 1:, None]).mean()
    return loss, (tuned.exp() * (tuned - reference)).sum(-1)


def mean_divergence(divergence: Tensor) -> Measurement:
    return Measurement(divergence.mean(), rows=divergence.numel())


def fine_tune(
    model: PeftModel, training: Tensor, held_out: Tensor, budget: float, steps: int = 600
) -> ConstraintResult:
    lagrangian = Lagrangian([at_most(mean_divergence, budget, name="kl")])
    optimizer = torch.optim.AdamW([each for each in model.parameters() if each.requires_grad], 1e-3)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.0, steps)
    for step in range(steps):
        loss, divergence = loss_and_divergence(model, training[torch.randint(len(training), (BATCH,))])
        lagrangian(loss, divergence).backward()
        optimizer.step()
        optimizer.zero_grad()
        lagrangian.step()
        schedule.step()
        if step % 50 == 0:
            print(step, lagrangian.metrics())
    return lagrangian.judge(loss_and_divergence(model, each)[1] for each in held_out.split(BATCH))["kl"]


if __name__ == "__main__":
    result = fine_tune(with_lora(), *texts(), budget=0.03)
    print(f"{result.value:.4f} nats a token on held-out text: {'met' if result.met else 'NOT met'}")
