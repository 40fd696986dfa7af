"""Where runs' records are kept. A draft may be rewritten; a sealed record, `run.json`, is written once."""

import json

from yeanay.common.errors import YeanayError
from yeanay.common.times import format_time
from yeanay.config.schema import Config
from yeanay.report.record import RunRecord
from yeanay.store.releases import read_releases, standing_runs
from yeanay.store.warehouse import Warehouse, read_json, require_known_format, write_text
from yeanay_udfs.runtime import storage

_LATEST = "latest"
_RECENT_RUNS = 30


def training_digest(config: Config) -> str:
    """Digest the settings that trained models depend on."""
    reading = {"derive", "where", "columns", "time_format", "timezone", "float_ids"}
    sections = dict.fromkeys(("labels", "confidence", "window", "horizon", "split", "models", "seed"), True)
    return config.digest({"input": reading, **sections} | ({"items": True} if config.items else {}))


def choosing_digest(config: Config) -> str:
    """Digest the settings that the comparison of the models depends on."""
    return config.digest({"recommend": True, "evaluate": True, "similar": True, "predict": {"model"}})


def report_path(warehouse: Warehouse, run_id: str) -> str:
    return f"{warehouse.root}/reports/{run_id}.html"


def _record_path(warehouse: Warehouse, run_id: str) -> str:
    return f"{warehouse.run_folder(run_id)}/run.json"


def is_sealed(warehouse: Warehouse, run_id: str) -> bool:
    return storage.exists(_record_path(warehouse, run_id))


def seal_record(warehouse: Warehouse, record: RunRecord) -> None:
    """Store the record for good. Later work on the same models belongs to a new run."""
    warehouse.require_lock()
    write_text(_record_path(warehouse, record.run_id), record.model_dump_json(indent=1))


def read_record(warehouse: Warehouse, run_id: str) -> RunRecord | None:
    """Read a sealed record, unless retention has removed it."""
    stored = read_json(_record_path(warehouse, run_id))
    if stored is None:
        return None
    require_known_format(stored, warehouse.run_folder(run_id))
    return RunRecord.model_validate(stored)


def read_standing(warehouse: Warehouse) -> list[RunRecord]:
    """Read the recent published runs that were not rolled back, oldest first. The last is the one in use."""
    run_ids = standing_runs(read_releases(warehouse))[-_RECENT_RUNS:]
    return [record for run_id in run_ids if (record := read_record(warehouse, run_id))]


def save_draft(warehouse: Warehouse, record: RunRecord) -> None:
    """Make this the run that `yeanay evaluate` and `yeanay recommend` go on from."""
    draft = json.loads(record.model_dump_json())
    warehouse.write_state(warehouse.own_state(_LATEST), {"run_id": record.run_id, "draft": draft})


def _read_draft(warehouse: Warehouse, state: str) -> RunRecord | None:
    latest = warehouse.read_state(state)
    if latest is None:
        return None
    if "draft" not in latest:
        return read_record(warehouse, latest["run_id"])
    require_known_format(latest["draft"], f"The state '{state}'")
    return RunRecord.model_validate(latest["draft"])


def read_every_draft(warehouse: Warehouse) -> list[RunRecord]:
    """Read the run that trained last in each destination."""
    states = [state for state in warehouse.state_names() if state.endswith(_LATEST)]
    return [draft for state in states if (draft := _read_draft(warehouse, state))]


def read_draft(warehouse: Warehouse, config: Config, as_of: int | None) -> RunRecord:
    """Read the run that trained last, which must fit the config and any as-of time that was given."""
    draft = _read_draft(warehouse, warehouse.own_state(_LATEST))
    if draft is None:
        if config.destination:
            raise YeanayError(
                f"The destination '{config.destination}' has no trained models, and does not use those of other "
                f"destinations: run `yeanay train --set destination={config.destination}` first, or `yeanay run`."
            )
        raise YeanayError(f"No model has been trained in {warehouse.root} yet: run `yeanay train` first.")
    if draft.fingerprint != training_digest(config):
        raise YeanayError(
            "The columns, labels, horizon, split, models or seed changed since training: run `yeanay train` again."
        )
    if as_of is not None and as_of != draft.as_of:
        raise YeanayError(f"The models were trained as of {format_time(draft.as_of)}: give --as-of to `yeanay train`.")
    return draft
