"""Runs anomalib's PatchCore or Dinomaly on the samples of a `slices` benchmark, and writes BENCH/anomalib-MODEL.csv.

It runs in anomalib's own environment. The defaults are anomalib's; docs/benchmark.md has smaller ones for a CPU.

    PEER/bin/python tools/evaluation/anomalib_on_slices.py BENCH patchcore|dinomaly
"""

import argparse
import json
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from anomalib.models import Dinomaly
from anomalib.models.components import KCenterGreedy
from anomalib.models.image.dinomaly.components import StableAdamW, WarmCosineScheduler
from anomalib.models.image.dinomaly.lightning_model import TRAINING_CONFIG
from anomalib.models.image.patchcore.torch_model import PatchcoreModel
from torch.nn import functional

MEAN, STD = (torch.tensor(each).view(3, 1, 1) for each in ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)))
PIXELS = {"patchcore": 256, "dinomaly": 392}
DINOMALY_BATCH = 16

Features = dict[str, torch.Tensor]  # by layer


def colour_images(path: Path, pixels: int) -> torch.Tensor:
    """One image for each slice. Its three channels are pre, post and subtraction, so anomalib sees all of them."""
    pair = np.load(path).astype(np.float32)
    pre, post = torch.from_numpy(pair / np.percentile(pair, 99.5)).float()
    images = torch.stack([pre, post, 0.5 + (post - pre) / 2], dim=1).clamp(0, 1)
    return (functional.interpolate(images, pixels, mode="bilinear") - MEAN) / STD


class SharedFeatures:
    """Makes a frozen feature extractor work once on each batch of images, and not once for each step or seed."""

    def __init__(self, extractor: torch.nn.Module) -> None:
        self.extract = extractor.forward
        self.features: Features | None = None
        extractor.forward = lambda images: self.features

    def of(self, images: torch.Tensor) -> Features:
        with torch.autocast(images.device.type, torch.bfloat16):
            return {layer: each.float() for layer, each in self.extract(images).items()}


class QuickKCenterGreedy(KCenterGreedy):
    """The same distances from one matrix product, which takes a fifth of the time."""

    min_distances: torch.Tensor | None
    squared_norms: torch.Tensor | None = None

    def update_distances(self, cluster_center: int | torch.Tensor) -> None:
        if self.squared_norms is None:
            self.squared_norms = self.features.square().sum(dim=1)
        norms = self.squared_norms + self.squared_norms[cluster_center]
        distances = torch.addmv(norms, self.features, self.features[cluster_center], alpha=-2).clamp(min=0).sqrt()
        nearest = distances[:, None]
        self.min_distances = nearest if self.min_distances is None else torch.minimum(self.min_distances, nearest)


@torch.no_grad()
def patchcore_scores(
    train: Iterable[torch.Tensor], test: Iterable[torch.Tensor], arguments: argparse.Namespace
) -> Iterator[tuple[int, int, float]]:
    """Yields the seed, the index and the score of each test sample."""
    model = PatchcoreModel(layers=["layer2", "layer3"]).to(arguments.device).train()
    model.anomaly_map_generator.forward = lambda scores, size: scores  # the score does not use the map
    shared = SharedFeatures(model.feature_extractor)
    for images in train:
        shared.features = shared.of(images)
        model(images)
    embeddings, banks = torch.vstack(model.embedding_store), []
    for seed in range(arguments.seeds):
        torch.manual_seed(seed)
        np.random.seed(seed)  # the random projection draws from it
        banks.append(QuickKCenterGreedy(embeddings, arguments.coreset).sample_coreset())
    model.eval()
    for index, images in enumerate(test):
        shared.features = shared.of(images)
        for seed, bank in enumerate(banks):
            model.memory_bank = bank
            yield seed, index, float(model(images).pred_score.max())


def dinomaly_scores(
    train: Iterable[torch.Tensor], test: Iterable[torch.Tensor], arguments: argparse.Namespace
) -> Iterator[tuple[int, int, float]]:
    """As `patchcore_scores`. The optimiser, its schedule and the clipping are those of anomalib's trainer."""
    slices, test = torch.cat(list(train)), list(test)
    for seed in range(arguments.seeds):
        torch.manual_seed(seed)
        module = Dinomaly(arguments.encoder, pre_processor=False, post_processor=False, evaluator=False)
        model, parameters = module.model.to(arguments.device).train(), list(module.trainable_modules.parameters())
        shared = SharedFeatures(model.encoder)
        batches = [shared.of(images) for images in slices.split(DINOMALY_BATCH)]
        features = {layer: torch.cat([batch.pop(layer) for batch in batches]) for layer in list(batches[0])}
        optimizer = StableAdamW(parameters, **TRAINING_CONFIG["optimizer"])
        scheduler = WarmCosineScheduler(optimizer, **TRAINING_CONFIG["scheduler"] | {"total_iters": arguments.steps})
        for step in range(arguments.steps):
            chosen = torch.randperm(len(slices))[:DINOMALY_BATCH]
            shared.features = {layer: each[chosen] for layer, each in features.items()}
            with torch.autocast(slices.device.type, torch.bfloat16):
                loss = model(slices[chosen], global_step=step)
            optimizer.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(parameters, TRAINING_CONFIG["trainer"]["gradient_clip_val"])
            optimizer.step()
            scheduler.step()
            if step % 50 == 0:
                print(f"seed {seed}, step {step}: loss {loss.item():.4f}", flush=True)
        model.eval()
        for index, images in enumerate(test):
            shared.features = shared.of(images)
            with torch.no_grad():
                score = float(model(images).pred_score.max())
            yield seed, index, score


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("bench", type=Path)
    parser.add_argument("model", choices=PIXELS)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--pixels", type=int)
    parser.add_argument("--coreset", type=float, default=0.1, help="PatchCore's")
    parser.add_argument("--encoder", default="vit_base_patch14_reg4_dinov2", help="Dinomaly's")
    parser.add_argument("--steps", type=int, default=5000, help="Dinomaly's")
    arguments = parser.parse_args()
    (folder,) = arguments.bench.glob("work/*/crops")
    samples = pd.DataFrame(json.loads((arguments.bench / "manifest.json").read_bytes())["samples"])
    train, test = samples[samples.part == "train"], samples[samples.part == "test"]

    def images_of(part: pd.DataFrame) -> Iterator[torch.Tensor]:
        pixels = arguments.pixels or PIXELS[arguments.model]
        return (colour_images(folder / f"{name}.npy", pixels).to(arguments.device) for name in part.name)

    run = patchcore_scores if arguments.model == "patchcore" else dinomaly_scores
    scores = pd.DataFrame(run(images_of(train), images_of(test), arguments), columns=["seed", "index", "score"])
    labels = test[["part", "patient", "group"]].reset_index(drop=True)
    name = f"anomalib-{arguments.model}"
    table = scores.join(labels, on="index").drop(columns="index").assign(detector=name, fold=0)
    table.to_csv(arguments.bench / f"{name}.csv", index=False)


if __name__ == "__main__":
    main()
