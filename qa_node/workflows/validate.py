"""`validate`: draw a sample for blind rating, or compare the verdicts with the ratings and write the sheet to sign."""

import json
import secrets
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from qa_node.cohort.accuracy import agreement, count_tables, estimates
from qa_node.cohort.limit_search import suggest_limits
from qa_node.cohort.lookup import IDENTIFIERS, NoMatchError, StudyTable
from qa_node.cohort.sampling import Stratum, Study, draw, strata_of
from qa_node.cohort.store import StudyRecord
from qa_node.errors import UsageError
from qa_node.quality.catalogue import MEASUREMENTS
from qa_node.quality.profile import load_profile
from qa_node.reports.printing import render
from qa_node.reports.tables import write_rows
from qa_node.results import Verdict
from qa_node.review import decision_log
from qa_node.review.decision_log import Histories, by_study, load_decisions, stored_decisions
from qa_node.review.ratings import FOLDER, Rating, RatingSample, ratings_of
from qa_node.runtime.files import replace_file
from qa_node.runtime.folders import make_folder
from qa_node.runtime.identifiers import short_hash
from qa_node.runtime.locks import locked_folder
from qa_node.workflows.results_folder import open_records, read_audit, read_results, settings_used

FORMAT = 1
FIGURES, SHEET = "validation.json", "validation.html"
# With fewer, even a perfect result leaves an interval that reaches below about 80 %.
_MIN_OF_EACH_KIND = 10  # studies rated faulty, and studies rated usable
_MIN_RATED = 30
_NAMES_IN_A_WARNING = 3
_IF_FITTED = "If they were fitted to these ratings, the figures are too good."


def draw_sample(folder: Path, size: int) -> tuple[RatingSample, Path]:
    """Draws `size` studies of a results folder, and stores the sample there. Returns it, and a table to fill in.

    A second draw keeps the first one's seed, so a larger sample needs ratings only for its new studies.
    """
    if size < len(Stratum):
        raise UsageError(f"a sample needs at least {len(Stratum)} studies, and 60 is a good start")
    results = read_results(folder)
    studies = {study["id"]: study for study in results["studies"]}
    with locked_folder(folder):
        earlier = RatingSample.of(folder)
        seed = earlier.seed if earlier else secrets.randbits(32)
        drawn, strata = draw(results["studies"], size, seed), strata_of(results["studies"])
        # Earlier ratings count in the new sample too, and limits may have been fitted to them since.
        has_ratings = (folder / FIGURES).exists()
        digest = earlier.digest if earlier and has_ratings else results["model"]["digest"]
        sample = RatingSample(seed=seed, digest=digest, studies=drawn, strata=strata)
        sample.save(folder)
        table = folder / FOLDER / f"sample-{short_hash(' '.join(drawn))[1:7]}.csv"
        if not table.exists():  # it may hold ratings
            rated = {each.id for path in _sample_tables(folder) for each in load_decisions(path) if each.decision}
            columns = ("id", "decision", "reviewer", "note", "date", "source", "study_uid")
            write_rows(table, columns, (studies[study] for study in drawn if study not in rated))
    return sample, table


