"""What the served page says about each study: how it stands, and what `export` will do with it."""

from collections.abc import Iterable
from functools import partial
from typing import Any

from qa_node.cohort.audit import Audit
from qa_node.dataset.fates import Study, fates, has_no_scan, is_to_be_repaired
from qa_node.review.decision_log import by_study
from qa_node.review.decisions import Decision
from qa_node.review.page_data import standing_data
from qa_node.review.standing import review_of


class Standings:
    """Works out the standings of the studies of one audit, after each change of the decisions."""

    def __init__(self, audit: Audit) -> None:
        self._studies = [entry.to_json() for entry in audit.entries]
        self._fingerprints = {study["id"]: study["fingerprint"] for study in self._studies}
        self._later: dict[str, Study] = {}
        with_masks = {entry.assessment.id for entry in audit.entries if entry.details.has_mask}
        self._fates = partial(fates, self._studies, audit.duplicates, audit.leaks, with_masks=with_masks)

    def add(self, study: Study) -> None:
        """For a node's study, which may have arrived or changed since the audit."""
        if self._fingerprints.get(study["id"]) != study["fingerprint"]:
            self._later[study["id"]] = study

    def of(self, decisions: Iterable[Decision]) -> dict[str, dict[str, Any]]:
        """By study id. `fate` and `kept` are those of a plain `export`. `hint` tells what its options change."""
        histories = by_study(decisions)
        review = review_of(self._studies, histories)
        # Only a list of files can hold a study without a scan that was accepted as it is.
        unwritable = {
            study["id"]: "has no images to write"
            for study in self._studies
            if has_no_scan(study) and not is_to_be_repaired(study, review.of(study["id"]), repair=True)
        }
        of_images = partial(self._fates, review, unavailable=unwritable)
        with_options = {"--layout": of_images(), "--repair": of_images(repair=True)}
        # An export that has a repair to deliver writes images.
        plain = with_options["--layout"] if review.uses_a_repair else self._fates(review, by_breast=False)
        found = {}
        for study in self._studies:
            name, fate = study["id"], plain[study["id"]]
            hints, before = [], fate
            for option, others in with_options.items():
                if (fate.kept or others[name].kept) and others[name].sentence not in (fate.sentence, before.sentence):
                    hints.append(f"With {option}: {others[name].sentence}.")
                before = others[name]
            about_export = {"fate": fate.sentence, "kept": fate.kept, "hint": " ".join(hints)}
            found[name] = standing_data(study, review) | about_export
        later = list(self._later.values())
        review = review_of(later, histories)
        return found | {
            study["id"]: standing_data(study, review) | {"fate": "Not yet in the report"} for study in later
        }
