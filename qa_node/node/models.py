"""The models and profiles that the worker keeps loaded."""

from qa_node.pipeline.model import Model
from qa_node.quality.profile import load_profile
from qa_node.settings import Settings


class Models:
    """Loads all that the settings name. Raises UsageError if one cannot be loaded.

    `route_profiles` maps the setting `profile` of each route that has one to that profile.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._by_path = {path: Model.load(path, settings) for path in settings.model_paths()}
        self.route_profiles = {route.profile: load_profile(route.profile) for route in settings.route if route.profile}

    def for_study(self, sender: str, scanner: str | None) -> Model:
        """Returns the model for the studies of this AE title and scanner."""
        return self._by_path[self._settings.site_of(sender, scanner).model]

    def __str__(self) -> str:
        return "; ".join(f"{model.identity.name} on {model.identity.device}" for model in self._by_path.values())