def validate_results(folder: Path, table: Path | None = None) -> dict[str, Any]:
    """Writes validation.json and validation.html into a results folder, and returns the content of the first.

    The ratings are the blind ones, those in the samples' own tables, and those in `table`. Without a `table`, the
    folder's decisions fill their gaps.
    """
    results, sample = read_results(folder), RatingSample.of(folder)
    studies = {study["id"]: study for study in results["studies"]}
    if sample and studies.keys().isdisjoint(sample.studies):
        raise UsageError(f"no study of the sample is in {folder} any more; draw a new one with --sample")
    blind = by_study(load_decisions(folder / FOLDER) if (folder / FOLDER / decision_log.FILE).exists() else [])
    others = by_study(each for path in _sample_tables(folder) for each in load_decisions(path))
    given, unknown = _table_of_ratings(table, folder, studies) if table else ({}, [])
    if unknown and not given:
        raise UsageError(f"no row of {table} names a study; use its id, study UID, accession number or folder")
    if not table:
        rated_here = ratings_of(results["studies"], blind, others)
        given = {study: each for study, each in stored_decisions(folder).items() if study not in rated_here}
    all_ratings = ratings_of(results["studies"], blind, {**others, **given})

    is_held = {name: study["verdict"] != Verdict.PASS for name, study in studies.items()}
    if sample and len(all_ratings) < len(studies):
        strata = {study: stratum for study, stratum in sample.strata.items() if study in studies}
        asked = [study for study in sample.studies if study in studies]
    else:
        strata = {study: Stratum.NOT_PASSED if held else Stratum.PASSED for study, held in is_held.items()}
        asked = list(studies)
    ratings = {study: all_ratings[study] for study in asked if study in all_ratings}
    is_faulty = {study: rating.is_faulty for study, rating in ratings.items()}
    sizes, rated = Counter(strata.values()), Counter(strata[study] for study in ratings)
    faulty = Counter(strata[study] for study in ratings if is_faulty[study])

    used = settings_used(folder)
    validation = {
        "format": FORMAT,
        "version": used["version"],
        "model": results["model"],
        "profile": used["profile_name"],
        "studies": len(strata),
        "rated": len(ratings),
        "rated_faulty": faulty.total(),
        "blind": bool(ratings) and all(rating.is_blind for rating in ratings.values()),
        "enough_ratings": len(rated) == len(sizes) and _are_enough(faulty.total(), len(ratings)),
        **{name: each._asdict() for name, each in estimates(*count_tables(strata, is_held, is_faulty)).items()},
        "strata": [
            {"stratum": name, "studies": sizes[name], "rated": rated[name], "rated_faulty": faulty[name]}
            for name in Stratum
            if sizes[name]
        ],
        "agreement": list(agreement({study: rating.by_rater for study, rating in ratings.items()})),
        "disagreements": [
            _disagreement(studies[study], rating)
            for study, rating in sorted(ratings.items(), key=lambda pair: (is_held[pair[0]], pair[0]))
            if rating.is_faulty != is_held[study]
        ],
        "suggestion": None,
    }
    validation["warnings"] = list(_warnings(validation, sample, ratings, len(asked), len(all_ratings)))
    if unknown:
        named = ", ".join(unknown[:_NAMES_IN_A_WARNING])
        validation["warnings"].append(f"Names in the table that fit no study: {len(unknown)}, such as {named}.")
    if not sample and Path(used["profile"]).parent.name == FOLDER:
        validation["warnings"].append(f"The limits were suggested by `validate`. {_IF_FITTED}")
    with locked_folder(folder):
        if validation["enough_ratings"]:
            weights = [sizes[strata[study]] / rated[strata[study]] for study in ratings]
            _add_suggestion(validation, folder, [studies[study] for study in ratings], is_faulty, weights)
        replace_file(folder / FIGURES, json.dumps(validation, indent=1), private=True)
        scanners = Counter(_place(studies[study]) for study in ratings)
        sheet = render("validation.html", validation=validation, scanners=scanners, measurements=MEASUREMENTS)
        replace_file(folder / SHEET, sheet, private=True)
        if sample and len(ratings) == len(asked):
            sample.model_copy(update={"is_rated": True}).save(folder)
    return validation


def _are_enough(faulty: int, rated: int) -> bool:
    return rated >= _MIN_RATED and min(faulty, rated - faulty) >= _MIN_OF_EACH_KIND


def _sample_tables(folder: Path) -> list[Path]:
    """Returns the tables that `draw_sample` has written, which may have been filled in. The newest is last."""
    return sorted((folder / FOLDER).glob("sample-*.csv"), key=lambda path: path.stat().st_mtime)


