"""Runs in Transformers' own environment: MODEL EXPORTED GRADIENTS, and a batch on standard input.

It writes MODEL's gradients to a file, and prints its losses and the loss of EXPORTED as JSON.
"""

import json
import sys

import torch
import transformers
from safetensors.torch import save_file

name, exported, gradients = sys.argv[1:]
batch = {key: torch.tensor(values) for key, values in json.load(sys.stdin).items()}
model = transformers.BertForPreTraining.from_pretrained(name).double().eval()
outputs = model(**batch)
outputs.loss.backward()
save_file({key: weight.grad for key, weight in model.named_parameters()}, gradients)

is_random = batch.pop("next_sentence_label")
masked_lm, report = transformers.AutoModelForMaskedLM.from_pretrained(
    exported, output_loading_info=True
)
found = {
    "loss": outputs.loss.item(),
    "nsp_loss": torch.nn.functional.cross_entropy(
        outputs.seq_relationship_logits, is_random
    ).item(),
    "mlm_loss": masked_lm.eval()(**batch).loss.item(),
    "missing": list(report["missing_keys"]),
}
json.dump(found, sys.stdout)
