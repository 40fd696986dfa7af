import pytest

from support import shop_config
from yeanay import YeanayError
from yeanay.commands.rollback import rollback
from yeanay.nightly.forget import forget
from yeanay.nightly.retention import releases_to_keep
from yeanay.store.releases import Release, standing_runs


def releases(run_ids):
    return [Release(run_id=run_id, as_of=0, batch=1, at=at) for at, run_id in enumerate(run_ids)]


@pytest.mark.parametrize(
    ("published", "standing"), [("", ""), ("ABC", "ABC"), ("ABA", "A"), ("ABAC", "AC"), ("ABCBA", "A"), ("ABCAC", "AC")]
)
def test_a_rollback_withdraws_the_runs_after_its_target(published, standing):
    assert standing_runs(releases(published)) == list(standing)


def test_retention_keeps_what_the_next_rollback_needs():
    kept = releases_to_keep(releases("ZABCBDBEB"), cutoff=100)
    assert {release.run_id for release in kept} == {"Z", "A", "B", "E"}


@pytest.mark.parametrize("command", [rollback, lambda config: forget(config, ["u1"])])
def test_a_mistyped_warehouse_is_refused_and_not_created(command, tmp_path):
    with pytest.raises(YeanayError, match=f"no warehouse at {tmp_path}/warehuose"):
        command(shop_config(f"warehouse={tmp_path}/warehuose"))
    assert not list(tmp_path.iterdir())
