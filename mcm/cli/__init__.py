"""The command line: it parses flags and prints results. `commands.py` lists the commands.

This module imports almost nothing, so that `main` can handle Ctrl-C and errors during the other imports.
"""

import errno
import gc
import os
import signal
import sys


def main() -> None:
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, exit_at_once)
    gc.disable()  # imports make no garbage worth the search; the command enables it again
    for stream in filter(None, (sys.stdout, sys.stderr)):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    from mcm.errors import OUT_OF_FILES, explain
    from mcm.runtime.descriptors import is_out_of_files
    from mcm.text import printable

    try:
        from mcm.cli.root import RootCommand

        RootCommand()(prog_name="mcm")
    except BrokenPipeError:  # as with `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except Exception as error:
        # A shared library that cannot be opened is reported in words only.
        unloadable = isinstance(error, ImportError) and os.strerror(errno.EMFILE) in str(error)
        cause = OUT_OF_FILES if unloadable or is_out_of_files(error) else explain(error)
        print(printable(f"error: {cause}"), file=sys.stderr)
        sys.exit(1)


def exit_at_once(number: int, frame: object) -> None:
    """Handle Ctrl-C before and after a command, when there is nothing to clean up.

    A KeyboardInterrupt would not do, because an import can swallow it, print it or wrap it in another error.
    """
    os._exit(128 + number)