def _table_of_ratings(path: Path, folder: Path, studies: Mapping[str, Study]) -> tuple[Histories, list[str]]:
    """Reads a table of decisions, and also returns its names that fit no study.

    It may name a study in any way that a table of sites may, and each rater in another way.
    """
    histories = by_study(load_decisions(path))
    left = [name for name in histories if name not in studies]
    found = [each for name in histories if name in studies for each in histories[name]]
    if left:
        with open_records(folder) as store:
            records = [StudyRecord(each.assessment, each.details) for each in read_audit(folder, store).entries]
        patients = {record.id: record.details.patient for record in records}
        # One match gives a study only the rows with its most specific name.
        with suppress(NoMatchError):
            while left:
                names = StudyTable(path, [dict.fromkeys(IDENTIFIERS, "") | {"id": name} for name in left])
                rows = names.match(records, patients=patients)
                pairs = [(study, row["id"]) for study in rows for row in rows[study]]
                found += [each._replace(id=study) for study, name in pairs for each in histories[name]]
                matched = {name for _, name in pairs}
                left = [name for name in left if name not in matched]
    return by_study(found), left


def _place(study: Study) -> str:
    return ", ".join(dict.fromkeys(filter(None, (study["site"], study["scanner"]))))


def _disagreement(study: Study, rating: Rating) -> dict[str, Any]:
    return {
        "id": study["id"],
        "verdict": study["verdict"],
        "findings": list(dict.fromkeys(finding["code"] for finding in study["findings"])),
        "rating": "faulty" if rating.is_faulty else "usable",
        "note": rating.note,
        "link": f"report.html#at={study['id']}&view=study",
    }


def _warnings(
    validation: Mapping[str, Any],
    sample: RatingSample | None,
    ratings: Mapping[str, Rating],
    asked: int,
    all_rated: int,
) -> Iterator[str]:
    """Yields what limits the meaning of the figures. `asked` studies should be rated, and `all_rated` are."""
    rated, faulty = validation["rated"], validation["rated_faulty"]
    if not _are_enough(faulty, rated):
        yield (
            f"Too few ratings: {rated}, of which {faulty} faulty. A validation needs {_MIN_RATED}, with "
            f"{_MIN_OF_EACH_KIND} faulty and {_MIN_OF_EACH_KIND} usable studies among them."
        )
    for each in validation["strata"]:
        if not each["rated"]:
            yield f"Too few ratings: no study that {each['stratum']} is rated, so nothing can be estimated."
    if seen := sum(not rating.is_blind for rating in ratings.values()):
        yield (
            f"Not blind: {seen} of the {rated} studies have a rating that was not made in the blind mode. A rater who "
            "has seen the verdict tends to agree with it, so the figures may be too good."
        )
    if rated < asked and sample:
        yield f"Studies of the sample that have no rating: {asked - rated}. They are taken to be like the rated ones."
    elif 0 < rated < asked:
        yield "No sample was drawn. The figures hold only if the rated studies were chosen by verdict or at random."
    if all_rated > rated:
        yield f"Rated studies that are not in the sample, and are not used: {all_rated - rated}."
    if sample and sample.digest != validation["model"]["digest"]:
        yield f"The model or its limits have changed since the sample was drawn. {_IF_FITTED}"


def _add_suggestion(
    validation: dict[str, Any],
    folder: Path,
    studies: Sequence[Study],
    is_faulty: Mapping[str, bool],
    weights: Sequence[float],
) -> None:
    """Writes a profile if the ratings support other limits. Its name changes with its content, so none is replaced."""
    used = settings_used(folder)
    extends = used["profile"]
    profile = load_profile(extends)
    if any(
        name not in profile.limits or profile.limits[name].major != each["major"]
        for name, each in used["limits"].items()
    ):
        validation["warnings"].append(
            f"No other limits were tried, since the results were not made with the limits of the profile {extends}. "
            "Run `check` again, or `report` with the node's --config."
        )
    elif suggestion := suggest_limits(studies, [is_faulty[study["id"]] for study in studies], weights, profile):
        text = suggestion.as_profile(profile, extends)
        path = make_folder(folder / FOLDER, private=True) / f"profile-{short_hash(text)[1:7]}.toml"
        replace_file(path, text)
        limits = {
            name: {"now": profile.limits[name].major, "suggested": new} for name, new in suggestion.limits.items()
        }
        validation["suggestion"] = suggestion._asdict() | {"limits": limits, "profile": f"{FOLDER}/{path.name}"}
