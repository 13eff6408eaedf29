"""Let an output folder keep the ids that it has given, even if the key behind the ids has changed since.

Decisions and folder names cite those ids. The key differs when a colleague continues the work, or in a new container.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from qa_node.imaging.study_refs import StudyRef
from qa_node.results import Assessment
from qa_node.runtime.identifiers import current_id


def with_known_ids(study_refs: Sequence[StudyRef], earlier: Iterable[Assessment]) -> list[StudyRef]:
    """Returns the studies, each with the id that it has in `earlier` if it is there with the same UID and source."""
    known = {(study.study_uid, study.source): current_id(study.id) for study in earlier}
    taken = {study_ref.id for study_ref in study_refs}
    renamed = []
    for study_ref in study_refs:
        known_id = known.get((study_ref.uid, study_ref.source), study_ref.id)
        renamed.append(study_ref if known_id in taken else replace(study_ref, id=known_id))  # type: ignore[type-var]
        taken.add(known_id)
    return renamed
