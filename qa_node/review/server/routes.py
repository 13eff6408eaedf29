"""Keep the images of the last few studies in memory."""

import threading
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field

from qa_node.review.server.images import StudyImages

# The open study, its two neighbours and one more for a second reviewer. A full-size study takes about 0.5 GB.
STUDIES_KEPT = 4


@dataclass
class _Slot:
    lock: threading.Lock = field(default_factory=threading.Lock)
    images: StudyImages | None = None


class ImageCache:
    """Reads each study once, even if several threads ask for it. Reading one study holds up no request for another."""

    def __init__(self, read: Callable[[str], StudyImages]) -> None:
        self._read = read
        self._lock = threading.Lock()
        self._slots: OrderedDict[str, _Slot] = OrderedDict()  # the one used last comes last

    def get(self, study_id: str) -> StudyImages:
        """The images of a study. A failure is not remembered, so the next call tries again."""
        with self._lock:
            slot = self._slots.setdefault(study_id, _Slot())
            self._slots.move_to_end(study_id)
            if len(self._slots) > STUDIES_KEPT:
                self._slots.popitem(last=False)
        with slot.lock:
            slot.images = slot.images or self._read(study_id)
            return slot.images

    def forget(self, *study_ids: str) -> None:
        """For studies that may have been assessed again."""
        with self._lock:
            for study_id in study_ids:
                self._slots.pop(study_id, None)
