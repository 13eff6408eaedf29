"""Ask an archive for past studies: C-FIND, then a C-MOVE to the running node."""

import re
from datetime import date, timedelta

from pydicom.dataset import Dataset
from pynetdicom.association import Association

from qa_node.node.contexts import FIND, MOVE
from qa_node.node.peers import PeerError

_ACCESSION_LENGTH = 16
_PENDING = (0xFF00, 0xFF01)
_UNKNOWN_DESTINATION = 0xA801


def _query(**keys: str) -> Dataset:
    query = Dataset()
    for keyword, value in ({"QueryRetrieveLevel": "STUDY", "StudyInstanceUID": ""} | keys).items():
        setattr(query, keyword, value)
    return query


def _find(association: Association, **keys: str) -> list[Dataset]:
    found = []
    for status, match in association.send_c_find(_query(SpecificCharacterSet="", **keys), FIND):
        code = status.get("Status")
        if code in _PENDING and match is not None and match.get("StudyInstanceUID"):
            found.append(match)
        elif code != 0 and code not in _PENDING:
            raise PeerError("no answer to the query" if code is None else f"the query ended with status {code:04X}")
    return found


def find_by_dates(association: Association, first: date, last: date) -> dict[str, str]:
    """Returns the description of each MR study from day `first` to day `last`, by its UID; "" if it has none.

    It asks for one day at a time, because archives cut long answers short without saying so. Archives differ in which
    keys they match, so each answer is tested here.
    """
    descriptions = {}
    for day in (first + timedelta(n) for n in range((last - first).days + 1)):
        study_date = f"{day:%Y%m%d}"
        for match in _find(association, StudyDate=study_date, ModalitiesInStudy="", StudyDescription=""):
            is_on_day = re.sub(r"\D", "", str(match.get("StudyDate") or study_date)) == study_date
            if is_on_day and _has_mr(association, match):
                descriptions[match.StudyInstanceUID] = str(match.get("StudyDescription") or "").strip()
    return descriptions


def _has_mr(association: Association, study: Dataset) -> bool:
    """ModalitiesInStudy is optional. If the archive leaves it out, it is asked for the study's series."""
    modalities = study.get("ModalitiesInStudy")
    if modalities:
        return "MR" in ([modalities] if isinstance(modalities, str) else modalities)
    keys = {"QueryRetrieveLevel": "SERIES", "StudyInstanceUID": study.StudyInstanceUID}
    return any(each.get("Modality") == "MR" for each in _find(association, **keys, SeriesInstanceUID="", Modality=""))


def find_by_accession(association: Association, accession: str) -> list[list[str]]:
    """Returns the UIDs of the studies with this accession number, as one list for each number that matches.

    A spreadsheet drops leading zeros. So if the number itself is not found, each form with leading zeros is tried.
    """
    if exact := _exactly(association, accession):
        return [exact]
    widths = range(len(accession) + 1, _ACCESSION_LENGTH + 1) if accession.isdigit() else ()
    return list(filter(None, (_exactly(association, accession.zfill(width)) for width in widths)))


def _exactly(association: Association, accession: str) -> list[str]:
    found = _find(association, AccessionNumber=accession)
    return [
        match.StudyInstanceUID
        for match in found
        if match.get("AccessionNumber", "").strip().lower() == accession.lower()
    ]


def move(association: Association, study_uid: str, destination: str) -> str | None:
    """Has the archive send a study to the AE title `destination`. Returns what went wrong, or None."""
    *_, (status, _) = association.send_c_move(_query(StudyInstanceUID=study_uid), destination, MOVE)
    code = status.get("Status")
    if code is None:
        raise PeerError("no answer to the move")
    if code == _UNKNOWN_DESTINATION:
        raise PeerError(f"it does not know the destination {destination}; add this node to its list of modalities")
    if code != 0:
        return f"status {code:04X}, {status.get('NumberOfFailedSuboperations', 'some')} objects failed"
    return None
