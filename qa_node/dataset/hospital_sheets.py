"""One printable sheet for each site. It names the site's own cases by their own numbers, so it is private to that site.

The other sites appear only together, and only as shares and medians.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from statistics import median

import numpy as np

from qa_node.cohort.protocol import PARAMETERS
from qa_node.cohort.sites import names_one_hospital
from qa_node.dataset.fates import DUPLICATE
from qa_node.dataset.outcomes import StudyOutcome
from qa_node.dataset.staging import digest_of
from qa_node.imaging.folders import common_folder
from qa_node.quality.catalogue import MEASUREMENTS
from qa_node.reports.printing import code_title, render, repair_title, share
from qa_node.reports.wording import what_was_seen
from qa_node.runtime.files import replace_file
from qa_node.runtime.folders import make_folder
from qa_node.runtime.groups import grouped
from qa_node.runtime.identifiers import short_hash
from qa_node.taxonomy import GRADES, RADIOGRAPHER_ADVICE, Code, Finding

# Faults of the export or of the transfer. The hospital's archive may well hold sound images.
_SEND_AGAIN = {
    *(code for code in Code if code not in GRADES and code not in (Code.UNEXPLAINED, Code.GEOMETRY_MISMATCH)),
    *(Code.WRONG_MODALITY, Code.WRONG_ANATOMY, Code.NOT_A_SUBTRACTION, Code.BLANK_SLICES, Code.WRONG_ORIENTATION),
    *(Code.REVERSED_SUBTRACTION, Code.MISMATCHED_PHASES, Code.CONTRAST_IN_PRE, Code.SUBTRACTION_MISMATCH),
}
_AT_THE_SCANNER = set(Code) - _SEND_AGAIN - {Code.IMPLANT, Code.MASTECTOMY, Code.UNEXPLAINED}
# The advice for radiographers is given while the patient is still there. Where that shows, this replaces it.
_ADVICE_FOR_LATER = {
    Code.WRONG_CROP: "Move or enlarge the field of view, so that it holds both breasts whole.",
    Code.BREAST_NOT_VISIBLE: "Move the field of view forwards onto the breasts.",
    Code.MISREGISTRATION: "Make the patient comfortable, and ask her to lie still until the last phase.",
    Code.NO_ENHANCEMENT: "Check the injector, the line and the injection site before each run.",
    Code.WEAK_ENHANCEMENT: "Check the injected dose, and look for a leak or extravasation.",
    Code.FAT_SUPPRESSION_FAILURE: "Shim, check the centre frequency and smooth any skin folds before the run.",
    Code.MISSING_SLICES: "Send the whole series again.",
    Code.AMBIGUOUS_PHASES: "Say which series are the dynamic run, or send only those.",
    Code.CONTRAST_IN_PRE: "Send the phase from before the injection.",
    Code.WRONG_ORIENTATION: "Send the original DICOM images, and check that the patient position was entered as prone.",
}
_PROTOCOL_ADVICE = {
    Code.PROTOCOL_VIOLATION: "Change the scanner's stored protocol, so that it meets this requirement.",
    "protocol_deviation": "Go back to the usual value. If the change was intended, tell the curator of the data set.",
}
_COMPARED = ("snr", "motion_mm", "blood_enhancement_percent", "unsuppressed_fat_percent", "ghost_ratio")
_OUTCOMES = ("Passed as sent", "Kept", "Repaired")
_MAX_NAME_LENGTH = 60  # characters of a site's name in that of its file
_WRITTEN = ".hospitals"  # beside the folder: a line with the digest and the name of each sheet of the last export


def write_hospital_sheets(
    folder: Path, studies: Sequence[StudyOutcome], duplicates: Sequence[Sequence[str]]
) -> list[Path]:
    """Writes a sheet for each site into `folder`. It deletes its sheets of sites that are gone, and returns those."""
    by_site = grouped(studies, lambda study: study.checked["site"])
    comparison = _Comparison(studies)
    copies = {name: group for group in duplicates for name in group}
    pages = {_file_name(site): _page(site, own, comparison, copies) for site, own in by_site.items()}
    make_folder(folder, private=True)
    record = folder.with_name(_WRITTEN)
    written = record.read_text("utf-8").splitlines() if record.exists() else []
    gone = [path for path in sorted(folder.glob("*.html")) if path.name not in pages and _line(path) in written]
    for path in gone:
        path.unlink()
    for name, page in pages.items():
        replace_file(folder / name, page, private=True)
    replace_file(record, "\n".join(_line(folder / name) for name in pages), private=True)
    return gone


def _line(path: Path) -> str:
    return f"{digest_of(path)} {path.name}"


def _file_name(site: str) -> str:
    """The hash keeps apart two sites whose names differ only in punctuation."""
    name = re.sub(r"\W+", "_", site)[:_MAX_NAME_LENGTH]
    return f"{name}-{short_hash(site)[1:7]}.html"


def _page(
    site: str, own: Sequence[StudyOutcome], comparison: "_Comparison", copies: Mapping[str, Sequence[str]]
) -> bytes:
    is_one_hospital = names_one_hospital(site, [study.details for study in own])  # none may see another's numbers
    names = _case_names(own) if is_one_hospital else {study.id: study.id for study in own}
    send_again, others = [], []
    for study in own:
        findings = [each for each in study.checked["findings"] if each["code"] in _SEND_AGAIN]
        own_copies = [names[name] for name in copies.get(study.id, ()) if name in names and name != study.id]
        if findings and study.is_lost_to_its_verdict:
            message = findings[0]["message"]
            first = Finding(Code(findings[0]["code"]), message if is_one_hospital else study.details.public(message))
            send_again.append((names[study.id], what_was_seen(first), _advice(first.code)))
        elif outcome := _outcome(study, own_copies):
            others.append((names[study.id], outcome))
    return render(
        "hospital_sheet.html",
        site=site,
        is_one_hospital=is_one_hospital,
        received=len(own),
        kept=sum(study.fate.kept for study in own),
        send_again=sorted(send_again),
        changes=list(_changes(own, names)),
        protocol=_protocol_remarks(own, names),
        comparison=list(comparison.rows(site)),
        others=sorted(others),
    )


def _case_names(own: Sequence[StudyOutcome]) -> dict[str, str]:
    """Returns what the hospital calls each study: its numbers and its date, or else its folder or its UID."""
    root = common_folder(Path(study.checked["source"]).parent for study in own)
    names = {}
    for study in own:
        patient_id, accession, date, _ = study.numbers
        source = Path(study.checked["source"])
        numbers = [
            f"{title} {number}" for title, number in (("Accession", accession), ("Patient", patient_id)) if number
        ]
        folder = source.relative_to(root).as_posix() if source.is_relative_to(root) else source.name
        if source.name.startswith(study.id) and study.checked["study_uid"]:  # a node's own name for it
            folder = f"Study UID {study.checked['study_uid']}"
        day = [f"{date[:4]}-{date[4:6]}-{date[6:]}"] if date else []
        names[study.id] = ", ".join((numbers or [folder]) + day)
    return names


def _advice(code: str) -> str:
    return (RADIOGRAPHER_ADVICE | _ADVICE_FOR_LATER)[Code(code)]


def _outcome(study: StudyOutcome, own_copies: Sequence[str]) -> str:
    """Returns what became of a study, or "" if it is kept as it was sent. No other site's study is named."""
    fate = study.fate
    faults = ", ".join(dict.fromkeys(code_title(each["code"]) for each in study.delivered["findings"]))
    if not fate.kept:
        if fate.cause == DUPLICATE:
            return f"Left out: the same scan as {'; '.join(own_copies) or 'a study from another source'}."
        return f"Left out: {faults if study.is_lost_to_its_verdict and faults else code_title(fate.cause)}."
    parts = [repair_title(kind) for kind in study.repairs]
    if fate.sides:
        parts.append(f"{fate.reason} ({faults or 'by a reviewer'})")
    return f"Kept: {', '.join(parts)}." if parts else ""


