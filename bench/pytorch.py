#!/usr/bin/env python3
"""PyTorch's side of the ResNet-18 example and of the `torch` rows.

make DIR            writes DIR/weights.safetensors and DIR/sample.safetensors
time resnet18 DIR   does that too, then gives a time in ms for each line of input
time gemm           gives a rate in TFLOP/s for each line of input, and so does gemm_fp8
time rms_norm       gives a rate in GB/s for each line of input

`time` prints `ready` and its versions first. It needs a GPU; `make` doesn't.
"""

import argparse
import copy
import sys
import time
from pathlib import Path

try:
    import torch
    import torchvision
    from safetensors.torch import save_file
except ImportError as error:
    sys.exit(f"{error}: run `pip install torch torchvision safetensors`")

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def images(batch, side):
    """Noise over smooth patches, so that images differ in what a whole network sees."""
    patches = torch.nn.functional.interpolate(torch.randn(batch, 3, 4, 4), side, mode="bilinear")
    return (patches + torch.randn(batch, 3, side, side) / 2).to(DEVICE)


def resnet18(side):
    """Random weights, with batch norms that have their own gains and the statistics of real runs."""
    model = torchvision.models.resnet18()
    for name, module in model.named_modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            # As after training, a block adds less than its shortcut carries.
            gains = (0.2, 0.6) if name.endswith("bn2") else (0.5, 1.5)
            module.weight.uniform_(*gains)
            module.bias.normal_(0, 0.2)
            module.momentum = None
    model.to(DEVICE).train()(images(16, side))
    return model.eval()


def make(folder, batch, side):
    """Writes the files, and gives the model, the input and the logits."""
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    model, x = resnet18(side), images(batch, side)
    logits = model(x)
    folder.mkdir(parents=True, exist_ok=True)
    for name, tensors in [("weights", model.state_dict()), ("sample", {"input": x, "logits": logits})]:
        on_host = {key: tensor.contiguous().cpu() for key, tensor in tensors.items()}
        save_file(on_host, str(folder / f"{name}.safetensors"))
    return model, x, logits


def folded(model):
    """The model in f16 and NHWC, with each batch norm folded into its convolution."""
    model = copy.deepcopy(model)
    for parent in list(model.modules()):
        children = list(parent.named_children())
        for (conv_name, conv), (norm_name, norm) in zip(children, children[1:]):
            if isinstance(norm, torch.nn.BatchNorm2d):
                setattr(parent, conv_name, torch.nn.utils.fuse_conv_bn_eval(conv, norm))
                setattr(parent, norm_name, torch.nn.Identity())
    return model.half().to(memory_format=torch.channels_last)


def check(got, expected, tolerance):
    error = ((got.double() - expected).norm(dim=-1) / expected.double().norm(dim=-1)).max().item()
    if not error < tolerance:
        sys.exit(f"PyTorch's own result is off by {error:.1e}, which is over {tolerance}")


def seconds_per_call(calls, call):
    """As the bench does it: a tenth as many go first, and the host's clock waits for the GPU."""
    for count in [-(-calls // 10), calls]:
        start = time.perf_counter()
        for _ in range(count):
            call()
        torch.cuda.synchronize()
    return (time.perf_counter() - start) / calls


def resnet18_turn(args):
    model, x, expected = make(args.folder, args.batch, args.side)
    model, x = folded(model), x.half().contiguous(memory_format=torch.channels_last)
    torch.backends.cudnn.benchmark = True
    model = torch.compile(model)
    graph, side_stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(side_stream):
        for _ in range(3):
            model(x)
    torch.cuda.synchronize()
    with torch.cuda.graph(graph):
        logits = model(x)

    # The graph doesn't hold the weights and the input, so this does.
    def turn(_held=(model, x)):
        logits.fill_(float("nan"))
        seconds = seconds_per_call(args.calls, graph.replay)
        check(logits, expected, 1e-2)
        return seconds * 1e3

    return turn


def uniform(*shape):
    return torch.empty(shape, device=DEVICE).uniform_(-1, 1).bfloat16()


def gemm_turn(args):
    a, b, c = (uniform(args.size, args.size) for _ in "abc")
    expected = a[-1].double() @ b.double()

    def turn():
        c.fill_(float("nan"))
        seconds = seconds_per_call(args.calls, lambda: torch.matmul(a, b, out=c))
        check(c[-1], expected, 2e-2)
        return 2 * args.size**3 / seconds / 1e12

    return turn


def gemm_fp8_turn(args):
    a, b = (uniform(args.size, args.size).to(torch.float8_e4m3fn) for _ in "ab")
    c, scales = uniform(args.size, args.size), [torch.tensor(s, device=DEVICE) for s in (0.5, 0.25)]
    expected = a[-1].double() @ b.double().T / 8

    def turn():
        c.fill_(float("nan"))
        seconds = seconds_per_call(args.calls, lambda: torch._scaled_mm(a, b.T, *scales, out_dtype=c.dtype, out=c))
        check(c[-1], expected, 2e-2)
        return 2 * args.size**3 / seconds / 1e12

    return turn


def rms_norm_turn(args):
    x, weight = uniform(args.rows, args.width), uniform(args.width)
    last = x[-1].double()
    expected = last * (last.square().mean() + 1e-5).rsqrt() * weight

    def norm():
        return torch.nn.functional.rms_norm(x, [args.width], weight, 1e-5)

    def turn():
        seconds = seconds_per_call(args.calls, norm)
        check(norm()[-1], expected, 2e-2)
        return 2 * x.nbytes / seconds / 1e9

    return turn


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    rows = commands.add_parser("time").add_subparsers(dest="row", required=True)
    network, gemm, fp8, norm = map(rows.add_parser, ["resnet18", "gemm", "gemm_fp8", "rms_norm"])
    for command in [commands.add_parser("make"), network]:
        command.add_argument("folder", type=Path)
        command.add_argument("--batch", type=int, default=8)
        command.add_argument("--side", type=int, default=224, help="the images' height and width")
    for command in [gemm, fp8]:
        command.add_argument("--size", type=int, default=8192)
    norm.add_argument("--rows", type=int, default=16384)
    norm.add_argument("--width", type=int, default=4096)
    turns = [(network, resnet18_turn), (gemm, gemm_turn), (fp8, gemm_fp8_turn), (norm, rms_norm_turn)]
    for command, prepare in turns:
        command.add_argument("--calls", type=int, default=10, help="how many are timed in a turn")
        command.set_defaults(prepare=prepare)
    args = parser.parse_args()

    torch.set_grad_enabled(False)
    if args.command == "make":
        make(args.folder, args.batch, args.side)
        return
    if DEVICE != "cuda":
        sys.exit("PyTorch sees no GPU")
    turn = args.prepare(args)
    torch.cuda.synchronize()
    print(f"ready PyTorch {torch.__version__}, cuDNN {torch.backends.cudnn.version()}", flush=True)
    for _ in sys.stdin:
        print(turn(), flush=True)


if __name__ == "__main__":
    main()
