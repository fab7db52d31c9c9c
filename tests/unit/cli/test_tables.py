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


def test_a_cell_is_never_read_as_markup(show):
    assert show(70, "[red]x[/red]:smile:")[1].startswith("[red]x[/red]:smile:  LiveNode")


@pytest.mark.parametrize("vm", [AWS, AZURE])
def test_at_every_width_no_word_is_lost_or_cut_and_only_whole_rows_overflow(show, vm):
    for columns in range(30, 200, 3):
        lines = show(columns, vm)

        assert {vm, "LiveNode", *WHY.split()} <= set(" ".join(lines).split())
        assert max(map(len, lines)) <= columns or lines == show(columns, vm, terminal=False)


def test_a_row_stays_one_line_in_a_pipe_and_with_wide(show):
    piped = show(40, terminal=False)
    with wide_tables(True):
        wide = show(40)

    assert piped[1:] == wide[1:] == [f"{AWS}  LiveNode  -     {WHY}"]
