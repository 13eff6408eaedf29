import pytest

from qa_node.taxonomy import Category, Code, Finding, Grades, grade, worst


@pytest.mark.parametrize(
    ("codes", "grades", "category"),
    [
        ([], (0, 0, 0, 0), "id"),
        (["implant"], (0, 1, 0, 1), "near_ood"),
        (["implant", "misregistration"], (1, 1, 0, 1), "medium_far_ood"),
        (["wrong_modality"], (2, 0, 0, 2), "medium_far_ood"),
        (["no_enhancement"], (1, 0, 2, 2), "far_ood"),
        (["wrong_modality", "wrong_anatomy"], (2, 2, 2, 2), "far_ood"),
    ],
)
def test_findings_combine_by_the_highest_grade(codes, grades, category):
    combined = grade(Finding(Code(code), "") for code in codes)
    assert (combined, combined.category) == (grades, category)


def test_what_is_unknown_is_never_in_distribution():
    assert Grades(None, None, None, 1).category is None
    assert worst([Category.ID, None]) is None and worst([]) is None
    assert worst([Category.NEAR, None]) is Category.NEAR
