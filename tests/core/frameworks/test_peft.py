"""A verdict on a PEFT model must hold for the base model's file with the saved adapter."""

import pytest
import torch
from peft import LoraConfig, PeftModel, PromptTuningConfig, get_peft_model
from transformers import GPT2ForTokenClassification, GPT2LMHeadModel

from tests.core.frameworks.transformers_runs import HELD_OUT, language_model, outputs_on, trainer_for


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    language_model().save_pretrained(folder := tmp_path_factory.mktemp("base"))
    return folder


def adapted(kind, base, **settings):
    return get_peft_model(kind.from_pretrained(base), LoraConfig(fan_in_fan_out=True, **settings))


def comes_back(model, kind, base, folder):
    model.save_pretrained(folder)
    saved = PeftModel.from_pretrained(kind.from_pretrained(base), folder)
    return torch.allclose(*(outputs_on(each, HELD_OUT).logits for each in (model, saved)))


@pytest.mark.parametrize("settings", [{}, {"target_modules": ["c_attn", "c_fc"], "bias": "all"}])
def test_a_new_head_that_the_adapter_lacks_is_refused(base, tmp_path, settings):
    model = adapted(GPT2ForTokenClassification, base, **settings)
    assert not comes_back(model, GPT2ForTokenClassification, base, tmp_path)
    with pytest.raises(ValueError, match=r"classifier\.weight, which was not in the base model's file"):
        trainer_for(tmp_path, model=model)


def test_a_base_weight_that_is_trained_and_not_saved_is_refused(base, tmp_path):
    model = adapted(GPT2LMHeadModel, base)
    model.transformer.ln_f.requires_grad_()
    with pytest.raises(ValueError, match=r"ln_f\.weight, which is trained"):
        trainer_for(tmp_path, model=model)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (GPT2ForTokenClassification, {"task_type": "TOKEN_CLS"}),
        (GPT2ForTokenClassification, {"modules_to_save": ["classifier"]}),
        (GPT2LMHeadModel, {}),
        (GPT2LMHeadModel, {"bias": "all"}),
        (GPT2LMHeadModel, {"trainable_token_indices": [1]}),
    ],
)
def test_a_model_that_its_files_give_back_is_taken(base, tmp_path, kind, settings):
    model = trainer_for(tmp_path, model=adapted(kind, base, **settings)).model
    assert comes_back(model, kind, base, tmp_path)


def test_a_tuned_prompt_is_taken(base, tmp_path):
    prompt = PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)
    model = get_peft_model(GPT2LMHeadModel.from_pretrained(base), prompt)
    assert trainer_for(tmp_path, model=model).model is model
