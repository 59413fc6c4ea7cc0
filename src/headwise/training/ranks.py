"""The processes that train one model together under torchrun. A lone process is a group of one."""

import json
import os
import re
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from headwise.errors import HeadwiseError

MOST_SILENCE = timedelta(minutes=30)  # PyTorch's own, for gradients on a CPU


class Ranks:
    def __init__(self, device: torch.device) -> None:
        self.device, self.rank, self.count = device, 0, int(os.environ.get("WORLD_SIZE", "1"))
        if device.type == "cuda":
            torch.cuda.set_device(device)
        self._started_group = self.count > 1 and not dist.is_initialized()
        if self._started_group:
            dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
        if self.count > 1:
            self.rank = dist.get_rank()
            self._control = dist.new_group(backend="gloo", timeout=MOST_SILENCE)  # apart from gradients

    def __enter__(self) -> "Ranks":
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        if self._started_group:
            dist.destroy_process_group()
        # Gloo's own errors have no class of their own, but name their source file.
        if isinstance(error, dist.DistError) or (isinstance(error, RuntimeError) and "/gloo/" in str(error)):
            cause = re.sub(r"^\[.*?\] |\. .*|\.?\n.*", "", str(error), flags=re.DOTALL)
            raise HeadwiseError(
                f"Another rank has stopped, or cannot be reached ({cause}). "
                "Run the same command on every machine to resume."
            ) from error

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def lead(self, work: Callable[[], Any]) -> Any:
        """Run `work` on the leader alone. Every rank gets its result, as JSON holds it, or its error."""
        if self.count == 1:
            return work()
        message = b""
        if self.leads:
            with self._signs_of_life():
                try:
                    message = json.dumps({"result": work()}).encode()
                except (HeadwiseError, OSError) as error:
                    message = json.dumps({"error": str(error)}).encode()
        while not (size := self.sum(len(message))[0]):
            pass  # the leader is still at work
        buffer = torch.frombuffer(bytearray(message or int(size)), dtype=torch.uint8)
        dist.broadcast(buffer, 0, self._control)
        outcome = json.loads(buffer.numpy().tobytes())
        if "error" in outcome:
            raise HeadwiseError(outcome["error"])
        return outcome["result"]

    @contextmanager
    def _signs_of_life(self) -> Iterator[None]:
        """Reading a huge corpus may take hours, and the other ranks must tell that from a cut link."""
        done = threading.Event()

        def beat() -> None:
            while not done.wait(MOST_SILENCE.total_seconds() / 30):
                self.sum(0)

        with ThreadPoolExecutor(1) as pool:
            beating = pool.submit(beat)
            try:
                yield
            finally:
                done.set()
        beating.result()

    def sum(self, *values: float) -> list[float]:
        if self.count == 1:
            return list(values)
        totals = torch.tensor(values, dtype=torch.float64)
        dist.all_reduce(totals, group=self._control)
        return totals.tolist()

    def spread(self, module: nn.Module, blocks: Iterable[nn.Module], sharded: bool) -> nn.Module:
        """`module` with its gradients averaged over the ranks: by DDP, or by FSDP one block at a time."""
        if self.count == 1:
            return module.to(self.device)
        if not sharded:
            return nn.parallel.DistributedDataParallel(module.to(self.device), find_unused_parameters=True)
        from torch.distributed.device_mesh import init_device_mesh
        from torch.distributed.fsdp import fully_shard

        mesh = init_device_mesh(self.device.type, (self.count,))
        for part in (*blocks, module):
            fully_shard(part, mesh=mesh)
        return module

    def collect(self, tensors: Iterable[tuple[str, Tensor]]) -> dict[str, Tensor]:
        """Whole tensors in the leader's main memory, and nothing elsewhere. Every rank must call this."""
        gathered = ((name, whole(tensor.detach())) for name, tensor in tensors)
        return {name: tensor.cpu() for name, tensor in gathered if self.leads}


@contextmanager
def accumulating(module: nn.Module, more_to_come: bool) -> Iterator[None]:
    """Put off DDP's exchange until an update's last pass. FSDP exchanges each pass, to stay sharded."""
    if more_to_come and isinstance(module, nn.parallel.DistributedDataParallel):
        with module.no_sync():
            yield
    else:
        yield


def whole(tensor: Any) -> Tensor:
    """All of a tensor that FSDP may have sharded."""
    return tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor


def sharded_like(parameter: Any, tensor: Tensor) -> Tensor:
    """This rank's share of a whole tensor, if FSDP has sharded `parameter`."""
    if not hasattr(parameter, "full_tensor"):
        return tensor
    from torch.distributed.tensor import distribute_tensor

    return distribute_tensor(
        tensor.contiguous(), parameter.device_mesh, parameter.placements, src_data_rank=None
    )
