"""Tell which studies belong to one patient, and give each patient one pseudonym."""

from collections.abc import Hashable, Iterable, Mapping, Sequence

from qa_node.cohort.lookup import site_of
from qa_node.cohort.store import StudyRecord
from qa_node.pipeline.privacy import is_running_number
from qa_node.runtime.groups import grouped
from qa_node.runtime.identifiers import opaque_id
from qa_node.runtime.user_tables import Row, folded

MAX_STUDIES_OF_A_PATIENT = 30  # beyond this, the ID is an anonymiser's placeholder


def groups_of(keys: Mapping[str, Hashable]) -> list[list[str]]:
    """Returns the ids of the studies that have each key. `keys` is by study id."""
    return list(grouped(keys, keys.__getitem__).values())


def joined(studies: Iterable[str], groups: Iterable[Sequence[str]]) -> list[list[str]]:
    """Divides `studies` into sets, such that each of `groups` lies within one set. The studies keep their order."""
    if not (groups := [group for group in groups if len(group) > 1]):
        return [[study] for study in studies]
    from scipy.cluster.hierarchy import DisjointSet  # this takes 0.1 s, which a check of one study can save

    sets = DisjointSet(studies)
    for first, *others in groups:
        for study in others:
            sets.merge(first, study)
    return groups_of({study: sets[study] for study in sets})


def patients_of(records: Sequence[StudyRecord], sites: Mapping[str, str] | None) -> dict[str, str]:
    """Returns the pseudonym of each study's patient, by study id, as the patient IDs give it.

    `sites` has each study's site, if the user has named the sites. One ID at two of them may be two patients.
    """
    patients: dict[str, str] = {}
    for pseudonym, with_this_id in grouped(records, lambda record: record.details.patient).items():
        by_site = grouped(with_this_id, lambda record: sites[record.id] if sites else "")
        marks = _distinguishing_marks(by_site)
        is_one_patient = len(set(marks.values())) == 1
        for site, own in by_site.items():
            patient = pseudonym if is_one_patient else opaque_id(f"{pseudonym} {marks[site]}")
            is_placeholder = len(own) > MAX_STUDIES_OF_A_PATIENT
            patients |= {record.id: only_patient_of(record.id) if is_placeholder else patient for record in own}
    return {record.id: patients[record.id] for record in records}


def only_patient_of(study_id: str) -> str:
    """Returns a pseudonym for a patient who is known only by this study."""
    return opaque_id(f"patient of {study_id}")


def _distinguishing_marks(by_site: Mapping[str, Sequence[StudyRecord]]) -> dict[str, str]:
    """Takes the studies that have one patient ID. Returns a text for each site that is equal where the patient is.

    The birth date decides. Without one, a long ID is one patient, since two hospitals hardly give it by chance.
    """
    births = {site: max(record.details.birth for record in own) for site, own in by_site.items()}
    known = set(filter(None, births.values()))
    marks = {}
    for site, own in by_site.items():
        may_be_chance = own[0].details.has_running_number or len(known) > 1
        marks[site] = births[site] or (site if may_be_chance else max(known, default=""))
    return marks


def with_table(
    patients: Mapping[str, str],
    records: Sequence[StudyRecord],
    rows: Mapping[str, Sequence[Row]],
    sites: Mapping[str, str],
) -> dict[str, str]:
    """Returns `patients` as a user's table corrects them. `rows` is by study id.

    One ID at two of the table's sites may be two patients. Studies to which it gives one `patient_id` are one.
    """
    stated = {study: site for study, own in rows.items() if (site := site_of(own[0]))}
    by_id, patients = {record.id: record for record in records}, dict(patients)
    for group in groups_of(patients):
        has_one_id = len({by_id[study].details.patient for study in group}) == 1
        if has_one_id and all(study in stated for study in group) and len({stated[study] for study in group}) > 1:
            patients |= patients_of([by_id[study] for study in group], stated)
    listed = {study: folded(own[0]["patient_id"]) for study, own in rows.items() if own[0]["patient_id"]}
    keys = {
        study: (name, stated.get(study, sites[study]) if is_running_number(name) else "")
        for study, name in listed.items()
    }
    return merged_patients(patients, (group for group in groups_of(keys) if len(group) <= MAX_STUDIES_OF_A_PATIENT))


def merged_patients(patients: Mapping[str, str], same_patient: Iterable[Sequence[str]]) -> dict[str, str]:
    """Returns `patients` with one pseudonym for each set of studies in `same_patient`, such as duplicates."""
    merged: dict[str, str] = {}
    for studies in joined(patients, [*groups_of(patients), *same_patient]):
        merged |= dict.fromkeys(studies, min(patients[study] for study in studies))
    return {study: merged[study] for study in patients}


def with_earlier_pseudonyms(patients: Mapping[str, str], earlier: Mapping[str, str]) -> dict[str, str]:
    """Returns `patients`, with each patient under the pseudonym that one of her studies has in `earlier`.

    If two patients had one pseudonym, the first keeps it. So no two patients ever share one.
    """
    renamed: dict[str, str] = {}
    taken = set()
    new_patients_last = sorted(groups_of(patients), key=lambda studies: earlier.keys().isdisjoint(studies))
    for studies in new_patients_last:
        former = sorted({earlier[study] for study in studies if study in earlier})
        choices = [*former, patients[studies[0]], only_patient_of(studies[0])]
        pseudonym = next((each for each in choices if each not in taken), choices[-1])
        taken.add(pseudonym)
        renamed |= dict.fromkeys(studies, pseudonym)
    return renamed
