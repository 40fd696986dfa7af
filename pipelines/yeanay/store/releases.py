"""The list of releases, from which the published tables, the champion and rollback all follow. It only grows."""

from collections.abc import Sequence

from yeanay.common.settings import Record
from yeanay.store.warehouse import Warehouse

RELEASES = "published"  # the state's name, after a destination's prefix


class Release(Record):
    """One publication of `recommendations`."""

    run_id: str  # the run whose stored model made the lists
    published_by: str | None = None  # the run that published them, which differs in a rollback
    as_of: int
    batch: int  # the last batch of events that the lists honour
    at: float  # when it was published, in seconds since 1970


def read_releases(warehouse: Warehouse, state: str | None = None) -> list[Release]:
    """Read this destination's releases, or those in the named state, oldest first."""
    stored = warehouse.read_state(state or warehouse.own_state(RELEASES))
    return [Release.model_validate(entry) for entry in stored or []]


def read_every_destination(warehouse: Warehouse) -> list[list[Release]]:
    """Read the releases of each destination that has any."""
    return [read_releases(warehouse, state) for state in warehouse.state_names() if state.endswith(RELEASES)]


def standing_runs(releases: Sequence[Release]) -> list[str]:
    """List the published runs that no rollback has withdrawn, oldest first. The last is the one in use.

    Publishing a run again withdraws all that came after it, so the releases A, B, A, C leave A and C.
    """
    standing: list[str] = []
    for release in releases:
        if release.run_id in standing:
            del standing[standing.index(release.run_id) :]
        standing.append(release.run_id)
    return standing
