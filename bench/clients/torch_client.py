"""PyTorch and cuda-safe exchange tensors by DLPack, both ways and in both of its forms.

Usage: torch_client.py LIBRARY, where LIBRARY is the built src/torch.rs.
"""

import ctypes
import sys
import time
from ctypes import c_bool, c_char_p, c_size_t, c_ssize_t, c_uint64, c_void_p, py_object

import torch

ROWS, COLUMNS = 512, 1024
LEN = ROWS * COLUMNS
# A capsule keeps the pointer to its name, so these must live as long as the program.
NAMES = {True: b"dltensor_versioned", False: b"dltensor"}
USED_NAMES = {True: b"used_dltensor_versioned", False: b"used_dltensor"}


def bind(library, name, result, *arguments):
    function = getattr(library, name)
    function.restype, function.argtypes = result, arguments
    return function


def require(value, complaint="the call into cuda-safe failed"):
    if not value:
        raise RuntimeError(complaint)
    return value


new_capsule = bind(ctypes.pythonapi, "PyCapsule_New", py_object, c_void_p, c_char_p, c_void_p)
open_capsule = bind(ctypes.pythonapi, "PyCapsule_GetPointer", c_void_p, py_object, c_char_p)
rename_capsule = bind(ctypes.pythonapi, "PyCapsule_SetName", ctypes.c_int, py_object, c_char_p)


class Client:
    """The functions of src/torch.rs, as methods."""

    FUNCTIONS = {
        "set_warm": (None, c_bool),
        "stream": (c_ssize_t,),
        "address": (c_uint64,),
        "drop_and_overwrite": (c_bool, c_size_t),
        "used_bytes": (c_ssize_t,),
        "export": (c_void_p, c_size_t, c_size_t, c_ssize_t, c_bool),
        "import": (c_void_p, c_void_p, c_bool),
        "step": (c_bool, c_void_p, c_ssize_t),
        "read": (c_bool, c_void_p),
        "operation": (c_bool, c_void_p, c_void_p, c_ssize_t),
        "download": (c_bool, c_void_p, c_size_t),
    }

    def __init__(self, path):
        self.library = ctypes.CDLL(path)
        self.handle = require(bind(self.library, "client_new", c_void_p)())

    def __getattr__(self, name):
        result, *types = self.FUNCTIONS[name]
        function = bind(self.library, f"client_{name}", result, c_void_p, *types)
        return lambda *arguments: function(self.handle, *arguments)

    def take(self, tensor, versioned, stream=None):
        """The consumer's side of the protocol."""
        newest = {"max_version": (1, 3)} if versioned else {}
        capsule = tensor.__dlpack__(stream=stream or self.stream(), **newest)
        pointer = open_capsule(capsule, NAMES[versioned])
        taken = require(getattr(self, "import")(pointer, versioned))
        rename_capsule(capsule, USED_NAMES[versioned])
        return taken


class Lent:
    """The producer's side of the protocol. Its one capsule is always consumed."""

    def __init__(self, client, versioned):
        self.client, self.versioned = client, versioned

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        require(max_version or not self.versioned, "this PyTorch doesn't take DLPack 1.0")
        pointer = require(self.client.export(ROWS, COLUMNS, stream or 1, self.versioned))
        return new_capsule(pointer, NAMES[self.versioned], None)


def counting(device):
    return torch.arange(LEN, dtype=torch.int32, device=device).reshape(ROWS, COLUMNS)


def stall():
    """Keeps PyTorch's stream busy for a tenth of a second or more."""
    torch.cuda._sleep(300_000_000)
    return torch.cuda.current_stream().record_event()


def torch_takes_ours(client, versioned, is_warm):
    tensor = torch.from_dlpack(Lent(client, versioned))
    first = tensor.clone()
    require(tensor.data_ptr() == client.address(), "PyTorch made a copy")
    end = stall()
    second = tensor.clone()
    del tensor
    require(client.drop_and_overwrite(LEN))
    require(not (is_warm and end.query()), "the stall ended early")
    wanted = counting("cpu") * 3 + 1
    require(torch.equal(first.cpu(), wanted), "PyTorch didn't wait for our kernel")
    require(torch.equal(second.cpu(), wanted), "the memory was reused under PyTorch's work")
    require(client.used_bytes() == 0, "the deleter didn't free the memory")


def we_write_torchs(client, versioned, is_warm):
    tensor = counting("cuda")
    end = stall()
    tensor += 5
    taken = client.take(tensor, versioned)
    require(not (is_warm and end.query()), "the stall ended early")
    require(client.step(taken, torch.cuda.current_stream().cuda_stream or 1))
    require(torch.equal(tensor.cpu(), (counting("cpu") + 5) * 3 + 1), "the order was lost")


def we_keep_torchs(client, versioned, _):
    require(all_is_freed(), "an earlier tensor's deleter wasn't called")
    require(client.read(client.take(counting("cuda"), versioned)))
    # Had the deleter run already, this would get the same memory.
    torch.zeros(LEN, dtype=torch.int32, device="cuda")
    host = torch.empty(ROWS, COLUMNS, dtype=torch.int32)
    require(client.download(host.data_ptr(), LEN))
    require(torch.equal(host, counting("cpu")), "the memory was reused under our work")
    require(all_is_freed(), "PyTorch's deleter wasn't called")


def torch_captures_ours(client):
    def operation(x):
        # The work goes on PyTorch's own stream, so it has no other to order.
        y, ours = torch.empty_like(x), torch.cuda.current_stream().cuda_stream or 1
        require(client.operation(client.take(y, True, -1), client.take(x, True, -1), ours))
        return y

    x, graph = counting("cuda"), torch.cuda.CUDAGraph()
    require(torch.equal(operation(x).cpu(), counting("cpu") * 3 + 1), "the plain call is wrong")
    with torch.cuda.graph(graph):
        y = operation(x + 2) - 1
    for turn in range(1, 4):
        x += 1
        graph.replay()
        require(client.drop_and_overwrite(LEN))
        require(torch.equal(y.cpu(), (counting("cpu") + turn + 2) * 3), "a replay is wrong")
    require(client.used_bytes() > 0, "the graph doesn't hold our memory")
    del graph, x, y
    require(soon(lambda: client.used_bytes() == 0), "our memory outlived the graph")


def all_is_freed():
    return soon(lambda: torch.cuda.memory_allocated() == 0)


def soon(condition):
    """Whether it holds once our thread has had time to call its deleters."""
    deadline = time.monotonic() + 10
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.01)
    return condition()


def main():
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    client = Client(sys.argv[1])
    streams = {"its default stream": torch.cuda.default_stream(), "another": torch.cuda.Stream()}
    for case in torch_takes_ours, we_write_torchs, we_keep_torchs:
        for name, stream in streams.items():
            # Each stream's first round loads kernels and fills caches, which waits a stall out.
            for versioned, is_warm in (True, False), (True, True), (False, True):
                client.set_warm(is_warm)
                with torch.cuda.stream(stream):
                    case(client, versioned, is_warm)
            print(f"ok: {case.__name__.replace('_', ' ')}, on {name}")
    torch_captures_ours(client)
    print("ok: torch captures ours")


if __name__ == "__main__":
    main()
