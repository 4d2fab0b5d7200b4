import subprocess
import sys

import psutil

from tests.rig.waiting import wait_until

CONTROLLER = """
import os, time
from skyiac.controller.forking import Forker, StepLostError

def endpoint(interrupted):
    import botocore.session
    return botocore.session.Session().create_client("sts", "us-east-1", aws_access_key_id="a",
        aws_secret_access_key="b").meta.endpoint_url
def waits(interrupted): return interrupted.wait(60)
def dies(interrupted): os.kill(os.getpid(), 9)
def breaks(interrupted): 1 / 0
def stays(interrupted): print(os.getpid(), os.getppid(), flush=True); time.sleep(600)

forker = Forker()
for url in ("http://127.0.0.1:1", "http://127.0.0.1:2"):
    with forker.start({"AWS_ENDPOINT_URL": url, "HOME": "/nowhere"}, endpoint) as step:
        assert step.result() == url
with forker.start({}, waits) as step:
    step.interrupt()
    assert step.result()
for action, told in (dies, ""), (breaks, "ZeroDivisionError: division by zero"):
    with forker.start({}, action) as step:
        try:
            step.result()
        except StepLostError as error:
            assert str(error).strip().rpartition("\\n")[2] == told
        else:
            raise AssertionError
with forker.start({}, stays) as step:
    step.result()
"""


def test_an_sdk_sees_its_own_steps_environment_and_no_step_outlives_the_controller():
    with subprocess.Popen([sys.executable, "-c", CONTROLLER], stdout=subprocess.PIPE) as controller:
        step, forker = (psutil.Process(int(pid)) for pid in controller.stdout.readline().split())
        controller.kill()
        assert controller.stdout.read() == b""  # each of them had it open
    wait_until(
        lambda: not any(p.is_running() and p.status() != "zombie" for p in (step, forker)), "their end"
    )
