"""An adapter may have the name of a layer."""

import pytest
from peft import LoraConfig, get_peft_model
from transformers import GPT2ForTokenClassification

from tests.core.frameworks.transformers_runs import language_model, trainer_for


def test_an_adapter_named_like_a_new_head_does_not_hide_it(tmp_path):
    language_model().save_pretrained(tmp_path / "base")
    base = GPT2ForTokenClassification.from_pretrained(tmp_path / "base")
    model = get_peft_model(base, LoraConfig(fan_in_fan_out=True), adapter_name="classifier")
    with pytest.raises(ValueError, match=r"classifier\.weight, which was not in the base model's file"):
        trainer_for(tmp_path, model=model)
