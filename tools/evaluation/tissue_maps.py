"""How often rendered label maps and phantoms are flagged, and how well the tissue map finds the breasts."""

from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from qa_node.dce.scan import scan_of_pair
from qa_node.imaging.volume import Volume
from qa_node.quality.assess import assess_quality
from qa_node.quality.causes import Fault
from qa_node.quality.profile import load_profile
from qa_node.simulate.phantom import Site, make_phantom
from tests.support import real_cases
from tests.support.label_maps import breast_dice, render

PHANTOMS = 100


def _report(what: str, outcomes: Mapping[str, list[str]] | Mapping[int, list[str]]) -> None:
    flagged = {name: codes for name, codes in outcomes.items() if codes}
    print(f"{what}: {len(flagged)} of {len(outcomes)} flagged", flagged or "", flush=True)


def _codes(faults: Iterable[Fault]) -> list[str]:
    return sorted({f"{fault.code} ({fault.reading.name})" for fault in faults if fault.is_major})


def label_maps(samples: Path, seed: int) -> None:
    for what, paths in zip(
        ("seen", "set aside"), real_cases.split((samples / "label-maps").glob("*.nii")), strict=True
    ):
        outcomes, dice = {}, []
        for number, path in enumerate(paths):
            phantom = render(path, 1000 * seed + number)
            quality = assess_quality(scan_of_pair(phantom.phase(0), phantom.phase(1)), load_profile())
            outcomes[path.stem] = _codes(quality.faults)
            dice.append(breast_dice(quality, Volume(phantom.labels.astype(np.float32), phantom.site.grid.affine)))
        _report(what, outcomes)
        print(f"  Dice: mean {np.mean(dice):.3f}, lowest {min(dice):.3f}")


def phantoms(samples: Path, seed: int) -> None:
    outcomes: dict[int, list[str]] = {}
    notes: Counter[str] = Counter()
    for number in range(1000 * seed, 1000 * seed + PHANTOMS):
        phantom = make_phantom(number, Site.random(number))
        quality = assess_quality(scan_of_pair(phantom.phase(0), phantom.phase(1)), load_profile())
        outcomes[number] = _codes(quality.faults)
        notes.update({fault.code.value for fault in quality.faults if not fault.is_major})
        if len(outcomes) % 100 == 0:
            _report("phantoms", outcomes)
    print("  with a note:", dict(notes))
