import pytest

from station.daemon.health import sensors
from station.daemon.health.sensors import Sensor, read_temperature, read_voltage

W1_SLAVE = "72 01 4b 46 7f ff 0e 10 57 : crc=57 {}\n72 01 4b 46 7f ff 0e 10 57 t=23125\n"


def sensor(folder, read, name, text):
    (folder / "28-0316a2").mkdir()
    (folder / "28-0316a2" / name).write_text(text)
    made = Sensor(read, folder / "28-*" / name)
    made.poll()
    return made


@pytest.mark.parametrize(
    ("read", "name", "text", "value"),
    [
        (read_temperature, "temperature", "-1250\n", -1.2),
        (read_temperature, "temp1_input", "0\n", 0),
        (read_temperature, "w1_slave", W1_SLAVE.format("YES"), 23.1),
        (read_voltage, "voltage_now", "12640000\n", 12.64),
        (read_voltage, "in1_input", "12640\n", 12.64),
    ],
)
def test_sysfs_files_are_read_in_their_units(tmp_path, read, name, text, value):
    assert sensor(tmp_path, read, name, text).value == value


@pytest.mark.parametrize("text", ["85000\n", "", "nan", "14.5", W1_SLAVE.format("NO")])
def test_a_failed_reading_is_a_problem_and_no_temperature(tmp_path, text):
    failed = sensor(tmp_path, read_temperature, "w1_slave", text)
    assert failed.value is None and "w1_slave" in failed.problem


def test_a_lost_sensors_last_reading_expires(tmp_path, monkeypatch):
    lost = sensor(tmp_path, read_temperature, "temperature", "14000")
    (tmp_path / "28-0316a2" / "temperature").unlink()
    lost.poll()
    assert lost.value == 14 and "matches no files" in lost.problem
    monkeypatch.setattr(sensors, "STALE_SECONDS", 0)
    assert lost.value is None
