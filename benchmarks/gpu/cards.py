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

    @property
    def version(self) -> int:
        return 10 * self.capability[0] + self.capability[1]

    @property
    def shared_bytes(self) -> int:
        """The most that one block of threads may take."""
        return (self.shared_kib_each - (self.capability >= (8, 0))) << 10

    def target_config(self) -> str:
        """XLA's GpuTargetConfigProto, as text."""
        info = {
            "threads_per_block_limit": 1024,
            "threads_per_warp": 32,
            "shared_memory_per_block": 48 << 10,
            "shared_memory_per_block_optin": self.shared_bytes,
            "shared_memory_per_core": self.shared_kib_each << 10,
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
            "driver_version": '"12.9.0"',
            "runtime_version": '"12.9.0"',
        }
        fields = " ".join(f"{key}: {value}" for key, value in info.items())
        return (
            f'gpu_device_info {{ {fields} }} platform_name: "CUDA" '
            f'dnn_version_info {{ major: 9 minor: 8 }} device_description_str: "{self.name}"'
        )


CARDS = {
    "H100": Card("H100 SXM", (9, 0), 132, 128, 2048, 228, 1.98, 50, 80, 3.35e12),
    "A100": Card("A100 SXM", (8, 0), 108, 64, 2048, 164, 1.41, 40, 80, 2.04e12),
    "L4": Card("L4", (8, 9), 58, 128, 1536, 100, 2.04, 48, 22, 0.30e12),
    "T4": Card("T4", (7, 5), 40, 64, 1024, 64, 1.59, 4, 15, 0.32e12),
}