def _changes(own: Sequence[StudyOutcome], names: Mapping[str, str]) -> Iterator[tuple[str, str, list[str], int]]:
    """Yields each fault that arises at the scanner, its advice, the cases it flagged, and how many show it mildly."""
    major, minor = _cases_by_code(own, "findings"), _cases_by_code(own, "notes")
    codes = [code for code in _AT_THE_SCANNER - {Code.PROTOCOL_VIOLATION} if major[code] or minor[code]]
    for code in sorted(codes, key=lambda code: (-len(major[code]), -len(minor[code]), code)):
        cases = sorted(names[study] for study in major[code])
        yield code_title(code), _advice(code), cases, len(minor[code] - major[code])


def _cases_by_code(studies: Iterable[StudyOutcome], key: str) -> defaultdict[str, set[str]]:
    cases: defaultdict[str, set[str]] = defaultdict(set)
    for study in studies:
        for each in study.checked[key]:
            cases[each["code"]].add(study.id)
    return cases


def _protocol_remarks(own: Sequence[StudyOutcome], names: Mapping[str, str]) -> list[tuple[str, str, list[str]]]:
    """Returns each unmet requirement and each departure from the site's usual protocol, its advice and its cases."""
    cases: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for study in own:
        for each in (*study.checked["findings"], *study.checked["notes"]):
            if advice := _PROTOCOL_ADVICE.get(each["code"]):
                seen = what_was_seen(Finding(Code.PROTOCOL_VIOLATION, each["message"]))
                cases[seen, advice].append(names[study.id])
    return sorted(((seen, advice, named) for (seen, advice), named in cases.items()), key=lambda row: -len(row[2]))


