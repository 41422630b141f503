"""Reading every pipeline's summary. The store keeps them, since a bucket is slow to list and read."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from trainlane.analysis.board.summary import PipelineSummary, summarise
from trainlane.analysis.history.reader import read_history
from trainlane.analysis.history.store import FILES_AT_ONCE, History
from trainlane.analysis.load_results import pipelines_in
from trainlane.configs.errors import WorkError
from trainlane.configs.version import VERSION
from trainlane.core.storage.store import FolderStore, Store

BOARD_FILE = "board.html"


def read_summaries(
    store: Store, log: Callable[[str], None], *, keep: bool = False, copy: Store | None = None
) -> list[PipelineSummary]:
    """Return the summaries, made anew where the history has changed. `keep` stores those.

    `copy` is a volume, whose history is read in place of the store's where the two are equal.
    """

    def read(pipeline: str) -> PipelineSummary:
        history, key = History(store, pipeline, log), f"board/{pipeline}.json"
        fingerprint = history.fingerprint()
        with suppress(WorkError):  # absent, damaged, or a newer release's
            kept = PipelineSummary.parse(store.get(key) or b"", key)
            if (kept.fingerprint, kept.version) == (fingerprint, VERSION):
                return kept
        if copy and (near := History(copy, pipeline, log)).fingerprint() == fingerprint:
            history = near
        summary = summarise(pipeline, read_history(history), fingerprint)
        if keep and not summary.unreadable:  # a file can be restored under its name
            store.put(key, summary.model_dump_json().encode())
        return summary

    with ThreadPoolExecutor(FILES_AT_ONCE) as pool:
        return list((map if isinstance(store, FolderStore) else pool.map)(read, pipelines_in(store)))
