"""What a file for an NVIDIA GPU sees of torch and Triton on the emulator."""

import pytest
import torch

from harness.core.chips import CHIPS, Vendor, chip_named
from harness.gfx950.attach import attach, attached
from harness.worker.devices import board_name

H100 = chip_named("H100")


def test_torch_shows_the_chip_that_is_attached_and_no_other():
    before = torch.version.cuda, torch.cuda.is_available
    with attached(H100):
        gpu = torch.cuda.get_device_properties(0)
        assert torch.cuda.get_device_capability() == (9, 0)
        assert (gpu.multi_processor_count, gpu.warp_size) == (132, 32)
        assert (gpu.shared_memory_per_block, gpu.shared_memory_per_block_optin) == (49152, 232448)
        assert torch.version.cuda and torch.version.hip is None
        with pytest.raises(ValueError, match="another GPU is attached"):
            attach()
    assert (torch.version.cuda, torch.cuda.is_available) == before


@pytest.mark.parametrize("chip", [chip for chip in CHIPS if chip.vendor is Vendor.NVIDIA])
def test_each_chip_has_a_name_that_a_board_would_know(chip):
    with attached(chip):
        assert board_name(torch.cuda.get_device_name(), "") == chip.name
