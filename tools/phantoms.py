"""Write the phantom studies that the tutorial and the guides use: `python -m tools.phantoms FOLDER [COUNT]`

They are DICOM studies from two sites. Cases 3, 4 and 5 have a fault, and case 6 is a copy of case 1.
"""

import argparse
from pathlib import Path

import numpy as np

from qa_node.imaging.volume import Volume
from qa_node.simulate.dicom import study_datasets, write_files
from qa_node.simulate.faults import failed_injection, shifted
from qa_node.simulate.phantom import Site, make_phantom

_SITES = ("South", "North")
_SCANNER = Site(spacing_mm=(1.8, 1.8, 4.0))  # coarse, so that the tutorial is quick
_MOVED, _SWAPPED, _NO_AGENT, _COPY = 3, 4, 5, 6
_MOTION_MM = np.array([6.0, 4.0, 0.0])


def phases_of(case: int) -> list[Volume]:
    """The pre-contrast and the post-contrast phase of the case with this number."""
    phantom = make_phantom(1 if case == _COPY else case, _SCANNER)
    pre, post = phantom.phase(0), phantom.phase(1)
    if case == _MOVED:
        return [pre, shifted(post, _MOTION_MM)]
    if case == _SWAPPED:
        return [post, pre]
    if case == _NO_AGENT:
        return [pre, failed_injection(pre, np.random.default_rng(0))]
    return [pre, post]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("count", type=int, nargs="?", default=8)
    arguments = parser.parse_args()
    for case in range(1, arguments.count + 1):
        site, name = _SITES[case % len(_SITES)], f"case-{case}"
        datasets = study_datasets(phases_of(case), name, InstitutionName=site, StationName="MR1")
        write_files(datasets, arguments.folder / site / name)
    print(f"Wrote {arguments.count} phantom studies into {arguments.folder}.")


if __name__ == "__main__":
    main()
