import os
import time

import pytest

from support import shop_config, wait_until
from yeanay import YeanayError
from yeanay.store.lock import LockLost, lease, lock_warehouse
from yeanay.store.warehouse import Warehouse


@pytest.mark.parametrize("lock", [lock_warehouse, lease])
def test_a_second_run_is_turned_away_until_the_first_ends(lock, tmp_path):
    with lock(str(tmp_path)), pytest.raises(YeanayError, match="Another run is using"), lock(str(tmp_path)):
        pass
    with lock(str(tmp_path)) as require_lock:
        require_lock()


def test_a_killed_runs_lease_expires(tmp_path):
    (tmp_path / "killed.lease").touch()
    os.utime(tmp_path / "killed.lease", (time.time() - 200,) * 2)
    with lease(str(tmp_path)):
        assert not (tmp_path / "killed.lease").exists()


def is_lost(require_lock):
    try:
        require_lock()
    except LockLost:
        return True
    return False


def test_a_lease_that_cannot_be_renewed_stops_every_write(tmp_path):
    leases = tmp_path / "leases"
    leases.mkdir()
    with lease(str(leases), seconds=3) as require_lock:
        warehouse = Warehouse(None, shop_config(f"warehouse={tmp_path}/warehouse"), require_lock)
        leases.rename(tmp_path / "unreachable")
        wait_until(lambda: is_lost(require_lock), "a renewal to fail")
        for write in (lambda: warehouse.write_state("latest", {}), lambda: warehouse.replace("feedback", None)):
            with pytest.raises(LockLost, match=r"lease in .*leases could not be renewed"):
                write()
    assert not list((tmp_path / "warehouse").rglob("*.json"))


def test_a_lapsed_lease_is_not_taken_up_again(tmp_path):
    with lease(str(tmp_path), seconds=1e-6) as require_lock, pytest.raises(LockLost, match="lapsed"):
        require_lock()
