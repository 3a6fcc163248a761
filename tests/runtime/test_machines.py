import sys
import warnings

import pytest
import torch

from captionplan.runtime import hardware
from captionplan.runtime.errors import InputError

TOO_OLD = (
    "CUDA initialization: The NVIDIA driver on your system is too old (found version 12020). Please update"
)


@pytest.mark.parametrize("raises", [False, True])
def test_an_old_driver_gets_one_line_with_an_install_that_works(monkeypatch, raises):
    def is_available():
        if raises:
            raise RuntimeError(TOO_OLD)
        return warnings.warn(TOO_OLD, stacklevel=1)

    monkeypatch.setattr(torch.cuda, "is_available", is_available)
    with pytest.raises(InputError, match=r"^[^\n]*for CUDA 12\.2[^\n]*cu126[^\n]*$"):
        hardware.gpu_count.__wrapped__()


def test_windows_is_refused_in_one_line(cli, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        refusal = cli("demo")
    assert (refusal.status, refusal.err.count("\n"), "WSL" in refusal.err) == (2, 1, True)
