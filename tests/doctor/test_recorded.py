"""The checks, on what a real H200 and its driver answered."""

import json
from pathlib import Path

import pytest

from trainer.doctor import child, quick

RECORDED = json.loads(Path(__file__).with_name("h200.json").read_text())
SETTINGS = RECORDED["probe under CUDA_VISIBLE_DEVICES"]


@pytest.fixture
def h200(made_up):
    """The findings by check, where the recording stands in for the driver and the programs."""
    made_up.remove("site/nvidia")
    for name in RECORDED["files"]:
        made_up.write(name)
    made_up.write(
        "usr/local/cuda-13.0/bin/ptxas", f"#!/bin/sh\necho '{RECORDED['ptxas --version']}'"
    )
    made_up.smi(RECORDED["nvidia-smi"]["uuid,driver_version,memory.used,memory.total"])

    def findings(changes=None):
        machine = made_up.machine()
        machine.probing = child.Outcome(
            0, json.dumps(RECORDED["probe"] | (changes or {}) | {"doing": None}), ""
        )
        return {finding.check: finding for finding in quick.gpu_findings(machine)}

    return findings


def test_a_container_for_another_cuda_is_refused_for_its_libraries_alone(h200):
    found = h200()
    wrong = {check: finding.status for check, finding in found.items() if finding.status != "ok"}
    assert wrong == {"cuda": "failed", "cudnn": "warning", "nccl": "warning"}
    assert "libcudart.so.12" in found["cuda"].found
    assert "tensorflow[and-cuda]" in found["cuda"].fix
    assert found["driver"].found == "580.178.04, for CUDA up to 13.0"
    assert found["cards"].found == "1 × NVIDIA H200 (140 GiB)"
    assert "13.0.88" in found["ptxas"].found


@pytest.mark.parametrize(
    ("value", "status", "words"),
    [
        ("", "failed", "hides every card"),
        ("-1", "failed", "hides every card"),
        ("1", "failed", "this machine has 1 card"),
        ("GPU-00", "failed", "does not start with a card"),
        ("0,0", "failed", "names a card twice"),
        ("0,7", "warning", "ignored from '7' on"),
    ],
)
def test_the_setting_is_blamed_and_not_the_driver(h200, made_up, value, status, words):
    made_up.set(CUDA_VISIBLE_DEVICES=value)
    found = h200(SETTINGS[value])
    assert found["visible-devices"].status == status
    assert words in found["visible-devices"].found
    assert found["driver"].status == "ok"
    starts = [finding.status for finding in found.values() if finding.check == "cuinit"]
    assert starts == (["ok"] if status == "warning" else [])


def test_the_driver_is_blamed_for_the_same_answer_where_the_setting_is_sound(h200, made_up):
    made_up.set(CUDA_VISIBLE_DEVICES="0")
    found = h200(SETTINGS["1"])
    assert found["visible-devices"].status == "ok"
    assert found["cuinit"].status == "failed"
    assert "CUDA_ERROR_NO_DEVICE" in found["cuinit"].found
