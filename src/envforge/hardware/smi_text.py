"""Reading what nvidia-smi prints: its table, CSV, `-L` list, `-q` report and error messages."""

import csv
import re
from collections.abc import Iterator
from dataclasses import replace

from envforge.hardware import machine
from envforge.hardware.cards import chip_of
from envforge.hardware.drivers import cuda_of_driver, is_newer_than_table
from envforge.hardware.gpus import match_name, parse_capability
from envforge.hardware.machine import Device, Machine, Problem, driver_in, identify_device
from envforge.model.package import version_key
from envforge.model.release import Capability, Release

# R610 renamed both labels. The number after "NVIDIA-SMI" is the tool's own, and differs in WSL.
_DRIVER = re.compile(r"\b(?:KMD|Driver) +Version *: *([0-9]{3}(?:\.[0-9]+)*)\b", re.IGNORECASE)
_CUDA = re.compile(r"\bCUDA +(?:UMD +)?Version *: *([0-9]{1,2}\.[0-9]+)", re.IGNORECASE)
_KERNEL_MODULE = re.compile(r"NVRM version:.*Kernel Module +(?:for \S+ +)?([0-9.]+)")
_ROW = re.compile(
    r"(?:^|^[^|]*\|) ?[0-9]{1,2} (?P<name>[^|]*?[A-Za-z][^|]*?)"
    r"(?: (?:On|Off|N/A|TCC|WDDM|MCDM|ERR!) ?\|| ?\| ?[0-9A-Fa-f]{4,8}:[0-9A-Fa-f]{2}:)"
)
_PROCESS = re.compile(r"\b[0-9]+ (?:C|G|M|C\+G|M\+C) ")
_MIG_ENABLED = re.compile(r"\| ?\| ?\| ?Enabled\*? ?\|")
_LONGEST_LINE = 400  # beyond any line of nvidia-smi's; keeps the patterns fast on other text
_LISTED = re.compile(r"\bGPU +[0-9]+ *: +(?P<name>\S.*?)(?: *\(UUID:.*)?$")
_PRODUCT = re.compile(r"^Product Name *: *(?P<name>\S.*)")
_HOST_PREFIX = re.compile(r"^[a-z][\w.-]*[0-9][\w.-]*: +")  # of pdsh and clush
_NAME_COLUMNS = ("name", "gpu_name")
_QUERY_COLUMNS = {*_NAME_COLUMNS, "driver_version", "compute_cap"}
_MESSAGES = {
    "version mismatch": machine.VERSION_MISMATCH,
    "communicate with the nvidia driver": machine.DRIVER_NOT_LOADED,
    "driver not loaded": machine.DRIVER_NOT_LOADED,
    "no devices were found": machine.NO_DEVICES,
    "no devices found": machine.NO_DEVICES,
    "insufficient permissions": machine.ACCESS_DENIED,
    "blocked by the operating system": machine.ACCESS_DENIED,
    "nvidia-smi: command not found": machine.NO_DRIVER,
    "nvidia-smi: not found": machine.NO_DRIVER,
    "command not found: nvidia-smi": machine.NO_DRIVER,
    "'nvidia-smi' not found": machine.NO_DRIVER,
    "failed to initialize nvml": Problem(
        "nvidia-smi could not start NVML.", "Restart the container, or reboot the machine."
    ),
}


def read_smi(text: str) -> Machine:
    """Whatever nvidia-smi output the text holds; an empty machine if none."""
    lines = [line.strip()[:_LONGEST_LINE] for line in text.splitlines()]
    queried, queried_drivers = _read_csv(lines)
    devices = _combine(
        [queried, _read_table(lines), _read_names(lines, _LISTED), _read_names(lines, _PRODUCT)]
    )
    versions = [*_DRIVER.findall(text), *_KERNEL_MODULE.findall(text), *queried_drivers]
    drivers = sorted(set(filter(None, map(driver_in, versions))), key=version_key)
    cuda = min(_cuda_levels(lines), default=None)
    notes = []
    if len(drivers) > 1:
        notes.append(f"The text shows drivers {', '.join(drivers)}; the oldest is used.")
        cuda = cuda and min(cuda, cuda_of_driver(drivers[0]))
    elif drivers and cuda and _is_forward_compatible(devices, drivers[0], cuda):
        notes.append(
            f"Driver {drivers[0]} alone supports CUDA {cuda_of_driver(drivers[0])}; {cuda} comes "
            "from forward-compatibility libraries, as in NVIDIA's containers. To run without "
            f"them, add --driver {drivers[0]}."
        )
    return Machine(
        devices=tuple(devices),
        driver=drivers[0] if drivers else None,
        cuda=cuda,
        problem=None if devices else _read_problem(text),
        notes=tuple(notes),
    )


def _is_forward_compatible(devices: list[Device], driver: str, cuda: Release) -> bool:
    """Whether `cuda` is more than the driver alone supports. Jetsons number theirs otherwise."""
    is_jetson = any(device.gpu and chip_of(device.gpu.capability).tegra for device in devices)
    return not is_jetson and not is_newer_than_table(driver) and cuda > cuda_of_driver(driver)


def _combine(views: list[list[Device]]) -> list[Device]:
    """Take the fullest view of the machine, and from the others any chip that it lacks."""
    fullest = max(views, key=lambda view: (len(view), sum(bool(device.gpu) for device in view)))
    in_mig = {device.name for view in views for device in view if device.mig}
    devices = list(fullest)
    if not any(device.mig for device in devices):
        devices = [replace(device, mig=device.name in in_mig) for device in devices]
    for device in (device for view in views for device in view):
        if device.gpu and not any(
            seen.name == device.name or (seen.gpu and seen.gpu.capability == device.gpu.capability)
            for seen in devices
        ):
            devices.append(device)
    return devices


