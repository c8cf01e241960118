#!/usr/bin/env python3
"""Writes a padded batch of token ids, and the embeddings that PyTorch gives for it in f32."""

import argparse
import sys
from pathlib import Path

try:
    import torch
    from safetensors.torch import save_file
    from transformers import AutoModel, AutoTokenizer, BertConfig, BertModel
except ImportError as error:
    sys.exit(f"{error}: run `pip install torch transformers`")

SENTENCES = [
    "A stream runs its work in order.",
    "Work on one queue happens one step after another.",
    "Rain.",
    "The baker had sold the last rye loaf before the church clock struck nine.",
    "Où est passé le dernier train pour Genève ?",
    "Memory that a kernel still reads must not be freed, " * 15 + "so the free waits.",
    "17 + 25 = 42",
]


def seeded(folder):
    """Saves random weights of all-MiniLM-L6-v2's shape, and gives random sentences for them."""
    torch.manual_seed(0)
    model = BertModel(BertConfig(hidden_size=384, num_hidden_layers=6, intermediate_size=1536))
    # Biases start as zeros and gains as ones, which would hide a mix-up of them.
    for parameter in model.parameters():
        parameter += torch.randn_like(parameter) * 0.05
    model.save_pretrained(folder)
    mask = (torch.arange(170) < torch.tensor([170, 3, 64, 129, 1])[:, None]).long()
    return {"input_ids": torch.randint(model.config.vocab_size, mask.shape) * mask, "attention_mask": mask}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="the model's folder")
    parser.add_argument("sample", type=Path, help="the safetensors file to write")
    parser.add_argument("--seeded", action="store_true", help="first make that folder, with random weights")
    args = parser.parse_args()
    if args.seeded == args.model.exists():
        parser.error(f"{args.model} " + ("exists, and --seeded makes a new folder" if args.seeded else "doesn't exist"))

    torch.set_grad_enabled(False)
    if args.seeded:
        batch = seeded(args.model)
    else:
        tokenizer = AutoTokenizer.from_pretrained(args.model)
        batch = dict(tokenizer(SENTENCES, padding=True, return_tensors="pt", return_token_type_ids=False))
    outputs = AutoModel.from_pretrained(args.model).float().eval()(**batch).last_hidden_state
    sums = (outputs * batch["attention_mask"][..., None]).sum(dim=1)
    save_file({**batch, "embeddings": torch.nn.functional.normalize(sums)}, args.sample)


if __name__ == "__main__":
    main()
