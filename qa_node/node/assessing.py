"""Take a received study through the pipeline's steps, with the models that the worker keeps loaded."""

from dataclasses import replace
from functools import cached_property, partial

from qa_node.node.spooled_study import ReceivedStudy
from qa_node.node.study_run import StudyRun
from qa_node.pipeline.details import fingerprint
from qa_node.pipeline.model import Model
from qa_node.pipeline.protocol import requirements_of
from qa_node.pipeline.result import CheckResult, result_of
from qa_node.pipeline.scoring import ScoringResult
from qa_node.pipeline.study import STEPS, assess
from qa_node.quality.profile import Profile, load_profile
from qa_node.quality.requirements import violations
from qa_node.settings import Settings
from qa_node.taxonomy import Finding, Note

# The message of each code of `StudyRow.gaps`.
GAP_NOTES = {
    "transfer_aborted": "The sender aborted the transfer and did not resume it, so images may be missing.",
    "images_refused": "The node had to refuse objects from its sender, so images may be missing. Its log says why.",
}


class LoadedModels:
    """Loads all models and route profiles that the settings name. Raises UsageError if one cannot be loaded."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.by_path = {path: Model.load(path, settings) for path in settings.model_paths()}
        self.route_profiles = {route.label: load_profile(route.profile) for route in settings.route if route.profile}

    def __str__(self) -> str:
        return "; ".join(f"{model.identity.name} on {model.identity.device}" for model in self.by_path.values())


class AssessedStudy:
    """The verdict on what a study had received. Making one runs the steps in `run`.

    Attributes:
        route_findings: For the name of each route that has a profile, the further findings under that profile.
    """

    def __init__(self, received: ReceivedStudy, models: LoadedModels, run: StudyRun) -> None:
        self.received, self.site = received, models.settings.site_of(received.row.sender, received.scanner)
        self.model = models.by_path[self.site.model]
        gaps = (Note(code, GAP_NOTES[code]) for code in received.row.gaps)
        self.check = replace(received.planned, notes=(*received.planned.notes, *gaps))
        for name, step in STEPS.items():
            self.check = run.step(name, partial(step, self.check, self.model))
        self.fingerprint = fingerprint(self.check)
        self.route_findings = {
            route: run.step("apply a route's profile", partial(self._findings_under, profile))
            for route, profile in models.route_profiles.items()
        }

    def _findings_under(self, profile: Profile) -> list[Finding]:
        check, own = self.check, self.model.profile
        if check.problem or profile.digest == own.digest:
            return []
        if profile.limits != own.limits or profile.parameters != own.parameters:
            return list(assess(check, replace(self.model, profile=profile)).assessment.findings)
        return list(violations(requirements_of(check.plan, check.scans, profile), profile.name))

    def covers(self, received: ReceivedStudy) -> bool:
        """Returns whether assessing `received` would give the same."""
        return (received.objects, received.row.gaps) == (self.received.objects, self.received.row.gaps)

    @cached_property
    def result(self) -> CheckResult:
        """The pictures, and all else that is stored. Making them frees the images, so many studies can wait at once."""
        result = result_of(self.check)
        self.check = replace(self.check, scans=(), scoring=ScoringResult())
        return result
