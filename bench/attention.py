#!/usr/bin/env python3
"""PyTorch's side of the attention rows: attention.py BATCH QUERIES KEYS HEADS KEY_HEADS SIZE CALLS

It finds its fastest backend and layout, prints `ready` and its versions, and then gives the seconds
of one replay for each line of input.
"""

import itertools
import sys
import time
import warnings

try:
    import torch
    from torch.nn.attention import SDPBackend, sdpa_kernel
except ImportError as error:
    sys.exit(f"{error}: run `pip install torch`")

BATCH, QUERIES, KEYS, HEADS, KEY_HEADS, SIZE, CALLS = map(int, sys.argv[1:])


def operand(tokens, heads, by_heads):
    values = torch.empty(BATCH, tokens, heads, SIZE, device="cuda").uniform_(-1, 1).bfloat16().transpose(1, 2)
    return values.contiguous() if by_heads else values


def seconds_per_call(call):
    """As the bench does it: a tenth as many go first, and the host's clock waits for the GPU."""
    for count in [-(-CALLS // 10), CALLS]:
        start = time.perf_counter()
        for _ in range(count):
            call()
        torch.cuda.synchronize()
    return (time.perf_counter() - start) / CALLS


def captured(backend, by_heads):
    """A function that times the attention as a graph, and checks the last query's last head."""
    q, k, v = (operand(*shape, by_heads) for shape in [(QUERIES, HEADS), (KEYS, KEY_HEADS), (KEYS, KEY_HEADS)])
    graph = torch.cuda.CUDAGraph()

    def attend():
        with sdpa_kernel(backend):
            return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=QUERIES > 1, enable_gqa=True)

    attend()
    with torch.cuda.graph(graph):
        output = attend()

    def turn():
        output.fill_(float("nan"))
        seconds = seconds_per_call(graph.replay)
        expected = (k[-1, -1].double() @ q[-1, -1, -1].double() / SIZE**0.5).softmax(0) @ v[-1, -1].double()
        error = ((output[-1, -1, -1] - expected).norm() / expected.norm()).item()
        if not error < 2e-2:
            sys.exit(f"PyTorch's own result is off by {error:.1e}")
        return seconds

    return turn


def main():
    if not torch.cuda.is_available():
        sys.exit("PyTorch sees no GPU")
    # Each backend that declines warns at length.
    warnings.simplefilter("ignore")
    timed = []
    for backend, by_heads in itertools.product([SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION], [False, True]):
        try:
            turn = captured(backend, by_heads)
        except RuntimeError as error:
            print(f"{backend.name}: {error}", file=sys.stderr)
            continue
        timed.append((min(turn(), turn()), backend.name, turn))
    if not timed:
        sys.exit("PyTorch has no fused attention for this GPU")
    _, name, turn = min(timed, key=lambda entry: entry[0])
    print(f"ready PyTorch {torch.__version__}, cuDNN {torch.backends.cudnn.version()}, {name}", flush=True)
    for _ in sys.stdin:
        print(turn(), flush=True)


if __name__ == "__main__":
    main()
