"""The sample that `validate` draws from a results folder, and what its raters say about each study.

Blind ratings are decisions in a log of their own, beside the sample. So they do not change what `export` keeps.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Self

from pydantic import BaseModel, ValidationError

from qa_node.cohort.sampling import Stratum, Study
from qa_node.dataset.fates import Opinion, Standing
from qa_node.errors import UsageError
from qa_node.review.decision_log import Histories
from qa_node.review.decisions import Decision
from qa_node.review.standing import standing_of
from qa_node.runtime.files import replace_file
from qa_node.runtime.folders import make_folder
from qa_node.runtime.formats import refuse_later_format

FOLDER = "validation"  # in a results folder
FORMAT = 1
_FILE = "sample.json"


class RatingSample(BaseModel):
    """`studies` are the ids that were drawn, in the order of rating. `strata` has every study of the cohort then.

    `digest` is that of the model then. It `is_rated` once a sheet has been written with a rating for each study.
    """

    format: int = FORMAT
    seed: int
    digest: str
    studies: list[str]
    strata: dict[str, Stratum]
    is_rated: bool = False

    @classmethod
    def of(cls, results: Path) -> Self | None:
        """Returns the sample of a results folder, or None if none has been drawn."""
        path = results / FOLDER / _FILE
        if not path.exists():
            return None
        try:
            sample = cls.model_validate_json(path.read_bytes())
        except ValidationError:
            raise UsageError(f"{path} is damaged; restore it, or delete it and draw a new sample") from None
        refuse_later_format(path, sample.format, FORMAT)
        return sample

    def save(self, results: Path) -> None:
        """Stores it in a results folder."""
        folder = make_folder(results / FOLDER, private=True)
        replace_file(folder / _FILE, self.model_dump_json(indent=1), durable=True, private=True)


class Rating(NamedTuple):
    """What is known of one study. `by_rater` says whether each rater finds it faulty, and `note` has their notes."""

    is_faulty: bool
    is_blind: bool
    by_rater: Mapping[str, bool]
    note: str


def ratings_of(studies: Sequence[Study], blind: Histories, others: Histories) -> dict[str, Rating]:
    """Returns the rating of each study that has one, by its id. A rater's blind decision counts before her others.

    If raters disagree and nobody has settled it, the majority counts, and a tie is faulty.
    """
    ratings = {}
    for study in studies:
        made_blind = _by_rater(study, blind.get(study["id"], ()))
        further = [each for each in others.get(study["id"], ()) if each.person not in made_blind]
        if by_rater := made_blind | _by_rater(study, further):
            history = sorted([*blind.get(study["id"], ()), *further], key=lambda each: each.decided_at)
            standing, votes = standing_of(study, history), Counter(by_rater.values())
            is_faulty = _is_faulty(standing)
            is_faulty = votes[True] >= votes[False] if is_faulty is None else is_faulty
            ratings[study["id"]] = Rating(is_faulty, len(by_rater) == len(made_blind), by_rater, standing.note)
    return ratings


def _by_rater(study: Study, history: Sequence[Decision]) -> dict[str, bool]:
    answers = {
        person: _is_faulty(standing_of(study, [each for each in history if each.person == person]))
        for person in {each.person for each in history}
    }
    return {person: answer for person, answer in answers.items() if answer is not None}


def _is_faulty(standing: Standing) -> bool | None:
    """A study is faulty if one breast is rejected or needs a repair, and usable if all are accepted."""
    opinions = set(standing.breasts.values())
    if Opinion.REJECT in opinions or standing.use_repair:
        return True
    return False if opinions == {Opinion.ACCEPT} else None
