"""Reads the kernels of a compiled program, and their work, off its optimised HLO text."""

from __future__ import annotations

import json
import math
import re
from typing import NamedTuple

_FREE = {"parameter", "constant", "bitcast", "get-tuple-element", "tuple"}
_PARTIAL_READS = {"slice", "dynamic-slice", "gather"}
_ELEMENTWISE_VIEWS = {"bitcast", "convert", "reshape"}
_INSTRUCTION = re.compile(r"\s*(?:ROOT )?%(\S+) = (\(.*?\)|\S+) ([\w-]+)\((.*?)\)(?:, (.*))?$")
_ARRAY = re.compile(r"(pred|[a-z]+(\d+))\[([\d,]*)\]")


class Kernel(NamedTuple):
    name: str
    bytes: int  # read and written, as if nothing stayed in the cache
    flops: int  # of a matmul
    dtype: str  # of a matmul's operands


class _Instruction(NamedTuple):
    type: str
    opcode: str
    operands: list[str]
    attributes: str


_Computation = dict[str, _Instruction]


def kernels(hlo: str) -> list[Kernel]:
    computations = _parse(hlo)
    entry, found = computations["ENTRY"], []
    for name, each in entry.items():
        if each.opcode in _FREE:
            continue
        if each.opcode in ("while", "conditional", "call"):
            raise ValueError(f"%{name} is a {each.opcode}, so its kernels cannot be counted")
        reads, written, flops = [_bytes(entry[x].type) for x in each.operands], each.type, 0
        if called := re.search(r"calls=%([^\s,]+)", each.attributes):
            reads = _fused_reads(computations[called[1]], reads)
        elif "gemm_backend_config" in each.attributes:
            written = each.type.lstrip("(").split()[0]  # Its second result is a workspace.
            config = json.loads(each.attributes.partition("backend_config=")[2])
            axes = config["gemm_backend_config"]["dot_dimension_numbers"]
            left = _sizes(entry[each.operands[0]].type)
            inner = math.prod(left[int(axis)] for axis in axes["lhs_contracting_dimensions"])
            flops = 2 * inner * math.prod(_sizes(written))
        dtype = entry[each.operands[0]].type.partition("[")[0] if flops else ""
        found.append(Kernel(name, sum(reads) + _bytes(written), flops, dtype))
    return found


def _fused_reads(fused: _Computation, whole: list[int]) -> list[int]:
    """An operand that a fusion only slices or gathers from counts for no more than it takes."""

    def taken(name: str) -> float:
        users = [(user, each) for user, each in fused.items() if name in each.operands]
        return (
            sum(
                math.prod(_sizes(each.type))
                if each.opcode in _PARTIAL_READS and each.operands[0] == name
                else taken(user)
                if each.opcode in _ELEMENTWISE_VIEWS
                else math.inf
                for user, each in users
            )
            or math.inf
        )

    reads = list(whole)
    for name, each in fused.items():
        if each.opcode == "parameter":
            share = min(1.0, taken(name) / max(1, math.prod(_sizes(each.type))))
            reads[int(each.attributes)] = round(share * whole[int(each.attributes)])
    return reads


def _parse(hlo: str) -> dict[str, _Computation]:
    computations: dict[str, _Computation] = {}
    current: _Computation = {}
    for line in hlo.splitlines():
        if heading := re.match(r"(ENTRY )?%(\S+) \(.*\{$", line):
            current = computations["ENTRY" if heading[1] else heading[2]] = {}
        elif found := _INSTRUCTION.match(line):
            name, type_, opcode, operands, attributes = found.groups("")
            attributes = operands if opcode == "parameter" else attributes
            current[name] = _Instruction(
                type_, opcode, re.findall(r"%([^\s,]+)", operands), attributes
            )
    return computations


def _sizes(type_: str) -> list[int]:
    return [int(size) for size in _ARRAY.findall(type_)[0][2].split(",") if size]


def _bytes(type_: str) -> int:
    return sum(
        int(bits or 8) // 8 * math.prod(int(size) for size in sizes.split(",") if size)
        for _, bits, sizes in _ARRAY.findall(type_)
    )
