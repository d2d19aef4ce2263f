"""One compiled op from each torch extension, against plain torch on the CPU."""

from __future__ import annotations

import importlib
import tempfile
from typing import Any

import torch

from .result import Fail, Result, Skip
from .tensors import compare, is_gpu, sample, select

_NO_CUDA = -1
# Radial and angular cutoffs, widths and divisions; zeta, angle sections and species.
_ANI_1X = (5.2, 3.5, 16.0, 8.0, 16, 4, 32.0, 8, 4)
# Where a package reports the CUDA that it was built with: a namespace of torch.ops, and an op.
_CUDA_VERSION_OPS = {
    "torchvision": ("torchvision", "_cuda_version"),
    "torch_scatter": ("torch_scatter", "cuda_version"),
    "torch_sparse": ("torch_sparse", "cuda_version"),
    "torch_cluster": ("torch_cluster", "cuda_version"),
    "torch_spline_conv": ("torch_spline_conv", "cuda_version"),
    "pyg_lib": ("pyg", "cuda_version"),
}


def run(module: str, device: str) -> Result:
    """Import an extension and call the function below that is named after it."""
    select(device)
    package = importlib.import_module(module)
    version = getattr(package, "__version__", None)
    if torch.version.cuda and _built_cuda(module) == _NO_CUDA:
        raise Fail(
            f"{version} is a CPU-only build, beside a torch for CUDA {torch.version.cuda}. "
            "Install its CUDA build, or build it with FORCE_CUDA=1."
        )
    result = globals()[f"_{module.lower()}"](package, device)
    return Result(f"{version}: {result.detail}" if version else result.detail)


def _built_cuda(module: str) -> int | None:
    try:
        namespace, op = _CUDA_VERSION_OPS[module]
        return int(getattr(getattr(torch.ops, namespace), op)())
    except (KeyError, AttributeError, RuntimeError):
        return None  # on a GPU, the op itself will show it


def _torchvision(package: Any, device: str) -> Result:
    boxes = torch.tensor([[0.0, 0, 10, 10], [1, 1, 11, 11], [20, 20, 30, 30]])
    kept = package.ops.nms(boxes.to(device), torch.tensor([0.5, 0.9, 0.7]).to(device), 0.5)
    return compare("nms", device, kept, torch.tensor([1, 2]))


def _torchaudio(package: Any, device: str) -> Result:
    signal = sample(64)
    feedback, gain = torch.tensor([1.0, -0.5]).to(device), torch.tensor([0.25, 0.0]).to(device)
    found = package.functional.lfilter(signal.float().to(device), feedback, gain)
    expected = signal * 0.25
    for step in range(1, len(expected)):
        expected[step] += 0.5 * expected[step - 1]
    return compare("lfilter", device, found, expected, 5e-3)  # it convolves, perhaps in TF32


def _torch_scatter(package: Any, device: str) -> Result:
    # Not scatter_sum, which is written in Python.
    values, groups = sample(8, 16), torch.arange(8).repeat_interleave(16)
    found, _ = package.scatter_max(values.flatten().float().to(device), groups.to(device))
    return compare("scatter_max", device, found, values.max(dim=1)[0])


def _torch_sparse(package: Any, device: str) -> Result:
    matrix, dense = sample(32, 32, seed=1).relu(), sample(32, 8, seed=2)
    sparse = package.SparseTensor.from_dense(matrix.float().to(device))
    return compare("spmm", device, sparse.matmul(dense.float().to(device)), matrix @ dense)


def _torch_cluster(package: Any, device: str) -> Result:
    points, queries = sample(64, 3, seed=1), sample(8, 3, seed=2)
    query, point = package.knn(points.float().to(device), queries.float().to(device), 1).cpu()
    # Distances, not indices, so that a tie may fall either way.
    found = (points[point] - queries[query]).norm(dim=1)[query.argsort()]
    return compare("knn", device, found, torch.cdist(queries, points).min(dim=1)[0])


