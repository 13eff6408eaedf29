"""Group the volume files of one folder into cases, by their names."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from qa_node.identifiers import opaque_id
from qa_node.imaging.study import FileStudy
from qa_node.imaging.volume_files import SUFFIX
from qa_node.taxonomy import Side

_PHASE = re.compile(r"pre|post(?:[_ -]?(\d+))?")
_FIRST_SUBTRACTION = re.compile(r"sub(?:[_ -]?0*1)?")
_MAMA_MIA = re.compile(r"(.+)_(000\d)")
_SIDE = re.compile(r"(.*)[_ -](left|right)", re.IGNORECASE)


def _stem(path: Path) -> str:
    return SUFFIX.sub("", path.name)


def cases_in(folder: Path, files: Sequence[Path]) -> Iterator[FileStudy]:
    """A folder with ODELIA's names is one case; `<name>_0000`, `<name>_0001`... are one; any other file stands
    alone."""
    odelia: defaultdict[int | None, list[Path]] = defaultdict(list)
    numbered: defaultdict[str, defaultdict[int | None, list[Path]]] = defaultdict(lambda: defaultdict(list))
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
        alone = len(numbered) == 1 and not odelia and not lone
        yield _case(folder / name, folder if alone else roles[min(roles, key=lambda n: n or 0)][0], roles)
    if odelia:
        yield _case(folder, folder if len(files) > 1 or not lone else files[0], odelia, others=lone)
    else:
        for path in lone:
            yield _case(path, path, {None: [path]})


def _case(name: Path, source: Path, roles: dict[int | None, list[Path]], others: Sequence[Path] = ()) -> FileStudy:
    """`roles` maps a phase's number, or None for the subtraction, to the files that claim it."""
    name = name.resolve()
    sided = _SIDE.fullmatch(_stem(name))
    side: Side | None = None if not sided else "left" if sided[2].lower() == "left" else "right"
    return FileStudy(
        id=opaque_id(str(name)) + (f"_{side}" if side else ""),
        source=str(source),
        # ODELIA keeps a patient in both data/ and data_unilateral/, so the folder just above does not count.
        patient=opaque_id(str(name.parent.parent / (sided[1] if sided else _stem(name)))),
        side=side,
        phases={number: paths[0] for number, paths in roles.items() if number is not None},
        subtraction=roles[None][0] if None in roles else None,
        others=tuple(others),
        clash=next((tuple(paths) for paths in roles.values() if len(paths) > 1), ()),
    )
