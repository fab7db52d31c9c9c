"""Costs, the price cache and a user's price file."""

import pytest

from mcm.commands.audit.prices import PriceFile
from mcm.driver import Charge, PowerState, UnavailableError
from mcm.errors import Failure
from mcm.testing import FakeClock, FakeInventory
from tests.support.audit_scene import add_worker, audit

DAY = 86400


@pytest.fixture
def inventory():
    inventory = FakeInventory()
    inventory.prices = {"small": 70.0, "ssd": 0.1}
    add_worker(inventory, "a", "old")
    return inventory


def costs(report):
    return {each.resource.id: each.monthly_cost for each in report.resources()}


def price_calls(inventory):
    return sum(member == "list_prices" for member, _ in inventory.calls)


def test_a_stopped_vm_costs_only_its_disks(inventory, tmp_path):
    assert costs(audit(inventory, cache=tmp_path)) == {"a": 70, "a-disk": 5, "a-nic": 0}
    inventory.change("a", state=PowerState.STOPPED)
    assert costs(audit(inventory, cache=tmp_path)) == {"a": 0, "a-disk": 5, "a-nic": 0}


@pytest.mark.parametrize("price", [None, 0, float("nan"), -1, "1"])
def test_one_unknown_charge_makes_the_cost_unknown_and_the_total_says_so(inventory, tmp_path, price):
    inventory.prices["iops"] = price
    inventory.change("a-disk", charges=(Charge("ssd", 50), Charge("iops", 100)))

    report = audit(inventory, cache=tmp_path)

    assert costs(report)["a-disk"] is None
    assert (report.summarize().monthly_cost, report.summarize().unpriced) == (70, 1)
    assert report.missing_prices == ("north/disk/iops",)


def test_a_failing_api_is_one_warning_and_no_total_of_zero(inventory, tmp_path):
    inventory.fail("list_prices", UnavailableError("no answer"), times=None)

    report = audit(inventory, cache=tmp_path)

    assert (report.clusters[0].summary.monthly_cost, report.errors) == (None, ())
    assert [each.object for each in report.warnings] == ["fake prices"]
    inventory.clear_faults()
    assert costs(audit(inventory, cache=tmp_path))["a"] == 70


def test_prices_are_cached_for_a_week_and_then_serve_only_while_the_api_fails(inventory, tmp_path):
    clock = FakeClock()
    audit(inventory, cache=tmp_path, clock=clock)
    inventory.prices["small"] = 80
    clock.advance(6 * DAY)
    assert costs(audit(inventory, cache=tmp_path, clock=clock))["a"] == 70
    assert price_calls(inventory) == 2

    clock.advance(2 * DAY)
    inventory.fail("list_prices", UnavailableError("no answer"), times=None)
    report = audit(inventory, cache=tmp_path, clock=clock)
    assert costs(report)["a"] == 70
    assert "expired prices" in report.warnings[0].message

    inventory.clear_faults()
    assert costs(audit(inventory, cache=tmp_path, clock=clock))["a"] == 80


def test_a_damaged_or_unwritable_cache_costs_no_price(inventory, tmp_path):
    (tmp_path / "prices-fake.json").write_bytes(b'{"north/vm/small": \xff')
    assert costs(audit(inventory, cache=tmp_path))["a"] == 70

    report = audit(inventory, cache=tmp_path / "prices-fake.json" / "not-a-folder")
    assert costs(report)["a"] == 70
    assert "--price-cache" in report.warnings[0].message


def test_without_prices_nothing_is_asked_and_every_cost_is_unknown(inventory):
    assert set(costs(audit(inventory)).values()) == {None}
    assert price_calls(inventory) == 0


def test_a_price_file_replaces_the_api_and_a_region_s_price_wins(inventory, tmp_path):
    add_worker(inventory, "b", "old", region="south")
    (tmp_path / "prices.yaml").write_text("vm/small: 10\nsouth/vm/small: 12.5\n")

    found = costs(audit(inventory, auditor={"prices": PriceFile(str(tmp_path / "prices.yaml"))}))

    assert (found["a"], found["b"], found["a-disk"]) == (10, 12.5, None)
    assert price_calls(inventory) == 0


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_price_file_from_windows_is_read(inventory, tmp_path, encoding):
    (tmp_path / "prices.json").write_text('{"vm/small": 10}\r\n', encoding)

    assert costs(audit(inventory, auditor={"prices": PriceFile(str(tmp_path / "prices.json"))}))["a"] == 10


def test_a_price_file_may_price_any_kind_and_a_mistyped_one_is_named(inventory, tmp_path):
    inventory.kinds = (*inventory.kinds, "bucket")
    inventory.add("load-balancer", "ingress", "old", charges=(Charge("classic"),))
    inventory.add("bucket", "backups", "old", charges=(Charge("standard", 100),))
    (tmp_path / "prices.yaml").write_text("load-balancer/classic: 18.25\nbucket/standard: 0.02\nvms/small: 1")

    report = audit(inventory, auditor={"prices": PriceFile(str(tmp_path / "prices.yaml"))})

    assert (costs(report)["ingress"], costs(report)["backups"], costs(report)["a"]) == (18.25, 2, None)
    assert [each.message.partition(",")[0] for each in report.warnings] == ["'vms/small' names no kind"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (None, "cannot be read"),
        ("a: [", "neither YAML nor JSON .*line 1"),
        ("- 1", "not a map"),
        ("m5.large: 1", "not KIND/ITEM"),
        ("vm/small: cheap", "price of vm/small"),
        ("vm/small: -1", "price of vm/small"),
        ("vm/small: .nan", "price of vm/small"),
    ],
)
def test_a_bad_price_file_is_named_with_its_fault(tmp_path, text, cause):
    path = tmp_path / "prices.yaml"
    if text is not None:
        path.write_text(text)
    with pytest.raises(Failure, match=rf"prices\.yaml: .*{cause}"):
        PriceFile(str(path))
