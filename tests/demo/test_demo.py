import re
import signal
import subprocess

import httpx

from station.demo import pond
from tests.support import STATION


def test_the_demo_hears_both_toads_and_serves_its_pages_until_stopped():
    with subprocess.Popen(
        [*STATION, "demo", "--stay"], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as demo:
        try:
            said = ""
            while "Ctrl-C" not in said and (line := demo.stdout.readline()):
                said += line
            assert re.findall(r"vote: (.*)", said) == [
                "nothing",
                pond.MIDWIFE,
                pond.NATTERJACK,
                f"{pond.MIDWIFE}, {pond.NATTERJACK}",
            ], said
            with httpx.Client(base_url=re.search(r"http://\S+", said)[0], trust_env=False) as client:
                assert {call["label"] for call in client.get("api/calls").json()} == {pond.MIDWIFE, pond.NATTERJACK}
                assert "simulated-season" in client.get("season").text
                queue = client.get("api/queue", params={"limit": 20}).json()["items"]
                assert {item["call"]["site"] for item in queue} == {"simulated-season", "synthetic-pond"}
        finally:
            demo.send_signal(signal.SIGINT)
        assert (demo.communicate(timeout=60)[0], demo.returncode) == ("", 0)
