"""Run the DICOM node: the main process, its worker and a Prefect server."""

from qa_node.flows.launch import prefect_setup, worker_process
from qa_node.node import server
from qa_node.node.folder import DataFolder
from qa_node.node.peers import tls_context
from qa_node.runtime.children import Child
from qa_node.runtime.site_key import site_key
from qa_node.settings import Settings


def serve(settings: Settings) -> None:
    """Runs the node until it gets SIGINT or SIGTERM. Raises UsageError if it cannot start with these settings."""
    settings.check_exposure()
    tls_context(settings, server=False)  # to find a bad certificate now, and not at the first delivery
    site_key()  # likewise for a key that cannot be read or made

    def make_children() -> tuple[Child, Child | None]:
        home = DataFolder(settings.data_folder()).prefect
        prefect = prefect_setup(home, settings.ui_host, settings.ui_port, settings.ui_auth)
        return worker_process(settings, prefect), prefect.server

    server.run(settings, make_children)
