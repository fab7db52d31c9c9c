import sys

import pytest

from mcm.cli.output import table, wide_tables

HEADER = ("VM", "REASON", "SIZE", "WHY")
WHY = "no Machine claims it, but its Node ip-10-0-0-1.eu-west-1 is Ready"
AWS = "aws:///eu-west-1/i-0123456789abcdef0"
AZURE = (
    "azure:///subscriptions/0000/resourceGroups/my-group/providers/Microsoft.Compute/virtualMachines/web-1"
)


@pytest.fixture
def show(monkeypatch, capsys):
    def print_table(columns, vm=AWS, *, terminal=True):
        monkeypatch.setenv("COLUMNS", str(columns))
        monkeypatch.setattr(sys.stdout, "isatty", lambda: terminal)
        table(HEADER, [(vm, "LiveNode", "", WHY)])
        return capsys.readouterr().out.splitlines()

    return print_table


def test_a_long_last_column_wraps_in_place(show):
    assert show(90) == [
        "VM                                    REASON    SIZE  WHY",
        "aws:///eu-west-1/i-0123456789abcdef0  LiveNode  -     no Machine claims it, but its Node",
        "                                                      ip-10-0-0-1.eu-west-1 is Ready",
    ]


def test_columns_that_do_not_fit_go_below_their_row(show):
    assert show(44) == [
        "VM",
        "aws:///eu-west-1/i-0123456789abcdef0",
        "    REASON: LiveNode",
        "    WHY: no Machine claims it, but its Node",
        "      ip-10-0-0-1.eu-west-1 is Ready",
    ]


@pytest.mark.parametrize("vm", [AWS, AZURE])
def test_at_every_width_no_word_is_lost_or_cut_and_only_an_id_overflows(show, vm):
    for columns in range(30, 200):
        lines = show(columns, vm)

        assert {vm, "LiveNode", *WHY.split()} <= set(" ".join(lines).split())
        assert [line for line in lines if len(line) > columns] in ([], [vm])


def test_a_row_stays_one_line_in_a_pipe_and_with_wide(show):
    piped = show(40, terminal=False)
    with wide_tables(True):
        wide = show(40)

    assert piped[1:] == wide[1:] == [f"{AWS}  LiveNode  -     {WHY}"]
