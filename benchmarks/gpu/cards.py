"""The published figures of the cards that `make gpu-check` compiles for."""

from __future__ import annotations

from typing import NamedTuple


class Card(NamedTuple):
    name: str
    capability: tuple[int, int]
    multiprocessors: int
    cores_each: int
    threads_each: int
    shared_kib_each: int
    clock_ghz: float
    l2_mib: int
    memory_gib: int
    bandwidth: float  # bytes a second
    flops: dict[str, float]  # of dense matmuls, by precision. fp32 is TF32 where there is that.

    def target_config(self) -> str:
        """XLA's GpuTargetConfigProto, as text."""
        shared = self.shared_kib_each << 10
        info = {
            "threads_per_block_limit": 1024,
            "threads_per_warp": 32,
            "shared_memory_per_block": 48 << 10,
            "shared_memory_per_block_optin": shared - (1024 if self.capability >= (8, 0) else 0),
            "shared_memory_per_core": shared,
            "threads_per_core_limit": self.threads_each,
            "core_count": self.multiprocessors,
            "fpus_per_core": self.cores_each,
            "block_dim_limit_x": 2**31 - 1,
            "block_dim_limit_y": 65535,
            "block_dim_limit_z": 65535,
            "memory_bandwidth": int(self.bandwidth),
            "l2_cache_size": self.l2_mib << 20,
            "clock_rate_ghz": self.clock_ghz,
            "device_memory_size": self.memory_gib << 30,
            "registers_per_core_limit": 65536,
            "registers_per_block_limit": 65536,
            "cuda_compute_capability": "{{ major: {} minor: {} }}".format(*self.capability),
        }
        fields = " ".join(f"{key}: {value}" for key, value in info.items())
        return (
            f'gpu_device_info {{ {fields} }} platform_name: "CUDA" '
            f'dnn_version_info {{ major: 9 minor: 8 }} device_description_str: "{self.name}"'
        )


def _rates(fp32: float, bf16: float, fp16: float) -> dict[str, float]:
    return {"fp32": fp32 * 1e12, "bf16": bf16 * 1e12, "fp16": fp16 * 1e12}


CARDS = {
    "H100": Card(
        "H100 SXM", (9, 0), 132, 128, 2048, 228, 1.98, 50, 80, 3.35e12, _rates(494, 989, 989)
    ),
    "A100": Card(
        "A100 SXM", (8, 0), 108, 64, 2048, 164, 1.41, 40, 80, 2.04e12, _rates(156, 312, 312)
    ),
    "T4": Card("T4", (7, 5), 40, 64, 1024, 64, 1.59, 4, 15, 0.32e12, _rates(8.1, 8.1, 65)),
}
