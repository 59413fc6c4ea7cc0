import ctypes
import threading

import pytest
import torch

from headwise.engine import openmp

TASK = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
PARALLEL = ctypes.CFUNCTYPE(None, TASK, ctypes.c_void_p, ctypes.c_int32, ctypes.c_int32)


@pytest.mark.skipif(not torch.backends.openmp.is_available(), reason="this PyTorch has no OpenMP")
@pytest.mark.parametrize("threads", [3, 2, 0])
def test_work_runs_on_as_many_of_pytorchs_threads_as_are_asked_for(threads):
    usual, calls = torch.get_num_threads(), []
    parallel = PARALLEL(openmp.address("GOMP_parallel"))
    parallel(TASK(lambda argument: calls.append((threading.get_ident(), argument))), 1234, threads, 0)
    assert len(calls) == len({thread for thread, _ in calls}) == (threads or usual)
    assert {argument for _, argument in calls} == {1234}