def _torch_spline_conv(package: Any, device: str) -> Result:
    positions = sample(32, 1).abs() / 2
    knots, is_open = torch.tensor([2]), torch.tensor([1], dtype=torch.uint8)
    found, _ = package.spline_basis(
        positions.float().to(device), knots.to(device), is_open.to(device), 1
    )
    return compare("spline_basis", device, found, torch.cat([1 - positions, positions], dim=1))


def _pyg_lib(package: Any, device: str) -> Result:
    left, right, order = sample(16, 8, seed=1), sample(16, 8, seed=2), torch.arange(15, -1, -1)
    found = package.ops.sampled_add(
        left.float().to(device), right.float().to(device), order.to(device), None
    )
    return compare("sampled_add", device, found, left[order] + right)


def _nnpops(package: Any, device: str) -> Result:
    neighbors = importlib.import_module(f"{package.__name__}.neighbors")
    positions = sample(16, 3)
    distances = neighbors.getNeighborPairs(positions.float().to(device), 10.0)[2]
    return compare(
        "getNeighborPairs", device, distances.sort()[0], torch.pdist(positions).sort()[0]
    )


def _openmmtorch(package: Any, device: str) -> Result:
    from .openmm_work import forces_on

    positions = sample(8, 3)
    with tempfile.NamedTemporaryFile(suffix=".pt") as model:
        torch.jit.trace(_Spring(), positions.float()).save(model.name)
        found = forces_on(device, package.TorchForce(model.name), positions.tolist())
    return compare("TorchForce", device, torch.tensor(found), -2 * positions)


class _Spring(torch.nn.Module):  # type: ignore[misc]
    def forward(self, positions: torch.Tensor) -> torch.Tensor:
        return (positions * positions).sum()


def _torchani(package: Any, device: str) -> Result:
    is_recent = hasattr(package.aev, "ANIRadial")  # the interface changed after 2.2
    has_cuaev = package.csrc.CUAEV_IS_INSTALLED if is_recent else package.aev.has_cuaev
    use_cuaev = has_cuaev and is_gpu(device)

    def features(on: str, dtype: torch.dtype, cuaev: bool) -> torch.Tensor:
        species = torch.tensor([[3, 0, 0]]).to(on)
        water = torch.tensor([[[0, 0, 0], [0.96, 0, 0], [-0.24, 0.93, 0]]], dtype=dtype).to(on)
        if is_recent:
            computer = package.AEVComputer.like_1x(strategy="cuaev" if cuaev else "pyaev")
            return computer.to(dtype).to(on)(species, water)
        computer = package.AEVComputer.cover_linearly(*_ANI_1X)
        computer.use_cuda_extension = cuaev
        return computer.to(dtype).to(on)((species, water))[1]

    what = "cuaev" if use_cuaev else f"the Python AEV{'' if has_cuaev else ' (cuaev is not built)'}"
    found = features(device, torch.float32, use_cuaev)
    # cuaev uses fast approximations of exp and cos.
    return compare(what, device, found, features("cpu", torch.float64, False), 5e-3)


def _flash_attn(package: Any, device: str) -> Result:
    if not is_gpu(device):
        raise Skip("it imports, but has no CPU kernels")
    if torch.cuda.get_device_capability(device)[0] < 8:
        raise Skip("it imports, but needs compute capability 8.0")
    if not hasattr(package, "flash_attn_func"):
        raise Skip("it imports, but only version 2's interface is probed")
    inputs = [sample(1, 128, 2, 64, seed=seed) for seed in range(3)]  # batch, length, head, width
    found = package.flash_attn_func(*(tensor.half().to(device) for tensor in inputs))
    query, key, value = (tensor.transpose(1, 2) for tensor in inputs)
    expected = (query @ key.transpose(2, 3) / 64**0.5).softmax(dim=-1) @ value
    return compare("flash_attn_func", device, found, expected.transpose(1, 2), 1e-2)
