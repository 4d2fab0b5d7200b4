import shutil
import time


def wait_until(condition, what, seconds=60, pause=0.02):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(pause)
    return result


def lose_folder(folder):
    """Delete it under a program that runs there, and may write another file meanwhile."""
    assert folder.is_dir()
    wait_until(lambda: shutil.rmtree(folder, ignore_errors=True) or not folder.exists(), f"{folder} to go")