class _Comparison:
    """Compares one site with all the others together."""

    def __init__(self, studies: Sequence[StudyOutcome]) -> None:
        self._sites = np.array([study.checked["site"] for study in studies], object)
        marks = [_marks(study) for study in studies]
        faults = sorted({mark for own in marks for mark in own} - set(_OUTCOMES))
        self._marks = {mark: np.array([mark in own for own in marks]) for mark in (*_OUTCOMES, *faults)}
        self._values = {
            name: np.array([_value(study, name) for study in studies]) for name in (*_COMPARED, *PARAMETERS)
        }

    def rows(self, site: str) -> Iterator[tuple[str, str, str]]:
        """Yields a title, the site's figure, and that of the others."""
        groups = self._sites == site, self._sites != site
        yield "Studies received", str(groups[0].sum()), str(groups[1].sum())
        for mark, has_it in self._marks.items():
            if mark in _OUTCOMES or has_it[groups[0]].any():
                own, others = (share(has_it[group].sum(), group.sum()) for group in groups)
                yield mark, own, others
        for name, values in self._values.items():
            known = [values[group & ~np.isnan(values)] for group in groups]
            if known[0].size:
                shown = MEASUREMENTS.get(name) or PARAMETERS[name]
                title = MEASUREMENTS[name].title if name in MEASUREMENTS else PARAMETERS[name].label
                own, others = (shown.text(float(np.median(each))) if each.size else "" for each in known)
                yield f"{title}, median", own, others


def _marks(study: StudyOutcome) -> set[str]:
    """Returns the titles of the rows that count this study."""
    holds = (study.checked["verdict"] == "pass", study.fate.kept, bool(study.repairs))
    faults = {f"Finding: {code_title(each['code'])}" for each in study.checked["findings"]}
    return faults | {outcome for outcome, is_so in zip(_OUTCOMES, holds, strict=True) if is_so}


def _value(study: StudyOutcome, name: str) -> float:
    """Returns a number of the protocol, or a measurement's median over the breasts; NaN if there is none."""
    values = [study.details.protocol.get(name), *(each["measurements"].get(name) for each in study.checked["breasts"])]
    numbers = [value for value in values if isinstance(value, int | float)]
    return median(numbers) if numbers else np.nan
