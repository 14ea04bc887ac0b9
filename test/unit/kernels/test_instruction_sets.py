"""Every instruction set gives the same results."""

import os
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from llvmlite import binding

pytestmark = pytest.mark.slow

SCRIPT = Path(__file__).with_name("sample_kernels.py")


@pytest.fixture(scope="module")
def native():
    """The results of the kernels that all other tests use: with AVX-512, if the processor has it."""
    return runpy.run_path(str(SCRIPT))["sample"]()


@pytest.fixture
def sample_on(request, tmp_path):
    """numba chooses its instruction set once, so another takes a new process."""

    def sample(cpu, features):
        # The kernels are kept for the next test run. In the usual cache they would displace the native ones,
        # because a panel's width differs between instruction sets and is part of the cache's stamp.
        pytest_cache = getattr(request.config, "cache", None)
        cache = pytest_cache.mkdir(f"kernels_{cpu}") if pytest_cache else tmp_path
        settings = {"NUMBA_CPU_NAME": cpu, "NUMBA_CPU_FEATURES": features, "NUMBA_CACHE_DIR": str(cache)}
        subprocess.run([sys.executable, SCRIPT, tmp_path / "results"], env={**os.environ, **settings}, check=True)
        return np.load(tmp_path / "results.npz")

    return sample


@pytest.mark.skipif(not binding.get_host_cpu_features().get("avx512f"), reason="This processor has no AVX-512")
def test_avx2_gives_the_same_bits_as_avx_512(native, sample_on):
    avx2 = sample_on("haswell", "+avx,+avx2,+fma")
    for name, expected in native.items():
        assert np.array_equal(avx2[name], expected), name


def test_portable_code_differs_only_by_the_lack_of_fused_multiply_add(native, sample_on):
    portable = sample_on("generic", "")
    assert np.array_equal(portable["bins"], native["bins"])
    assert np.array_equal(portable["poses"], native["poses"])
    assert portable["actions"] == pytest.approx(native["actions"], abs=1e-5)
