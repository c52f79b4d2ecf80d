"""A script: load the libraries named as arguments, start the driver, and print what happened.

One JSON line comes before each step and one after, so that a hang or a crash can be placed.
"""

from __future__ import annotations

import ctypes
import json
import sys
from ctypes import byref, c_char_p, c_int, c_size_t, c_void_p
from typing import Any

DRIVER = "libcuda.so.1"
_RTLD_DI_LINKMAP = 2
_CAPABILITY_ATTRIBUTES = (75, 76)  # CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR and _MINOR


class _LinkMap(ctypes.Structure):
    _fields_ = (("address", c_void_p), ("path", c_char_p))


def main(names: list[str]) -> None:
    for name in [*names, DRIVER]:
        _tell(doing=f"loading {name}")
        try:
            library = ctypes.CDLL(name)
            _tell(**{name: {"path": _path(library), **_versions(name, library)}})
        except (OSError, AttributeError) as error:
            _tell(**{name: {"error": str(error)}})
            continue
        if name == DRIVER:
            _start(library)
    _tell(doing=None)


def _versions(name: str, library: ctypes.CDLL) -> dict[str, Any]:
    """Ask a CUDA library for its version, which needs no GPU."""
    match name.partition(".")[0]:
        case "libcuda":
            return {"version": _cuda(_ask(library.cuDriverGetVersion))}
        case "libcudart":
            return {"version": _cuda(_ask(library.cudaRuntimeGetVersion))}
        case "libcudnn":
            version = _three(library.cudnnGetVersion())
            return {"version": version, "cuda": _cuda(library.cudnnGetCudartVersion())}
        case "libnccl":
            return {"version": _three(_ask(library.ncclGetVersion))}
    return {}


def _start(driver: ctypes.CDLL) -> None:
    _tell(doing="cuInit")
    status = driver.cuInit(0)
    name = c_char_p()
    driver.cuGetErrorName(status, byref(name))
    _tell(init=status, init_name=(name.value or b"error").decode(), doing="listing the cards")
    count = 0 if status else _ask(driver.cuDeviceGetCount)
    _tell(devices=[_describe(driver, _ask(driver.cuDeviceGet, index)) for index in range(count)])


def _describe(driver: ctypes.CDLL, device: int) -> dict[str, Any]:
    name, memory = ctypes.create_string_buffer(256), c_size_t()
    driver.cuDeviceGetName(name, len(name), device)
    driver.cuDeviceTotalMem_v2(byref(memory), device)
    capability = [_ask(driver.cuDeviceGetAttribute, key, device) for key in _CAPABILITY_ATTRIBUTES]
    return {"name": name.value.decode(), "memory": memory.value, "capability": capability}


def _ask(function: Any, *arguments: int) -> int:
    """Call a function that answers through its first argument."""
    answer = c_int()
    function(byref(answer), *arguments)
    return answer.value


def _cuda(number: int) -> list[int]:
    return [number // 1000, number % 1000 // 10]


def _three(number: int) -> list[int]:
    major, rest = divmod(number, 10_000 if number >= 10_000 else 1000)  # Old releases: 4 digits.
    return [major, *divmod(rest, 100)]


def _path(library: ctypes.CDLL) -> str:
    link = ctypes.POINTER(_LinkMap)()
    ctypes.CDLL("libdl.so.2").dlinfo(c_void_p(library._handle), _RTLD_DI_LINKMAP, byref(link))
    return link.contents.path.decode(errors="replace")


def _tell(**facts: Any) -> None:
    print(json.dumps(facts), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
