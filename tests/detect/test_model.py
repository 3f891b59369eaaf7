import os
import subprocess
import sys

PROGRAM = """
import os, time
from station.detect.detector import Model, warm_up
warm_up(Model.load())
time.sleep(0.5)
print(len(os.listdir("/proc/self/task")))
"""


def test_running_a_model_starts_no_thread_and_leaves_no_device_id(tmp_path):
    # onnxruntime keeps its telemetry off where it sees CI's variables, so none is passed on.
    environment = {"HOME": str(tmp_path), "OPENBLAS_NUM_THREADS": "1", "PATH": os.environ["PATH"]}
    threads = subprocess.check_output([sys.executable, "-c", PROGRAM], env=environment, text=True)
    assert int(threads) == 1
    assert list(tmp_path.iterdir()) == []
