"""Detects that the process has run out of file descriptors, so that an error can name the true cause."""

import os

from mcm.errors import was_out_of_files


def is_out_of_files(error: BaseException) -> bool:
    """Whether a lack of descriptors caused `error`, or there is such a lack right now.

    The second check is needed because the resolver and OpenSSL can drop the error number.
    """
    try:
        os.close(os.open(os.devnull, os.O_RDONLY))
    except OSError as refusal:
        return was_out_of_files(refusal)
    return was_out_of_files(error)
