"""Any architecture, run by its own code in transformers on a padded batch."""

from dataclasses import dataclass
from typing import Any

import torch
from transformers.models.auto import modeling_auto

from ..batches import Batch
from .kernels import linear_for, with_linear
from .protocol import BackEnd, States


def _is_decoder(config: Any) -> bool:
    """A decoder's tokens see only those before them, so only its last token has seen the whole row."""
    generates = config.model_type in modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
    fills_gaps = config.model_type in modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES
    return bool(getattr(config, "is_decoder", False)) or (generates and not fills_gaps)


def _flat(layers: Any) -> list[torch.Tensor]:
    return [tokens.flatten(0, 1) for tokens in layers]


@dataclass
class Stock(BackEnd):
    pads = True

    @staticmethod
    def _inputs(model: Any, batch: Batch, embedded: torch.Tensor | None) -> dict[str, Any]:
        inputs = {"input_ids": batch.ids} if embedded is None else {"inputs_embeds": embedded}
        if getattr(model.config, "type_vocab_size", 0) > 1:
            inputs["token_type_ids"] = batch.types
        return {name: batch.split(tokens)[0] for name, tokens in inputs.items()} | {"attention_mask": batch.mask}

    def run(self, model: Any, batch: Batch, embedded: torch.Tensor | None, *, inner: bool, all_tokens: bool) -> States:
        output = model(**self._inputs(model, batch, embedded), output_hidden_states=inner or self.classifies)
        logits = output.logits if self.classifies else None
        if "decoder_hidden_states" in output:  # as in BART, whose classifier reads its decoder's last token
            *before, last = _flat(output.encoder_hidden_states)
            return States(before, last, batch.lasts(output.decoder_hidden_states[-1].flatten(0, 1)), logits)
        *before, last = _flat(output.hidden_states if inner or self.classifies else [output.last_hidden_state])
        return States(before, last, batch.lasts(last) if _is_decoder(model.config) else batch.firsts(last), logits)

    def _for_cpu(self, model: Any, precision: str, tolerates_int8: bool) -> Any:
        return with_linear(model, linear_for(model.config.hidden_size, precision, tolerates_int8=False))


@dataclass
class MonoT5(Stock):
    """A T5 that judges by its first word. ``answers`` are the tokens for no and yes."""

    answers: list[int]

    def run(self, model: Any, batch: Batch, embedded: torch.Tensor | None, *, inner: bool, all_tokens: bool) -> States:
        start = getattr(model.config, "decoder_start_token_id", None) or 0
        opening = batch.ids.new_full((batch.blocks[0][0], 1), start)
        inputs = self._inputs(model, batch, embedded)
        output = model(**inputs, decoder_input_ids=opening, output_hidden_states=True, use_cache=False)
        *before, last = _flat(output.encoder_hidden_states)
        logits = torch.stack([output.logits[:, 0, answer] for answer in self.answers], 1)
        return States(before, last, output.decoder_hidden_states[-1][:, 0], logits)
