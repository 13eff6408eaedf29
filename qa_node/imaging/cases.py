"""Group the volume files of one folder into cases, by their names."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from qa_node.imaging.study import FileStudy
from qa_node.imaging.volume_files import SUFFIX
from qa_node.runtime.identifiers import opaque_id
from qa_node.taxonomy import Side

_PHASE = re.compile(r"pre|post(?:[_ -]?(\d+))?")
_FIRST_SUBTRACTION = re.compile(r"sub(?:[_ -]?0*1)?")
_MAMA_MIA = re.compile(r"(.+)_(\d{4})")
_MAX_PHASES = 12
_COMPANION = re.compile(r"(?:t1|t2|sub|adc|dwi|mip|mask|seg|label|roi|tumou?r|lesion).*|.*(?:mask|seg|label)\w*")
_SIDE = re.compile(r"(.*)[_ -](left|right)", re.IGNORECASE)
_Roles = defaultdict[int | None, list[Path]]


def _stem(path: Path) -> str:
    return SUFFIX.sub("", path.name)


def split_side(name: str) -> tuple[str, Side | None]:
    """A name without its ending such as `_left`, and the side that this gives."""
    if not (sided := _SIDE.fullmatch(name)):
        return name, None
    return sided[1], "left" if sided[2].lower() == "left" else "right"


def names_a_role(path: Path) -> bool:
    """As ODELIA's files do. Any other name may be a patient's."""
    return any(pattern.fullmatch(_stem(path).lower()) for pattern in (_PHASE, _FIRST_SUBTRACTION))


def cases_in(folder: Path, files: Sequence[Path]) -> Iterator[FileStudy]:
    """ODELIA's names make one case, as do `<name>_0000`, `<name>_0001`...; any other file stands alone."""
    odelia: _Roles = defaultdict(list)
    numbered: defaultdict[str, _Roles] = defaultdict(lambda: defaultdict(list))
    lone = []
    for path in files:
        stem = _stem(path)
        if match := _PHASE.fullmatch(stem.lower()):
            odelia[0 if match[0] == "pre" else int(match[1] or 1)].append(path)
        elif _FIRST_SUBTRACTION.fullmatch(stem.lower()):
            odelia[None].append(path)
        elif match := _MAMA_MIA.fullmatch(stem):
            numbered[match[1]][int(match[2])].append(path)
        else:
            lone.append(path)
    for name, roles in numbered.items():
        if 0 in roles and max(filter(None, roles), default=0) < _MAX_PHASES:
            whole_folder = sum(map(len, roles.values())) == len(files)
            yield _case(folder / name, folder if whole_folder else roles[0][0], roles)
        else:  # these numbers count cases, not phases
            lone += [path for paths in roles.values() for path in paths]
    companions = [path for path in lone if odelia and _COMPANION.fullmatch(_stem(path).lower())]
    if odelia:
        yield _case(folder, folder, odelia, companions)
    yield from (_case(path, path, {None: [path]}) for path in lone if path not in companions)


def _case(name: Path, source: Path, roles: dict[int | None, list[Path]], others: Sequence[Path] = ()) -> FileStudy:
    """`roles` maps a phase's number, or None for the subtraction, to the files that claim it."""
    name = name.resolve()
    patient, side = split_side(_stem(name))
    # ODELIA keeps a patient in both of these folders.
    home = name.parent.parent if name.parent.name in ("data", "data_unilateral") else name.parent
    return FileStudy(
        id=opaque_id(str(name)) + (f"_{side}" if side else ""),
        source=str(source),
        patient=opaque_id(str(home / patient)),
        side=side,
        phases={number: paths[0] for number, paths in roles.items() if number is not None},
        subtraction=roles[None][0] if None in roles else None,
        others=tuple(others),
        clash=next((tuple(paths) for paths in roles.values() if len(paths) > 1), ()),
    )
