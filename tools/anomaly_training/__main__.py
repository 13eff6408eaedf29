"""Train the anomaly network: `python -m tools.anomaly_training SAMPLES models/anomaly.onnx`"""

import argparse
import copy
import pickle
import time
from collections.abc import Iterator
from itertools import count, islice
from pathlib import Path
from typing import cast

import cv2
import numpy as np
import torch
from sklearn.metrics import roc_auc_score
from torch import Tensor, nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn
from transformers import ResNetModel

from tools.anomaly_training import losses
from tools.anomaly_training.examples import UNKNOWN, Example, cropped, examples
from tools.anomaly_training.network import AnomalyNetwork, export
from tools.anomaly_training.sources import Source, load_sources
from tools.optimizer import Optimizer

_BATCH = 40
_TAUGHT = np.s_[::13]  # these slices of a batch go through the teacher, which is slower than the network
_CELLS = (12, 12, 12, 16)  # the side of the slices, in turn. Small ones show more breast for the same work.
_LEARNING_RATE = 3e-3
_REPORT_SECONDS = 240
_VALIDATION_EXAMPLES = 1200


def as_batch(chosen: list[Example], device: str) -> list[Tensor]:
    inputs, *others = (torch.from_numpy(np.array(column)).to(device) for column in list(zip(*chosen, strict=True))[:-1])
    return [inputs.contiguous(memory_format=torch.channels_last), *others]


@torch.no_grad()
def validate(network: AnomalyNetwork, chosen: list[Example], device: str) -> str:
    """Rates each slice by its worst cells in the breast. Returns a line that names the hardest corruptions."""
    scores, turned = [], []
    for start in range(0, len(chosen), _BATCH):
        inputs, _, weights, kinds, upside_down = as_batch(chosen[start : start + _BATCH], device)
        with torch.autocast(device, torch.bfloat16):
            logits, whole, *_ = network.outputs(inputs)
        odds = losses.fault_logits(losses.of_own_kind(logits, kinds)).masked_fill(weights < 1, -30)
        scores += odds.flatten(1).topk(4).values.mean(1).tolist()
        turned += ((whole[:, -1] > 0) == upside_down)[upside_down != UNKNOWN].tolist()
    is_sound = np.array([not each.labels.any() for each in chosen])
    is_faulty = np.array([((each.labels > 0) & (each.weights == 1)).sum() >= 4 for each in chosen])
    used, names = is_sound | is_faulty, np.array([each.corruption for each in chosen])
    found = np.array(scores) > np.percentile(np.array(scores)[is_sound], 98)
    rates = sorted((found[is_faulty & (names == name)].mean(), name) for name in set(names[is_faulty]))
    return (
        f"AUROC {roc_auc_score(is_faulty[used], np.array(scores)[used]):.3f}, found at 2 % false alarms "
        f"{found[is_faulty].mean():.2f}, head or feet {np.mean(turned):.2f}; "
        + ", ".join(f"{name} {rate:.2f}" for rate, name in rates[:8])
    )


def train(model: nn.ModuleDict, stream: Iterator[Example], seconds: float, device: str) -> Iterator[AnomalyNetwork]:
    """Trains the network and its distillation heads. Every few minutes, yields a running average of the network."""
    model.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    teacher = ResNetModel.from_pretrained(losses.TEACHER).eval().to(device, torch.bfloat16)
    teacher.to(memory_format=torch.channels_last)
    network, optimizer = cast(AnomalyNetwork, model["network"]), Optimizer(model, weight_decay=0.03)
    average = AveragedModel(network, multi_avg_fn=get_ema_multi_avg_fn(0.97), use_buffers=True)
    outputs = torch.compile(network.outputs, dynamic=False)
    rng = np.random.default_rng(torch.initial_seed())
    start, next_report = time.monotonic(), _REPORT_SECONDS
    recent: list[Tensor] = []
    for step in count():
        elapsed = time.monotonic() - start
        if elapsed >= min(next_report, seconds):
            print(f"step {step}, {elapsed:.0f} s:", torch.stack(recent).mean(0).cpu().numpy().round(3), flush=True)
            yield cast(AnomalyNetwork, copy.deepcopy(average.module).eval())
            if elapsed >= seconds:
                return
            recent, next_report = [], next_report + _REPORT_SECONDS
        chosen = [cropped(each, _CELLS[step % len(_CELLS)], rng) for each in islice(stream, _BATCH)]
        inputs, labels, weights, kinds, upside_down = as_batch(chosen, device)
        with torch.autocast(device, torch.bfloat16):
            cells, whole, *features = outputs(inputs)
            taught = model["distillation"](teacher, inputs[_TAUGHT].bfloat16(), [each[_TAUGHT] for each in features])
        of_cells = losses.cell_losses(losses.of_own_kind(cells, kinds), labels, weights)
        terms = torch.cat([of_cells, losses.slice_losses(whole.float(), kinds, upside_down), 0.4 * taught])
        optimizer.step(terms.sum(), _LEARNING_RATE * min((step + 1) / 60, 1, 1.6 * (1 - elapsed / seconds) + 0.01))
        recent.append(terms.detach())
        if step % 8 == 0:
            average.update_parameters(network)


def cached_sources(samples: Path, cache: Path) -> list[Source]:
    if not cache.exists():
        cache.write_bytes(pickle.dumps(load_sources(samples)))
    return pickle.loads(cache.read_bytes())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("samples", type=Path, help="the folder of sample scans")
    parser.add_argument("out", type=Path, help="the ONNX file")
    parser.add_argument("--work", type=Path, default=Path("build/anomaly"), help="for the slices and the checkpoint")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu", choices=["cpu", "cuda"])
    parser.add_argument("--seconds", type=float, default=6000)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    torch.manual_seed(arguments.seed)
    torch.set_flush_denormal(True)
    cv2.setNumThreads(0)
    arguments.work.mkdir(parents=True, exist_ok=True)
    sources = cached_sources(arguments.samples, arguments.work / "sources.pickle")
    set_aside = sorted({each.patient for each in sources if each.enhancement == "simulated"})[5::12]
    validation = list(
        islice(examples([each for each in sources if each.patient in set_aside], 0), _VALIDATION_EXAMPLES)
    )
    stream = examples([each for each in sources if each.patient not in set_aside], arguments.seed)
    model = nn.ModuleDict({"network": AnomalyNetwork(), "distillation": losses.Distillation()})
    checkpoint = arguments.work / "checkpoint.pt"
    if checkpoint.exists():
        model.load_state_dict(torch.load(checkpoint, "cpu"))
    for network in train(model, stream, arguments.seconds, arguments.device):
        print(validate(network, validation, arguments.device), flush=True)
        torch.save(model.state_dict(), checkpoint)
        export(network, arguments.out)


if __name__ == "__main__":
    main()
