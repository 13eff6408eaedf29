"""The suite `slices`: which study gets which fault, and how a detector takes a stored pair of phases."""

import hashlib
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path

import numpy as np

from qa_node.benchmark.groups import CONTROL, EXTERNAL, NORMAL, Grouping
from qa_node.benchmark.samples import Sample, Skipped
from qa_node.benchmark.slices.arrays import is_known_to_the_network, read_slices, split_slices
from qa_node.detectors.base import DetectorInput, Need
from qa_node.detectors.features import features_of_slices
from qa_node.detectors.phase_slices import slices_without_anatomy
from qa_node.detectors.recipes import DEFAULT, Recipe
from qa_node.errors import UsageError
from qa_node.runtime.files import replacing
from qa_node.runtime.parallel import ParallelMap
from qa_node.simulate import slices as simulation
from qa_node.simulate.injection import Unavailable
from qa_node.simulate.slice_faults import DEVELOPMENT, FAULTS, HELD_OUT

# The default, and those of `paper-detectors` that need no volume.
DETECTORS = (DEFAULT, "patchcore", "patchcore-pe", "ra-2d", "ra-2d-perceptual", "histogram")

_HALVES = {
    half: tuple(fault.__name__ for fault in faults)
    for half, faults in (("development", DEVELOPMENT), ("held_out", HELD_OUT))
}
_FAULT_SEED = 4  # change it after work on a detector, so that its figures come from faults that it has not met
_STUDIES_PER_FAULT = 40
_QUICK_STUDIES_PER_FAULT = 4


class SliceSuite:
    """A `SampleSource`. A stored sample is uint8, with the axes (phase, slice, row, column) and two phases."""

    name = "slices"
    data = "real slices; the faults are simulated on real"
    grouping = Grouping(_HALVES, {})
    has_whole_breasts = False

    def __init__(self, path: Path, external_prefixes: Sequence[str], *, quick: bool) -> None:
        self.images, self.patients = read_slices(path)
        self.split = split_slices(self.patients, external_prefixes)
        self.studies_per_fault = _QUICK_STUDIES_PER_FAULT if quick else _STUDIES_PER_FAULT
        digest = hashlib.sha256(self.images.tobytes()).hexdigest()
        self.content: object = (digest, self.split, self.studies_per_fault, _FAULT_SEED)

    def adjusted(self, recipe: Recipe) -> Recipe:
        """Returns the recipe with no more slabs than there are slices. Raises UsageError if it needs a volume."""
        if "vqgan" in recipe.options or len(recipe.options.get("shape", ())) == 3:
            raise UsageError(f"{recipe.name} needs whole volumes; the slices suite can run {', '.join(DETECTORS)}")
        if "slabs" not in recipe.options:
            return recipe
        return replace(recipe, options=recipe.options | {"slabs": min(recipe.options["slabs"], self.images.shape[2])})

    def store(self, folder: Path, parallel_map: ParallelMap) -> tuple[list[Sample], list[Skipped]]:
        """Writes the normal and the faulty pairs into `folder`, unless they are there already."""
        folder.mkdir(parents=True, exist_ok=True)
        numbers = {name: number for number, name in enumerate(dict.fromkeys(self.patients))}
        samples = []
        for part, study, group in self._plan():
            patient = self.patients[study]
            sample = Sample(f"s{study}-{group}", f"p{numbers[patient]}", patient, group, part, side=None)
            path = folder / f"{sample.name}.npy"
            with suppress(Unavailable):
                if not path.exists():
                    pair = self._pair(study, group, seed=zlib.crc32(sample.name.encode(), _FAULT_SEED))
                    with replacing(path) as partial, partial.open("wb") as file:
                        np.save(file, pair)
                samples.append(sample)
        reason = "The shipped image network has learned from this patient."
        return samples, [{"source": name, "reason": reason} for name in numbers if is_known_to_the_network(name)]

    def _plan(self) -> Iterator[tuple[str, int, str]]:
        """Yields the part, the study and the group of each sample."""
        split = self.split
        for part, studies in (("train", split.train), ("validation", split.validation), ("test", split.test)):
            yield from ((part, study, NORMAL) for study in studies)
        yield from (("adaptation", study, EXTERNAL) for study in split.adaptation)
        yield from (("test", study, EXTERNAL) for study in split.external)
        yield from (("test", study, CONTROL) for study in split.test)
        test_studies = cycle(split.test)  # each fault goes on where the last one has stopped
        for fault in FAULTS:
            hosts = list(islice(test_studies, min(self.studies_per_fault, len(split.test))))
            yield from (("test", study, fault) for study in hosts)
        # The ROC threshold is chosen on these, so they include no held-out fault.
        for study, fault in zip(split.validation, cycle(_HALVES["development"])):
            yield "validation", study, fault

    def _pair(self, study: int, group: str, seed: int) -> np.ndarray:
        if group in (NORMAL, EXTERNAL):
            return simulation.without_margin(self.images[study, :2])
        rng = np.random.default_rng(seed)
        same_part = self.split.test if study in self.split.test else self.split.validation
        donor = rng.choice([other for other in same_part if self.patients[other] != self.patients[study]])
        fault = simulation.do_nothing if group == CONTROL else FAULTS[group]
        return simulation.simulate(fault, self.images[study], self.images[donor], rng)

    def detector_input(self, sample: Sample, folder: Path, needs: Need) -> DetectorInput:
        """Reads a stored pair. Its subtraction takes the place of a crop."""
        pre, post = np.load(folder / f"{sample.name}.npy").astype(np.float32)
        breast = DetectorInput(post - pre if Need.CROP in needs else None)
        if Need.FEATURES in needs:
            features = features_of_slices(pre, post, simulation.PIXEL_MM, copies=Need.COPIES in needs)
            breast = breast._replace(features=features)
        if Need.SLICES in needs:
            breast = breast._replace(slices=slices_without_anatomy([pre, post], simulation.PIXEL_MM))
        return breast
