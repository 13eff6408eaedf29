import re

import pytest

from tools.evaluation.idc_catalogue import plans
from tools.evaluation.planner_on_catalogue import breast_studies


def phase_by_name(description):
    """Duke's naming scheme, as the collection's users have documented it. None outside the dynamic run."""
    text = description.lower()
    if re.search(r"\b(t1|ideal)\b", text):
        return None
    match = re.search(r"ph(\d)/|(\d)(?:st|nd|rd|th)", text)
    return int(match[1] or match[2]) if match else 0


@pytest.mark.slow
def test_every_duke_study_gets_the_pair_that_its_names_dictate():
    table = breast_studies()
    checked = late = 0
    for plan in plans(table[table.collection_id == "duke_breast_cancer_mri"]):
        scans = [series.header for series in plan.series if series.header.modality == "MR"]
        first = min(filter(None, (phase_by_name(header.description) for header in scans)), default=0)
        assert [phase_by_name(phase.stack.header.description) for phase in plan.used] == [0, first]
        if not first:  # two studies give all their phases one name
            run = [header for header in scans if phase_by_name(header.description) == 0]
            assert [phase.stack.header for phase in plan.used] == run[:2]
        assert [note.code for note in plan.notes] == ["late_first_post"] * (first > 1)
        checked, late = checked + 1, late + (first > 1)
    assert checked == 922 and late > 0
