"""Train a ResNet-18 on a cohort's outcomes, with early stopping and a checkpoint per epoch."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from sklearn.metrics import roc_auc_score
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from srrl_app.cohort.model import Screen
from srrl_app.errors import ErrorCode, SrrlError
from srrl_app.filesystem import write_atomically
from srrl_app.model.config import FEATURE_COUNT
from srrl_app.model.network import ResNet18
from srrl_app.progress import ProgressBar
from srrl_app.training.config import EncoderSection
from srrl_app.training.device import DeviceConfig
from srrl_app.training.recipes.paper.batches import BatchDataset, create_loader
from srrl_app.training.recipes.paper.cubes import CubeCache

_logger = logging.getLogger(__name__)
_MAX_GRADIENT_NORM = 2.0
_MIN_BATCH_NORM_MOMENTUM = 0.1


@dataclass
class _History:
    epochs: list[dict[str, float]] = field(default_factory=list)
    best_epoch: int = 0
    best_weights: dict[str, Tensor] = field(default_factory=dict)


class EncoderTrainer:
    """Trains `encoder` in place, with a linear classification head that is then discarded."""

    def __init__(
        self, encoder: ResNet18, settings: EncoderSection, seed: int, device_config: DeviceConfig
    ) -> None:
        self._encoder, self._settings, self._seed = encoder, settings, seed
        self._device, self._worker_count = device_config.device, device_config.worker_count
        self._dtype = device_config.get_half_dtype() if settings.mixed_precision else None
        self._head = nn.Linear(FEATURE_COUNT, 1)
        self._model = nn.Sequential(encoder, self._head).to(self._device)
        self._model.to(memory_format=torch.channels_last_3d)
        self._optimizer = torch.optim.AdamW(
            self._model.parameters(), settings.learning_rate, weight_decay=settings.weight_decay
        )
        # Small gradients underflow in float16 unless the loss is scaled. bfloat16 has the range.
        self._scaler = torch.GradScaler(self._device.type, enabled=self._dtype == torch.float16)

    def fit_encoder(
        self,
        cubes: CubeCache,
        training: Sequence[Screen],
        validation: Sequence[Screen],
        checkpoint: Path,
    ) -> dict[str, Any]:
        """Leave the encoder on the CPU with the best epoch's weights, and return the history."""
        settings = self._settings
        cancer_count = sum(screen.cancer for screen in training)
        prior_odds = (cancer_count + 1) / (len(training) - cancer_count + 1)
        nn.init.constant_(self._head.bias, math.log(prior_odds))
        history = self._load_checkpoint(checkpoint) if checkpoint.is_file() else _History()
        precision = str(self._dtype or torch.float32).removeprefix("torch.")
        _logger.info("Encoder: %d screens, on %s in %s.", len(training), self._device, precision)
        validation_dataset = BatchDataset(cubes, validation, settings.batch_size, seed=None)
        for epoch in range(len(history.epochs), settings.most_epochs):
            if epoch >= history.best_epoch + settings.patience:
                break
            dataset = BatchDataset(cubes, training, settings.batch_size, (self._seed, epoch))
            metrics = {"loss": self._train_epoch(dataset, epoch)}
            metrics |= self._validate_epoch(validation_dataset)
            if all(metrics["validation_loss"] < old["validation_loss"] for old in history.epochs):
                weights = self._encoder.state_dict().items()
                history.best_weights = {name: w.to("cpu", copy=True) for name, w in weights}
                history.best_epoch = epoch + 1
            history.epochs.append(metrics)
            self._save_checkpoint(history, checkpoint)
            message = "Epoch %d of at most %d: loss %.3f; validation loss %.3f, AUC %.3f."
            _logger.info(message, epoch + 1, settings.most_epochs, *metrics.values())
        self._encoder.to("cpu", memory_format=torch.contiguous_format)  # type: ignore[call-overload]
        self._encoder.load_state_dict(history.best_weights)
        record = {"device": self._device.type, "precision": precision}
        return {**record, "best_epoch": history.best_epoch, "epochs": history.epochs}

    def _train_epoch(self, dataset: BatchDataset, epoch: int) -> float:
        self._model.train()
        settings, losses = self._settings, []
        norms = [module for module in self._model.modules() if isinstance(module, nn.BatchNorm3d)]
        loader = create_loader(dataset, self._worker_count)
        progress = ProgressBar(loader, f"Epoch {epoch + 1}", leave=False, disable=None)
        for step, (hu, labels) in enumerate(progress):
            epochs = epoch + (step + 0.5) / len(dataset)
            # Linear warm-up for one epoch, and cosine decay to zero.
            factor = min(epochs, 1) * (1 + math.cos(math.pi * epochs / settings.most_epochs)) / 2
            self._optimizer.param_groups[0]["lr"] = settings.learning_rate * factor
            for norm in norms:  # a small cohort has too few steps to update stale statistics
                norm.momentum = max(1 / (step + 1), _MIN_BATCH_NORM_MOMENTUM)
            labels = labels.to(self._device, non_blocking=True)
            loss = binary_cross_entropy_with_logits(self._compute_logits(hu), labels)
            self._optimizer.zero_grad()
            self._scaler.scale(loss).backward()  # type: ignore[no-untyped-call]
            self._scaler.unscale_(self._optimizer)
            nn.utils.clip_grad_norm_(self._model.parameters(), _MAX_GRADIENT_NORM)
            self._scaler.step(self._optimizer)
            self._scaler.update()
            losses.append(loss.detach())
        return float(torch.stack(losses).mean())

    @torch.no_grad()
    def _validate_epoch(self, dataset: BatchDataset) -> dict[str, float]:
        self._model.eval()
        loader = create_loader(dataset, self._worker_count)
        pairs = [(self._compute_logits(hu).cpu(), labels) for hu, labels in loader]
        logits, labels = map(torch.cat, zip(*pairs, strict=True))
        if not logits.isfinite().all():
            raise SrrlError(ErrorCode.DIVERGED, "Training diverged. Lower encoder.learning_rate.")
        loss, auc = binary_cross_entropy_with_logits(logits, labels), roc_auc_score(labels, logits)
        return {"validation_loss": float(loss), "validation_auc": float(auc)}

    def _compute_logits(self, hu: Tensor) -> Tensor:
        with torch.autocast(self._device.type, self._dtype, self._dtype is not None):
            logits: Tensor = self._model(hu.to(self._device, non_blocking=True))
        return logits[:, 0].float()

    def _get_components(self) -> dict[str, Any]:
        return {"model": self._model, "optimiser": self._optimizer, "scaler": self._scaler}

    def _save_checkpoint(self, history: _History, path: Path) -> None:
        state = {name: component.state_dict() for name, component in self._get_components().items()}
        with write_atomically(path) as temporary_path:
            torch.save(state | {"progress": vars(history)}, temporary_path)

    def _load_checkpoint(self, path: Path) -> _History:
        state = torch.load(path, "cpu", weights_only=True)
        for name, component in self._get_components().items():
            if state[name]:  # the scaler's is empty if the run started without loss scaling
                component.load_state_dict(state[name])
        _logger.info("Resuming after epoch %d.", len(state["progress"]["epochs"]))
        return _History(**state["progress"])
