"""How often normal scans are flagged, and how well the tissue map finds the breasts."""

from collections import Counter

import numpy as np

from qa_node.dce.scan import scan_of_pair, scan_of_subtraction
from qa_node.imaging.volume import Volume
from qa_node.imaging.volume_files import read_volume
from qa_node.quality.assess import assess_quality
from qa_node.quality.profile import load_profile
from qa_node.simulate.phantom import Site, make_phantom
from tests.support import real_cases
from tests.support.label_maps import breast_dice, render

PHANTOMS = 500


def _report(what, outcomes):
    flagged = {name: codes for name, codes in outcomes.items() if codes}
    print(f"{what}: {len(flagged)} of {len(outcomes)} flagged", flagged or "", flush=True)


def _codes(faults):
    return sorted({f"{fault.limit.code} ({fault.reading.name})" for fault in faults if fault.is_major})


def real_normals(samples, seed):
    scans = {patient: real_cases.load(samples / folder) for patient, folder in real_cases.PATIENTS.items()}
    for path in sorted((samples / "later-phases/hff-13").iterdir()):
        scans[f"hff-13 {path.stem}"] = scan_of_pair(scans["hff-13"].pre, read_volume(path))
    forms = (
        (f"{patient}: {form}", each) for patient, scan in scans.items() for form, each in real_cases.normal_forms(scan)
    )
    _report("real normal scans", {name: real_cases.found(scan) for name, scan in forms})
    cases = (case for patient in real_cases.PATIENTS for case in real_cases.harmless(samples, patient))
    _report("with harmless changes", {case[:3]: real_cases.found(case.scan) for case in cases})
    mask = read_volume(samples / "masks/duke-001/breast.nii.gz")
    print(f"Dice on duke-001: {breast_dice(assess_quality(scans['duke-001'], load_profile()), mask):.3f}")


def single_phases(samples, seed):
    """`not_a_subtraction` explains all other faults. Those that it hides are listed too."""
    seen, set_aside = real_cases.split((samples / "one-breast").glob("*.nii"))
    for what, paths in (("seen", [*seen, *sorted((samples / "single-phase").glob("*.nii"))]), ("set aside", set_aside)):
        results = {path.stem: assess_quality(scan_of_subtraction(read_volume(path)), load_profile()) for path in paths}
        wrong = {
            name: codes
            for name, each in results.items()
            if (codes := _codes(each.faults)) != ["not_a_subtraction (single_phase_probability)"]
        }
        print(f"{what}: {len(results) - len(wrong)} of {len(results)} get not_a_subtraction alone", wrong or "")
        print("  hidden by it:", {name: _codes(each.explained) for name, each in results.items() if each.explained})


def label_maps(samples, seed):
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


def phantoms(samples, seed):
    outcomes, notes = {}, Counter()
    for number in range(1000 * seed, 1000 * seed + PHANTOMS):
        phantom = make_phantom(number, Site.random(number))
        quality = assess_quality(scan_of_pair(phantom.phase(0), phantom.phase(1)), load_profile())
        outcomes[number] = _codes(quality.faults)
        notes.update({fault.limit.code.value for fault in quality.faults if not fault.is_major})
        if len(outcomes) % 100 == 0:
            _report("phantoms", outcomes)
    print("  with a note:", dict(notes))
