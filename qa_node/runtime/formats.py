"""The version numbers of stored formats."""

from qa_node.errors import UsageError


def refuse_later_format(what: object, found: int, supported: int) -> None:
    """Raises UsageError if a later release wrote the file. `what` names the file or folder in the message."""
    if found > supported:
        raise UsageError(f"{what} has format {found}; this qa-node reads up to {supported}")
