"""What this torch is, which devices it can use, and whether it computes rightly on them."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import torch

from .result import Fail, Result, Skip
from .tensors import compare, is_gpu, sample, select

_SIZE = 256
# Ten or more roundings of the result: cuBLAS may add partial sums in the narrow type.
_PRECISIONS = {
    "fp32": (torch.float32, 1e-4),
    "fp16": (torch.float16, 1e-2),
    "bf16": (torch.bfloat16, 5e-2),
}
_CONVOLUTION_TOLERANCE = 5e-3  # Winograd's and FFT's intermediate values may be rounded to TF32


def build() -> Result:
    cuda, hip = torch.version.cuda, getattr(torch.version, "hip", None)
    facts: dict[str, Any] = {
        "version": str(torch.__version__),
        "variant": "cuda" if cuda else "rocm" if hip else "cpu",
        "cuda": cuda,
        "cudnn": _load_cudnn()[0] if cuda else None,
        "cxx11_abi": bool(torch.compiled_with_cxx11_abi()),
        # Without a GPU, get_arch_list() is empty in most versions.
        "targets": (torch._C._cuda_getArchFlags() or "").split() if cuda else [],
        "threads": torch.get_num_threads(),
        "interop_threads": torch.get_num_interop_threads(),
        "path": torch.__file__,
    }
    parts = [
        facts["version"],
        f"CUDA {cuda} build" if cuda else f"{facts['variant'].upper()} build",
    ]
    if cuda:
        parts += [f"cuDNN {facts['cudnn'] or 'unavailable'}", " ".join(facts["targets"])]
    parts += [
        f"C++11 ABI {'on' if facts['cxx11_abi'] else 'off'}",
        f"threads {facts['threads']} (inter-op {facts['interop_threads']})",
    ]
    return Result(", ".join(filter(None, parts)), **facts)


@lru_cache(maxsize=None)
def _load_cudnn() -> tuple[str | None, str | None]:
    """Its version, or why it does not fit. Cached, because torch says why only the first time."""
    try:
        number = torch.backends.cudnn.version()
    except Exception as error:
        return None, str(error)
    if not number:
        return None, None
    major, rest = divmod(number, 10000 if number >= 90000 else 1000)
    return f"{major}.{rest // 100}.{rest % 100}", None


def gpus() -> Result:
    if not (torch.version.cuda or getattr(torch.version, "hip", None)):
        raise Fail(f"torch {torch.__version__} is a CPU build")
    try:
        torch.cuda.init()  # raises the reason that is_available() hides
    except (RuntimeError, AssertionError) as error:
        raise Fail(f"torch cannot start CUDA: {error}") from error
    # device_count() may ask NVML, which counts MIG instances that CUDA will not open.
    count = torch._C._cuda_getDeviceCount()
    if not count:
        raise Fail("torch sees no GPU")
    return Result(f"torch sees {count}", gpus=[_properties(index) for index in range(count)])


def _properties(index: int) -> dict[str, Any]:
    found = torch.cuda.get_device_properties(index)
    return {
        "name": found.name,
        "capability": f"{found.major}.{found.minor}",
        "multiprocessors": found.multi_processor_count,
        "total_memory": found.total_memory,
    }


def kernel(device: str) -> Result:
    """Run kernels of torch's own. A matrix product proves less: cuBLAS brings its own code."""
    select(device)
    values = sample(64, 64)
    on_device = values.float().to(device)
    found = (on_device * 2 + 1).sum(dim=0)
    result = compare("an element-wise sum", device, found, (values * 2 + 1).sum(dim=0))
    if is_gpu(device):
        index = torch.device(device).index
        result.facts = {
            "allocated_memory": torch.cuda.memory_allocated(index),
            "reserved_memory": torch.cuda.memory_reserved(index),
        }
        if hasattr(torch.cuda, "mem_get_info"):  # from torch 1.11
            result.facts["free_memory"] = torch.cuda.mem_get_info(index)[0]
    return result


def matmul(device: str, precision: str) -> Result:
    select(device)
    dtype, tolerance = _PRECISIONS[precision]
    if precision == "bf16" and is_gpu(device):
        major, minor = torch.cuda.get_device_capability(device)
        if major < 8:
            raise Skip(f"bf16 needs compute capability 8.0, and this GPU has {major}.{minor}")
    left, right = sample(_SIZE, _SIZE, seed=1), sample(_SIZE, _SIZE, seed=2)
    try:
        product = left.to(dtype).to(device) @ right.to(dtype).to(device)
    except RuntimeError as error:
        if is_gpu(device) or "not implemented for" not in str(error):
            raise
        raise Skip(f"torch {torch.__version__} has no {precision} product on the CPU") from error
    return compare(f"a {_SIZE} x {_SIZE} product", device, product, left @ right, tolerance)


def convolution(device: str) -> Result:
    select(device)
    images, filters = sample(4, 16, 32, 32, seed=1), sample(32, 16, 3, 3, seed=2)
    on_device = images.float().to(device)
    if is_gpu(device):
        _, fault = _load_cudnn()
        if fault:
            raise Fail(fault)
        if not torch.backends.cudnn.is_acceptable(on_device):
            raise Skip("this torch was built without cuDNN, or has it switched off")
    return compare(
        f"a {'cuDNN ' if is_gpu(device) else ''}convolution with its gradient",
        device,
        _forward_and_backward(on_device, filters.float().to(device)),
        _forward_and_backward(images, filters),
        _CONVOLUTION_TOLERANCE,
    )


def _forward_and_backward(images: torch.Tensor, filters: torch.Tensor) -> torch.Tensor:
    """Both, because cuDNN loads other libraries for training than for inference."""
    images.requires_grad_()
    output = torch.nn.functional.conv2d(images, filters, padding=1)
    (gradient,) = torch.autograd.grad(output, images, torch.ones_like(output))
    return torch.cat([output.flatten(), gradient.flatten()])
