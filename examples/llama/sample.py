#!/usr/bin/env python3
"""Writes random tokens, the logits that transformers gives for the last of them in f32, and its own
greatest error in bf16. `llama --check` takes that file."""

import argparse
import sys
from pathlib import Path

try:
    import torch
    from safetensors.torch import save_file
    from transformers import LlamaConfig, LlamaForCausalLM
except ImportError as error:
    sys.exit(f"{error}: run `pip install torch transformers`")

# The decoded positions cross 1,024, where attention takes a second block.
TOKENS, DECODED = 1152, 256
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
STRETCHED = dict(
    rope_type="llama3", factor=32.0, low_freq_factor=1.0, high_freq_factor=4.0, original_max_position_embeddings=8192
)
LLAMA_3 = dict(
    num_attention_heads=32, num_key_value_heads=8, vocab_size=128256, max_position_embeddings=131072,
    rope_theta=5e5, rope_scaling=STRETCHED,
)
SMOL = dict(
    hidden_size=576, intermediate_size=1536, num_attention_heads=9, num_key_value_heads=3, vocab_size=49152,
    max_position_embeddings=8192, rope_theta=1e5, tie_word_embeddings=True,
)
SHAPES = {
    "135m": dict(SMOL, num_hidden_layers=30),
    # For two ranks on one GPU, which take turns at every sum. Their shares of the heads differ.
    "135m-short": dict(SMOL, num_hidden_layers=2),
    "1b": dict(LLAMA_3, hidden_size=2048, intermediate_size=8192, num_hidden_layers=16, tie_word_embeddings=True),
    # Two layers of Llama-3.1-8B, for its larger heads and its own last matrix.
    "8b-short": dict(LLAMA_3, hidden_size=4096, intermediate_size=14336, num_hidden_layers=2),
}


def save_seeded(shape, folder):
    with torch.device(DEVICE):
        model = LlamaForCausalLM(LlamaConfig(rms_norm_eps=1e-5, **SHAPES[shape]))
    # Gains start as ones, which would hide a mix-up of them.
    for parameter in model.parameters():
        if parameter.dim() == 1:
            parameter.uniform_(0.5, 1.5)
    model.bfloat16().save_pretrained(folder, max_shard_size="1GB")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="the model's folder")
    parser.add_argument("sample", type=Path, help="the safetensors file to write")
    parser.add_argument("--seeded", choices=SHAPES, help="first make that folder, with random weights of this shape")
    args = parser.parse_args()
    if bool(args.seeded) == args.model.exists():
        parser.error(f"{args.model} " + ("exists, and --seeded makes a new folder" if args.seeded else "doesn't exist"))

    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    if args.seeded:
        save_seeded(args.seeded, args.model)
    ids = torch.randint(LlamaConfig.from_pretrained(args.model).vocab_size, (1, TOKENS), device=DEVICE)
    exact, rough = (
        LlamaForCausalLM.from_pretrained(args.model, dtype=kind).to(DEVICE)(ids).logits[0, -DECODED:].float()
        for kind in (torch.float32, torch.bfloat16)
    )
    tensors = {"ids": ids.int(), "logits": exact, "bf16_error": (rough - exact).abs().max()}
    save_file({name: tensor.cpu().contiguous() for name, tensor in tensors.items()}, args.sample)


if __name__ == "__main__":
    main()
