#!/usr/bin/env python3
"""PyTorch's side of the llama rows: llama.py FOLDER CALLS

The folder has `config.json`, and the `noise` and the `ids` that the bench wrote. This decodes the
last id, writes its `logits` there, prints `ready` and its versions, and then gives the seconds of that
step for each line of input. The step is one graph, of compiled blocks. The caches end at that
token, so attention needs no mask. Of its backends, FlashAttention is the fastest here.
"""

import json
import sys
import time
from pathlib import Path

try:
    import torch
    import torch._inductor.config
    from torch.nn.attention import SDPBackend, sdpa_kernel
    from torch.nn.functional import linear, rms_norm, scaled_dot_product_attention, silu
except ImportError as error:
    sys.exit(f"{error}: run `pip install torch`")

FOLDER, CALLS = Path(sys.argv[1]), int(sys.argv[2])
CONFIG = json.loads((FOLDER / "config.json").read_text())
WIDTH, INNER, EPSILON = CONFIG["hidden_size"], CONFIG["intermediate_size"], CONFIG["rms_norm_eps"]
HEADS, KEY_HEADS = CONFIG["num_attention_heads"], CONFIG["num_key_value_heads"]
SIZE = WIDTH // HEADS


def read(name, kind):
    return torch.frombuffer(bytearray((FOLDER / name).read_bytes()), dtype=kind).cuda()


class Weights:
    """Each matrix goes on through the noise from where the last one stopped."""

    def __init__(self):
        self.noise, self.at = read("noise", torch.bfloat16), 0

    def next(self, rows, columns):
        count, start = rows * columns, self.at
        self.at = (start + count) % len(self.noise)
        return self.noise.repeat((start + count) // len(self.noise) + 1)[start:][:count].view(rows, columns).clone()


def norm(x, gains):
    return rms_norm(x, [WIDTH], gains, EPSILON)


def block(x, layer, positions, cosines, sines):
    """`x` has the last tokens of those that the layer's cache has room for."""
    gains, qkv, mix, gate_up, down, keys, values = layer
    tokens = len(x)
    heads = linear(norm(x, gains[0]), qkv).view(1, tokens, -1, SIZE).transpose(1, 2)
    q, k, v = heads.split([HEADS, KEY_HEADS, KEY_HEADS], 1)

    def turned(x):
        low, high = x.float().chunk(2, -1)
        return torch.cat([low * cosines - high * sines, high * cosines + low * sines], -1).bfloat16()

    keys.index_copy_(2, positions, turned(k))
    values.index_copy_(2, positions, v)
    attended = scaled_dot_product_attention(turned(q), keys, values, is_causal=tokens > 1, enable_gqa=True)
    x = x + linear(attended.transpose(1, 2).reshape(tokens, WIDTH), mix)
    gate, up = linear(norm(x, gains[1]), gate_up).chunk(2, -1)
    return x + linear(silu(gate) * up, down)


def last(x, gains, head):
    logits = linear(norm(x, gains), head).float()
    return logits, logits.argmax(-1)


def main():
    if not torch.cuda.is_available():
        sys.exit("PyTorch sees no GPU")
    torch.set_grad_enabled(False)
    torch._inductor.config.coordinate_descent_tuning = True
    weights, ids = Weights(), read("ids", torch.int32)
    ones = torch.ones(2, WIDTH).cuda().bfloat16()
    shapes = [((HEADS + 2 * KEY_HEADS) * SIZE, WIDTH), (WIDTH, WIDTH), (2 * INNER, WIDTH), (WIDTH, INNER)]
    cache = ones.new_zeros(1, KEY_HEADS, len(ids), SIZE)
    layers = [
        (ones.clone(), *(weights.next(*shape) for shape in shapes), cache.clone(), cache.clone())
        for _ in range(CONFIG["num_hidden_layers"])
    ]
    embeddings = weights.next(CONFIG["vocab_size"], WIDTH)
    head = embeddings if CONFIG["tie_word_embeddings"] else weights.next(*embeddings.shape)
    positions = torch.arange(len(ids)).cuda()
    angles = positions[:, None] * CONFIG["rope_theta"] ** -(torch.arange(0, SIZE, 2).cuda() / SIZE)
    cosines, sines = angles.cos(), angles.sin()

    def forward(block, last, first):
        x = embeddings[ids[first:]]
        for layer in layers:
            x = block(x, layer, positions[first:], cosines[first:], sines[first:])
        return last(x[-1:], ones[0], head)

    compiled = [torch.compile(function, fullgraph=True, dynamic=False) for function in (block, last)]
    graph = torch.cuda.CUDAGraph()
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        forward(block, last, 0)
        expected, _ = forward(*compiled, -1)
        with torch.cuda.graph(graph):
            logits, _ = forward(*compiled, -1)
    (FOLDER / "logits").write_bytes(expected.cpu().numpy().tobytes())

    print(f"ready PyTorch {torch.__version__}", flush=True)
    for _ in sys.stdin:
        logits.fill_(float("nan"))
        for count in [-(-CALLS // 10), CALLS]:
            start = time.perf_counter()
            for _ in range(count):
                graph.replay()
            torch.cuda.synchronize()
        seconds = (time.perf_counter() - start) / CALLS
        if not torch.allclose(logits, expected, atol=1e-3):
            sys.exit("PyTorch's own logits differ between turns")
        print(seconds, flush=True)


if __name__ == "__main__":
    main()
