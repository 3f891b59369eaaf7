import re
from pathlib import Path

import pytest

from station.daemon.config import KEYS, load_config
from station.errors import StationError
from tests.support import station

ROOT = Path(__file__).parents[2]


@pytest.fixture
def load(tmp_path):
    def load(text, options=None, encoding="utf-8"):
        (tmp_path / "station.toml").write_text(text, encoding)
        return load_config(tmp_path / "station.toml", options)

    return load


def test_options_override_the_environment_which_overrides_the_file(load, monkeypatch):
    monkeypatch.setenv("ANURAN_AUDIO_BLOCK_MS", "100")
    monkeypatch.setenv("ANURAN_AUDIO__DEVICE", "from the environment")
    monkeypatch.setenv("ANURAN_SITE_SPECIES", "Bufo bufo, Hyla meridionalis")
    config = load(
        '[audio]\ndevice = "file"\nblock_ms = 500\nrate = 16000', {"audio": {"device": "option", "rate": None}}
    )
    assert (config.audio.device, config.audio.block_ms, config.audio.rate) == ("option", 100, 16000)
    assert config.site.species == ["Bufo bufo", "Hyla meridionalis"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[audio]\ndevise = "x"', "[audio] devise is not a setting. Did you mean device under [audio]"),
        ('broker = "mqtt://x"', "broker is not a setting. Did you mean broker under [link]"),
        ("[mqtt]", "[mqtt] is not a table of settings"),
        ("[audio]\nblock_ms = 0", "[audio] block_ms: Input should be greater than or equal to 10"),
        ("[audio]\ndevice = 2", "[audio] device: a card's number can change"),
        ('[audio]\ndevice = "hw:1,0"', "[audio] device: a card's number can change"),
        ("[site]\nlatitude = 37,5", "numbers with a point"),
        ("[site]\nlatitude = nan\nlongitude = 0", "[site] latitude: Input should be a finite number"),
        ("[site]\nlatitude = 37.5", "[site]: give both latitude and longitude"),
        ('[site]\ntimezone = "CEST"', '[site] timezone: "CEST" is not the name of a time zone'),
        ('[site]\nhours = "sunset to sunrise"', "need latitude and longitude"),
        ('[site]\nhours = "21:00 to 03:00"', "need a timezone"),
        ("[saved]\nper_night = true", "[saved] per_night: Input should be a valid integer"),
        ('[link]\nstate_dir = "~frogs/x"', "[link] state_dir: "),
        ('[detect]\nthresholds = {"Bufo bufo" = 90}', "[detect] thresholds: Input should be less than 1"),
        ('[audio]\ndevice = "udp://127.0.0.1:5000"', "[audio] device: give a stream as rtsp://"),
        ('[link]\nstation_id = "a/b"', "[link] station_id: "),
    ],
)
def test_a_mistake_is_named_with_its_file(load, text, message):
    with pytest.raises(StationError, match=f"station.toml.*{re.escape(message)}"):
        load(text)


@pytest.mark.parametrize("name", ["ANURAN_AUDIO_BLOCKMS", "ANURAN_BROKER"])
def test_a_mistyped_variable_is_named(load, monkeypatch, name):
    monkeypatch.setenv(name, "1")
    with pytest.raises(StationError, match=f"{name} is not a setting. Did you mean"):
        load("")


@pytest.mark.parametrize(
    "text", ['pasword = "hunter2"', 'password = ["hunter2"]', "password = hunter2", 'broker = "mqt://me:hunter2@x"']
)
def test_a_password_is_not_repeated_in_an_error(load, text):
    with pytest.raises(StationError) as fault:
        load(f"[link]\n{text}")
    assert "hunter2" not in str(fault.value)


@pytest.mark.parametrize("typed", ["1.10", "1e3", "7", "1_0", "0x1F", "2027-04-02"])
def test_a_name_that_looks_like_a_number_stays_as_it_was_typed(load, typed):
    config = load(f"[site]\nname = {typed}\n[link]\nstation_id={typed} # = 1\njournal_mb = 1_000\npassword = {typed}")
    assert config.site.name == config.link.station_id == config.link.password.get_secret_value() == typed
    assert config.link.journal_mb == 1000


def test_thresholds_read_the_same_from_a_table_and_from_the_environment(load, monkeypatch):
    expected = load('[detect.thresholds]\n"Bufo bufo" = 0.9\n"Hyla meridionalis" = 0.8').detect.thresholds
    monkeypatch.setenv("ANURAN_DETECT_THRESHOLDS", "Bufo bufo=0.9, Hyla meridionalis = 0.8")
    monkeypatch.setenv("ANURAN_HOME_ASSISTANT_DISCOVERY", "true")
    assert load("").detect.thresholds == expected == {"Bufo bufo": 0.9, "Hyla meridionalis": 0.8}
    assert load("").home_assistant.discovery


def test_an_updated_copy_keeps_the_rest_and_is_checked_as_a_whole(load):
    config = load('[site]\ntimezone = "UTC"\nhours = "21:00 to 03:00"\nduty_cycle = "1 in 5"\nspecies = "Bufo bufo"')
    updated = config.updated({"site": {"species": None}, "link": {"send": "clips"}})
    assert (updated.site.species, updated.link.send, updated.site.schedule) == ([], "clips", config.site.schedule)
    with pytest.raises(StationError, match="need latitude and longitude"):
        config.updated({"site": {"hours": ["sunset to sunrise"]}})


def test_a_file_saved_by_notepad_reads_the_same(load):
    assert load('[audio]\r\ndevice = "Micrófono"\r\n', encoding="utf-8-sig").audio.device == "Micrófono"


def test_a_sites_name_pasted_from_a_document_is_the_same_name(load):
    assert load('[site]\nname = " Laguna\xa0Don\u0303ana"').site.name == "Laguna Doñana"


def test_relative_paths_start_at_the_file(load, tmp_path):
    assert load('[link]\nstate_dir = "state"').state_dir == tmp_path / "state"


def test_only_a_run_with_a_broker_a_state_folder_or_a_unit_keeps_a_journal(load, monkeypatch):
    assert load("").state_dir is None
    assert load('[link]\nbroker = "mqtt://127.0.0.1"').state_dir
    monkeypatch.setenv("STATE_DIRECTORY", "/var/lib/anuran-station")
    assert load("").state_dir == Path("/var/lib/anuran-station")


def test_the_example_is_valid_as_it_is_and_with_every_line_in_use(load):
    example = (ROOT / "deploy" / "station.toml").read_text()
    assert load(example).audio.block_ms == 800
    assert len(load(re.sub(r"(?m)^# (\w+ = )", r"\1", example)).site.hours) == 2


def test_every_setting_is_documented():
    page = (ROOT / "docs" / "reference" / "configuration.md").read_text()
    assert [key for keys in KEYS.values() for key in keys if f"`{key}`" not in page] == []


def test_run_reports_a_bad_option_in_one_line():
    done = station("run", "--block-ms", 5, check=False)
    assert done.returncode == 1 and done.stderr == "Error: --block-ms: Input should be greater than or equal to 10.\n"
