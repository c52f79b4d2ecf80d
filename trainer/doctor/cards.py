"""Checks of the cards and their driver."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator

from trainer import console, launcher
from trainer.doctor.finding import Finding, dotted, failed, ok, warning
from trainer.doctor.machine import Machine
from trainer.doctor.probe import DRIVER
from trainer.machine import hardware

STUB_ERROR = 34
_NO_DEVICE_ERRORS = (100, 101)
_FIRST_DRIVER = {12: "525", 13: "580"}  # for each major version of CUDA
_REBOOT = "Look for NVRM lines in `dmesg`, then reboot or use another node."
_ASK_FOR_CARD = (
    "Start the container with a GPU (`docker run --gpus all`, `trainer submit "
    "--gpus-per-worker 1`), or use --device cpu."
)
_INIT_FIXES = {
    2: "Raise the limit on virtual memory (`ulimit -v`), or free some memory.",
    100: "Check that this user may open /dev/nvidia*. In MIG mode, create an instance first.",
    802: "Start nvidia-fabricmanager, in the driver's version: machines with NVSwitch need it.",
    803: "The kernel module and libcuda differ in version. Reboot after a driver upgrade, and "
    "keep any cuda/compat folder off LD_LIBRARY_PATH.",
    804: "This card cannot use CUDA's forward-compatibility package. Remove cuda-compat, or "
    "upgrade the driver.",
    999: "Reload the module, as is often needed after a suspend: "
    "sudo rmmod nvidia_uvm && sudo modprobe nvidia_uvm",
}


def driver(machine: Machine) -> Iterator[Finding]:
    library = machine.cuda.get(DRIVER, {})
    if "error" in library:
        yield _no_driver(machine, library["error"])
    elif library and machine.cuda.get("init") != STUB_ERROR:
        runs, needed = machine.version_of(DRIVER), machine.build.cuda if machine.build else ()
        release = f"{machine.listed_cards[0][1]}, " if machine.listed_cards else ""
        found = f"the driver ({release}for CUDA {dotted(runs)})"
        if (0,) < runs[:1] < needed[:1]:
            first = _FIRST_DRIVER.get(needed[0], f"one for CUDA {needed[0]}")
            problem = f"{found} is too old for TensorFlow's CUDA {dotted(needed)}"
            yield failed("driver", problem, f"Upgrade the NVIDIA driver to {first} or later.")
        elif machine.smi.status not in (0, 127):
            said = machine.smi.output.strip().partition("\n")[0] or machine.smi.ending()
            yield warning("driver", f"{found} loads, but nvidia-smi fails: {said}", _REBOOT)
        else:
            yield ok("driver", f"{release}for CUDA up to {dotted(runs)}")


def _no_driver(machine: Machine, error: str) -> Finding:
    if machine.listed_cards or any(machine.root.glob("dev/nvidia[0-9]*")):
        return failed(
            "driver",
            f"there is a card, but the driver's library does not load ({error})",
            "Add the folder of libcuda.so.1 to LD_LIBRARY_PATH (on GKE: /usr/local/nvidia/lib64). "
            "A container needs NVIDIA_DRIVER_CAPABILITIES=compute,utility.",
        )
    if machine.in_container():
        return failed("driver", "this container was given no NVIDIA card", _ASK_FOR_CARD)
    if machine.has_card_on_bus():
        fix = "Install NVIDIA's driver and reboot, or use --device cpu."
        return failed("driver", "this machine has an NVIDIA card but no driver for it", fix)
    fix = "Use --device cpu, or a machine with a GPU."
    return failed("driver", "this machine has no NVIDIA card", fix)


def visible_devices(machine: Machine) -> Iterator[Finding]:
    check, fix = "visible-devices", "Unset it, or list cards as `nvidia-smi -L` shows them: 0,1"
    value = os.environ.get("CUDA_VISIBLE_DEVICES")
    if value is None:
        yield ok(check, "CUDA_VISIBLE_DEVICES is not set")
        return
    setting, entries = f"CUDA_VISIBLE_DEVICES={value!r}", visible_entries()
    uuids = [row[0] for row in machine.listed_cards]
    known = [not uuids or _names_a_card(entry, uuids) for entry in entries]
    have = f"this machine has {console.count(len(uuids), 'card')}"
    if hardware.gpus_hidden():
        yield failed(check, f"{setting} hides every card", "Unset it, or use --device cpu.")
    elif not machine.devices and len(set(entries)) < len(entries):
        yield failed(check, f"{setting} names a card twice, which hides them all", fix)
    elif not machine.devices and not known[0]:
        yield failed(check, f"{setting} does not start with a card: {have}", fix)
    elif 0 < len(machine.devices) < len(entries):
        lost = entries[len(machine.devices)]
        yield warning(check, f"{setting} is ignored from {lost!r} on, which is no card", fix)
    else:
        yield ok(check, setting)


def visible_entries() -> list[str]:
    value = os.environ.get("CUDA_VISIBLE_DEVICES", "")
    return [entry.strip() for entry in value.strip(", ").split(",")] if value else []


def _names_a_card(entry: str, uuids: list[str]) -> bool:
    if entry.isdecimal():
        return int(entry) < len(uuids)
    return entry.startswith("MIG-") or sum(uuid.startswith(entry) for uuid in uuids) == 1


def start(machine: Machine) -> Iterator[Finding]:
    """Check that `cuInit` succeeds, unless another check explains its failure better."""
    status, doing = machine.cuda.get("init"), machine.cuda.get("doing", "starting Python")
    if doing is not None:
        outcome = machine.probing
        late = f" for {console.duration(machine.patience)}" if outcome.status is None else ""
        fix = "Reinstall that library." if doing.startswith("loading") else _REBOOT
        yield failed("cuinit", f"a test of CUDA {outcome.ending()}{late} at: {doing}", fix)
    elif status == 0 and machine.devices:
        yield ok("cuinit", "the driver starts")
    elif status not in (None, STUB_ERROR):
        none = status == 0 or status in _NO_DEVICE_ERRORS
        if none and next(visible_devices(machine)).status == "failed":
            return
        found = f"cuInit failed with {machine.cuda['init_name']} ({status})"
        fix = _INIT_FIXES.get(100 if none else status, _REBOOT)
        if none and machine.in_container() and not machine.listed_cards:
            fix = _ASK_FOR_CARD
        yield failed("cuinit", found if status else "the driver starts but finds no card", fix)


def cards(machine: Machine) -> Iterator[Finding]:
    if not machine.devices:
        return
    kinds = Counter(f"{d['name']} ({d['memory'] / 2**30:.0f} GiB)" for d in machine.devices)
    yield ok("cards", ", ".join(f"{number} × {kind}" for kind, number in kinds.items()))


def one_for_each_rank(machine: Machine) -> Iterator[Finding]:
    have, ranks = len(machine.devices), launcher.local_size()
    if 0 < have < ranks:
        found = f"{ranks} ranks run on a machine with {console.count(have, 'card')}"
        yield failed("cards", found, f"Each needs its own: start {have} on each machine.")


def free_memory(machine: Machine) -> Iterator[Finding]:
    entries = visible_entries()
    for index, (uuid, _, used, total) in enumerate(machine.listed_cards):
        visible = not entries or str(index) in entries or uuid.startswith(tuple(entries))
        if visible and used.isdecimal() and total.isdecimal() and 2 * int(used) > int(total):
            found = f"other processes hold {used} of card {index}'s {total} MiB"
            fix = "`nvidia-smi` lists them. Choose a free card with CUDA_VISIBLE_DEVICES."
            yield warning("cards", found, fix)


def capability(machine: Machine) -> Iterator[Finding]:
    """Check that TensorFlow has kernels for each GPU's compute capability, or PTX to compile."""
    built = machine.build.capabilities if machine.build else []
    kinds = {(device["name"], *device["capability"]) for device in machine.devices}
    for name, major, minor in sorted(kinds) if built else ():
        found = f"{name} has compute capability {major}.{minor}"
        lacking = f"{found}, and TensorFlow has kernels for {', '.join(map(dotted, built))}"
        if any(kernels[0] == major and kernels[1] <= minor for kernels in built):
            yield ok("capability", found)
        elif (major, minor) > max(built):
            fix = (
                "The driver will compile them at first use, which can take half an hour. To pay "
                "that once, set CUDA_CACHE_MAXSIZE=4294967296 and keep ~/.nv between runs."
            )
            yield warning("capability", lacking, fix)
        else:
            fix = "Use a newer card (CUDA_VISIBLE_DEVICES chooses among several), or --device cpu."
            yield failed("capability", lacking, fix)