def _cuda_levels(lines: list[str]) -> Iterator[Release]:
    """Each CUDA version printed beside a driver's. Elsewhere, the label means a toolkit."""
    filled = [line for line in lines if line]
    for previous, line in zip(["", *filled], filled, strict=False):
        if not (match := _CUDA.search(line)):
            continue
        in_banner = "nvidia-smi" in line.lower() or _DRIVER.search(line)
        in_report = re.match(r"(?i)(kmd|driver|cuda) version +:", previous) and " :" in line
        wrapped = "NVIDIA-SMI" in previous and not _CUDA.search(previous) and "|" in line
        if in_banner or in_report or wrapped:
            yield Release.parse(match[1])


def _read_problem(text: str) -> Problem | None:
    lowered = text.lower()
    return next((problem for message, problem in _MESSAGES.items() if message in lowered), None)


def _read_table(lines: list[str]) -> list[Device]:
    devices: list[Device] = []
    for line in (" ".join(line.split()) for line in lines):
        if (row := _ROW.match(line)) and not _PROCESS.search(row["name"]):
            devices.append(identify_device(row["name"]))
        elif devices and _MIG_ENABLED.search(line):
            devices[-1] = replace(devices[-1], mig=True)
        elif lost := re.search(r"Unable to determine the device handle for (GPU ?\S*[^\s:])", line):
            devices.append(Device(lost[1], None))
    return devices


def _read_names(lines: list[str], pattern: re.Pattern[str]) -> list[Device]:
    devices: list[Device] = []
    for line in lines:
        if match := pattern.search(line):
            devices.append(identify_device(match["name"]))
        elif devices and re.match(r"MIG +\S+ +Device +[0-9]+:", line):
            devices[-1] = replace(devices[-1], mig=True)
    return devices


def _read_csv(lines: list[str]) -> tuple[list[Device], list[str]]:
    """The devices and driver versions in `--query-gpu` output, with or without its header."""
    devices: list[Device] = []
    drivers: list[str] = []
    guesses: list[str] = []
    header: list[str] = []
    for line in lines:
        if not (cells := _cells(line)):
            continue
        lowered = [cell.lower().replace(" ", "_") for cell in cells]
        if _QUERY_COLUMNS & set(lowered):
            header = lowered
            continue
        if query := re.search(r"--query-gpu[= ]['\"]?([\w.,]+)", line):
            header = query[1].split(",")
            continue
        is_labelled = len(cells) == len(header)
        row = dict(zip(header, cells, strict=True)) if is_labelled else _guess(cells)
        name = next((row[column] for column in _NAME_COLUMNS if column in row), "")
        version = driver_in(row.get("driver_version", ""))
        number = re.fullmatch(r"[0-9]{1,2}\.[0-9]", row.get("compute_cap", ""))
        capability = Capability.parse(number[0]) if number else None
        (drivers if is_labelled else guesses).extend(filter(None, [version]))
        if capability or (name and (version or _is_product_name(name))):
            devices.append(identify_device(name or f"GPU {len(devices)}", capability))
    # Unlabelled numbers such as 412.57 that change from GPU to GPU are power readings.
    is_power = len(set(guesses)) > 1 and all(re.fullmatch(r"\d+\.\d\d", one) for one in guesses)
    return devices, drivers if is_power else drivers + guesses


def _cells(line: str) -> list[str]:
    if not line or "|" in line:
        return []
    line = _HOST_PREFIX.sub("", line)
    delimiter = max(",;\t", key=line.count)
    try:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    except csv.Error:
        return []
    return [cell.strip() for cell in cells]


def _is_product_name(cell: str) -> bool:
    """Whether a cell is a GPU's name and no more, and not a sentence or a list entry."""
    if not re.fullmatch(r"[\w ()-]{2,64}", cell) or re.search(r"\b(?:is|on|and|has|the)\b", cell):
        return False
    if re.match(r"(?i)(nvidia|tesla|geforce|quadro|grid) ", cell):
        uncatalogued = r"\S+(?: [A-Z]\w*)* (?:[A-Z]*[0-9]\S*|Graphics Device)(?: [A-Z0-9]\S*)*"
        return bool(match_name(cell) or re.fullmatch(uncatalogued, cell))
    return bool(re.match(r"(TITAN|Orin|[A-Z]{1,2}[0-9]+)\b", cell) and match_name(cell))


def _guess(cells: list[str]) -> dict[str, str]:
    """Tell the columns of a `noheader` row by their form."""
    name = next(filter(_is_product_name, cells), None)
    if name is None:
        return {}
    row = {"name": name}
    known = {gpu.capability for gpu in match_name(name)}
    for cell in cells:
        # A power reading has the form of a short driver version, but ends in .00.
        if re.fullmatch(r"[0-9]{3}\.(?!00$)[0-9]{2,3}(\.[0-9]+)?", cell) and driver_in(cell):
            if not known or any(chip_of(one).first_cuda <= cuda_of_driver(cell) for one in known):
                row.setdefault("driver_version", cell)
        elif "." in cell and (found := parse_capability(cell)) and (found in known or not known):
            row.setdefault("compute_cap", cell)
    return row
