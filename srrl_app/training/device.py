"""The device that a network is trained on."""

from dataclasses import dataclass

import torch

from srrl_app.errors import ErrorCode
from srrl_app.model.runtime import require_device


@dataclass(frozen=True)
class DeviceConfig:
    device: torch.device
    worker_count: int  # data loader processes

    @classmethod
    def from_name(cls, name: str | None, worker_count: int) -> DeviceConfig:
        """If `name` is None, prefer a GPU. A CPU loads its data in the main process."""
        if name is None:
            name = "cuda" if torch.cuda.is_available() else "cpu"
        require_device(name, ErrorCode.NO_GPU)
        return cls(torch.device(name), 0 if name == "cpu" else worker_count)

    def get_half_dtype(self) -> torch.dtype | None:
        """Return a natively supported 16-bit type. Emulated bfloat16 is slower than float32."""
        if self.device.type == "cpu":
            return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else None
        major, _ = torch.cuda.get_device_capability(self.device)
        return torch.bfloat16 if major >= 8 else torch.float16

    def autocast_to_bfloat16(self) -> torch.autocast:
        """Where it is native. The cache is off, because a CUDA graph cannot capture it."""
        is_native = self.get_half_dtype() == torch.bfloat16
        return torch.autocast(self.device.type, torch.bfloat16, is_native, cache_enabled=False)
