"""Group the volume files of one folder into cases, by their names."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from qa_node.imaging.study import Companion, FileStudy
from qa_node.imaging.volume_files import SUFFIX
from qa_node.runtime.identifiers import opaque_id, short_hash
from qa_node.taxonomy import Side

_ODELIA_PHASE = re.compile(r"pre|post(?:[_ -]?(?P<number>\d+))?")
_ODELIA_SUBTRACTION = re.compile(r"sub(?:[_ -]?0*1)?")
_NUMBERED = re.compile(r"(?P<case>.+)_(?P<number>\d{4})")
_MAX_PHASES = 12
_COMPANION = re.compile(r"(?:t1|t2|sub|adc|dwi|mip|mask|seg|label|roi|tumou?r|lesion).*|.*(?:mask|seg|label)\w*")
_SIDE = re.compile(r"(?P<name>.*)[_ -](?P<side>left|right)", re.IGNORECASE)

_Claims = dict[int | None, list[Path]]  # the files that claim each phase number; None is the subtraction


def _stem(path: Path) -> str:
    return SUFFIX.sub("", path.name)


def split_side(name: str) -> tuple[str, Side | None]:
    """Returns a name without an ending such as `_left`, and the side that this ending gives, or None."""
    match = _SIDE.fullmatch(name)
    if not match:
        return name, None
    return match["name"], "left" if match["side"].lower() == "left" else "right"


def names_a_role(path: Path) -> bool:
    """Returns whether a file's name is only a role, such as `Pre`. Any other name may be a patient's."""
    stem = _stem(path).lower()
    return bool(_ODELIA_PHASE.fullmatch(stem) or _ODELIA_SUBTRACTION.fullmatch(stem))


def cases_in(folder: Path, files: Sequence[Path]) -> Iterator[FileStudy]:
    """Yields the cases that these volume files of one folder make.

    Files with ODELIA's names make one case. So do `<name>_0000`, `<name>_0001` and so on, as in MAMA-MIA. Any other
    file is a case of its own, and is taken as a subtraction.
    """
    odelia: _Claims = defaultdict(list)
    numbered: defaultdict[str, _Claims] = defaultdict(lambda: defaultdict(list))
    single_files = []
    for path in files:
        stem = _stem(path)
        if match := _ODELIA_PHASE.fullmatch(stem.lower()):
            odelia[0 if match[0] == "pre" else int(match["number"] or 1)].append(path)
        elif _ODELIA_SUBTRACTION.fullmatch(stem.lower()):
            odelia[None].append(path)
        elif match := _NUMBERED.fullmatch(stem):
            numbered[match["case"]][int(match["number"])].append(path)
        else:
            single_files.append(path)
    for name, claims in numbered.items():
        paths = [path for claimants in claims.values() for path in claimants]
        if 0 in claims and max(number or 0 for number in claims) < _MAX_PHASES:
            yield _case(folder / name, folder if len(paths) == len(files) else claims[0][0], claims)
        else:  # these numbers count cases, and not phases
            single_files += paths
    if odelia:
        companions = [path for path in single_files if _COMPANION.fullmatch(_stem(path).lower())]
        single_files = [path for path in single_files if path not in companions]
        yield _case(folder, folder, odelia, companions)
    for path in single_files:
        yield _case(path, path, {None: [path]})


def _case(name: Path, source: Path, claims: _Claims, others: Sequence[Path] = ()) -> FileStudy:
    """Returns a case. Its id, patient and side come from the path `name`."""
    name = name.resolve()
    patient, side = split_side(_stem(name))
    # ODELIA keeps a patient in both of these folders.
    site_folder = name.parent.parent if name.parent.name in ("data", "data_unilateral") else name.parent
    return FileStudy(
        id=opaque_id(str(name)) + (f"_{side}" if side else ""),
        source=str(source),
        patient=short_hash(str(site_folder / patient)),
        side=side,
        phases={number: paths[0] for number, paths in claims.items() if number is not None},
        subtractions={1: claims[None][0]} if None in claims else {},
        companions=tuple(Companion(path, "mask") for path in others),
        clash=next((tuple(paths) for paths in claims.values() if len(paths) > 1), ()),
    )
