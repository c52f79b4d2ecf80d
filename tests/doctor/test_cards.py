import pytest

from trainer.doctor import cards


def lose_the_driver(made_up):
    made_up.remove("driver/libcuda.so.1")
    made_up.remove("bin/nvidia-smi")


def test_no_card(made_up):
    lose_the_driver(made_up)
    made_up.remove("site/nvidia")
    made_up.finds("failed", "driver", "has no NVIDIA card", "--device cpu")


def test_a_card_without_a_driver(made_up):
    lose_the_driver(made_up)
    made_up.write("sys/bus/pci/devices/0000:01:00.0/vendor", "0x10de\n")
    made_up.write("sys/bus/pci/devices/0000:01:00.0/class", "0x030200\n")
    made_up.finds("failed", "driver", "card but no driver")
    made_up.finds("warning", "cards", "would use the CPU", findings=made_up.examine("auto"))
    made_up.write(".dockerenv")
    made_up.finds("failed", "driver", "container was given no NVIDIA card", "--gpus-per-worker")


def test_a_card_whose_library_was_not_mounted(made_up):
    made_up.remove("driver/libcuda.so.1")
    made_up.finds("failed", "driver", "libcuda.so.1", "NVIDIA_DRIVER_CAPABILITIES")


def test_the_driver_must_be_of_the_builds_major_version_or_later(made_up):
    made_up.answer(DRIVER=12000)
    assert made_up.is_healthy()
    made_up.answer(DRIVER=11040)
    made_up.toolkit("site/nvidia/cuda_nvcc", version="11.8.89")
    made_up.finds("failed", "driver", "CUDA 11.4", "CUDA 12.5", "525 or later")


def test_nvidia_smi_is_not_needed_but_its_failure_is_told(made_up):
    made_up.remove("bin/nvidia-smi")
    assert made_up.is_healthy()
    made_up.smi("Failed to initialize NVML: Driver/library version mismatch", status=18)
    made_up.finds("warning", "driver", "version mismatch", "reboot")


@pytest.mark.parametrize(
    ("status", "fix"),
    [(100, "/dev/nvidia"), (802, "fabricmanager"), (803, "Reboot"), (999, "uvm"), (3, "dmesg")],
)
def test_cuinit_errors(made_up, status, fix):
    made_up.answer(INIT=status)
    made_up.finds("failed", "cuinit", f"CUDA_ERROR_MADE_UP ({status})", fix)


def test_a_driver_that_crashes_or_hangs(made_up):
    made_up.answer(INIT="crash")
    made_up.finds("failed", "cuinit", "exited with status 70 at: cuInit")
    made_up.answer(INIT="hang")
    made_up.patience = 2
    made_up.finds("failed", "cuinit", "hung for 2s at: cuInit")


@pytest.mark.parametrize(
    ("value", "words"),
    [
        ("", "hides every card"),
        ("-1", "hides every card"),
        ("2", "has 2 cards"),
        ("all", "does not start with a card"),
        ("GPU-cc", "does not start with a card"),
        ("0,0", "twice"),
    ],
)
def test_visible_devices_that_leave_no_card(made_up, value, words):
    made_up.set(CUDA_VISIBLE_DEVICES=value)
    made_up.answer(INIT=100)
    made_up.finds("failed", "visible-devices", words)


@pytest.mark.parametrize("value", ["1", "GPU-bb", "MIG-1234", "0,"])
def test_visible_devices_that_name_a_card(made_up, value):
    made_up.set(CUDA_VISIBLE_DEVICES=value)
    made_up.answer(VISIBLE=1)
    assert made_up.is_healthy()


def test_visible_devices_that_are_cut_short(made_up):
    made_up.set(CUDA_VISIBLE_DEVICES="0,7,1")
    made_up.answer(VISIBLE=1)
    made_up.finds("warning", "visible-devices", "ignored from '7' on")


def test_compute_capability(made_up):
    for later_in_its_generation in (61, 75, 86):
        made_up.answer(CAPABILITY=later_in_its_generation)
        assert made_up.is_healthy()
    made_up.answer(CAPABILITY=37)
    made_up.finds("failed", "capability", "3.7", "6.0, 7.0, 8.0, 8.9, 9.0")
    made_up.answer(CAPABILITY=120)
    made_up.finds("warning", "capability", "12.0", "CUDA_CACHE_MAXSIZE")


def test_a_busy_card_matters_only_if_it_is_visible(made_up):
    made_up.smi("GPU-aa, 570.86.15, [N/A], [N/A]", "GPU-bb, 570.86.15, 39000, 40960")
    made_up.finds("warning", "cards", "39000 of card 1's", findings=made_up.examine())
    made_up.set(CUDA_VISIBLE_DEVICES="0")
    assert not list(cards.free_memory(made_up.machine()))


def test_more_ranks_than_cards(made_up):
    made_up.set(HOROVOD_LOCAL_SIZE=3)
    findings = [finding for finding in made_up.examine() if finding.check != "processor"]
    made_up.finds("failed", "cards", "3 ranks", "start 2", findings=findings)
