from tests.workflows.conftest import folder  # noqa: F401 (a fixture)
