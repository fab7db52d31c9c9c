import time


def eventually(condition, what="", timeout=90):
    """Waits until `condition()` is truthy, and returns it. `what` may be a callable, for the failure."""
    deadline = time.monotonic() + timeout
    pause = 0.01
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"never happened: {what() if callable(what) else what or condition}")
        time.sleep(pause)
        pause = min(0.2, pause * 1.5)
    return result
