"Large PyTorch files are read lazily, and give what `torch.load` gives."

import pickle
import zipfile

import numpy as np
import pytest
import torch

import hnwm
from hnwm.data.readers.arrays import open_pt

WAVES = torch.randn(400, 17, 64, dtype=torch.complex64, generator=torch.Generator().manual_seed(0))
REAL = WAVES.real.contiguous()


def test_a_view_that_negates_its_storage(tmp_path):
    torch.save(WAVES.conj().imag, tmp_path / "view.pt")
    data = hnwm.read(tmp_path / "view.pt", axes="trajectory time x", memory=0)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(data)).states[:, :, 0], -WAVES.imag)


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("beside", [None, torch.empty(0), torch.eye(3).to_sparse()], ids=["none", "empty", "sparse"])
def test_every_kind_of_tensor(tmp_path, beside, compressed):
    tensors = {"conjugate": WAVES.conj(), "view": REAL[3:, :, ::2].mT, "short": REAL.bfloat16(), "same": REAL}
    tensors |= {f"run{index}": REAL[index].clone() for index in range(12)}
    path = tmp_path / "tensors.pt"
    torch.save({"beside": beside, **tensors}, path)
    if compressed:
        with zipfile.ZipFile(path) as old, zipfile.ZipFile(path := tmp_path / "z.pt", "w", zipfile.ZIP_DEFLATED) as new:
            for name in old.namelist():
                new.writestr(name, old.read(name))
    contents = open_pt(path)
    for name, tensor in tensors.items():
        expected = tensor.float() if name == "short" else tensor
        np.testing.assert_array_equal(np.asarray(contents[name]), expected.numpy(force=True), strict=True)


def test_plain_tensors_hold_no_numbers(tmp_path):
    torch.save([REAL, REAL.bfloat16(), torch.empty(0)], tmp_path / "runs.pt")
    assert len(pickle.dumps(open_pt(tmp_path / "runs.pt"))) < 2000
