import time
import unicodedata
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from station import tables
from station.errors import StationError
from station.training.data import discover
from station.training.data.clips import excerpt
from station.training.data.dataset import Span, load_dataset
from tests.support.recordings import tone, wav, write
from tests.support.tables import SAVED_AS, saved

BUFO, HYLA = "Bufo bufo", "Hyla meridionalis"
RAVEN = "Selection\tView\tChannel\tBegin Time (s)\tEnd Time (s)\tLow Freq (Hz)\tHigh Freq (Hz)"


def make(root, files):
    """Each name with a text, or with None for 5 s of sound."""
    for name, text in files.items():
        if text is None:
            wav(root / name, np.zeros(40_000), 8000)
        else:
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return root


def labels(root, data=".", **options):
    return {item.path.relative_to(root).as_posix(): item.labels for item in load_dataset(root / data, **options)}


def spans(root, **options):
    return {item.path.relative_to(root).as_posix(): item.spans for item in load_dataset(root, **options)}


def faults(data, **options):
    with pytest.raises(StationError) as caught:
        load_dataset(data, **options)
    return str(caught.value)


def raven(columns, *rows):
    """Rows are written with | for a tab."""
    return "\n".join([f"{RAVEN}|{columns}", *rows]).replace("|", "\t") + "\n"


SOUND = dict.fromkeys(["pond/río 1.wav", "b.wav", "c.wav"])
CLEAN = f"file,labels,unsure,group,fold\npond/río 1.wav,{BUFO},{HYLA},Ann,a\nb.wav,{BUFO};{HYLA},,Bo,b\nc.wav,,,Cy,a\n"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        "sep=;\n" + CLEAN.replace(f"{BUFO};{HYLA}", f'"{BUFO};{HYLA}"').replace(",", ";"),
        "Frogs, spring 2027,,,\n,,,,\n" + CLEAN.replace("\n", "\n\n,,,,\n"),
        CLEAN.replace("file,labels,unsure,group,fold", "File Name,SPECIES,Unsure,Recordist,FOLD").replace(",a", ",A"),
        CLEAN.replace(",", " , ").replace(f"{BUFO};", "bufo\xa0 BUFO ; "),
        CLEAN.replace("pond/río 1.wav", "Pond\\RÍO 1.WAV").replace("b.wav", "b"),
        CLEAN.replace("pond/", "D:\\2027\\pond\\").replace("b.wav", "/Volumes/card/b.wav"),
        unicodedata.normalize("NFD", CLEAN),
        CLEAN.replace("c.wav,,", "c.wav,NA,NA").replace(f"{BUFO};{HYLA}", f'"{BUFO}\n{HYLA}"'),
        CLEAN.replace(f"{BUFO},{HYLA}", f"{BUFO}; {HYLA}?,"),
        CLEAN.replace(f";{HYLA},,Bo,b", f",,Bo,b\nfile,labels,unsure,group,fold\nb.wav,{HYLA}"),
        CLEAN.replace("fold", "fold,notes").replace("Bo,b", "Bo,b,\udcf1"),
    ],
    ids=range(15),
)
def test_a_table_gives_the_same_however_it_was_saved(tmp_path, text):
    make(tmp_path, SOUND | {"t.csv": text.encode(errors="surrogateescape")})
    assert [
        (r.path, r.labels, r.unsure, r.group, r.fold, r.spans, r.seconds) for r in load_dataset(tmp_path / "t.csv")
    ] == [
        (tmp_path / "pond" / "río 1.wav", (BUFO,), (HYLA,), "Ann", "a", None, 5),
        (tmp_path / "b.wav", (BUFO, HYLA), (), "Bo", "b", None, 5),
        (tmp_path / "c.wav", (), (), "Cy", "a", None, 5),
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN.encode("utf-16"), "Save it as UTF-8"),
        (CLEAN.encode("cp1252"), 'line 2: "pond/r\ufffdo 1.wav" has letters in another encoding'),
        (CLEAN.replace(",", ";"), "line 3: more cells than the header has"),
        (CLEAN.replace(f"{BUFO};{HYLA}", f'"{BUFO}, {HYLA}"'), "looks like several labels"),
        (CLEAN.replace("Ann", '"Ann'), "line 2: a quote is not closed"),
        (CLEAN.replace("unsure", "Labels"), 'two columns are headed "labels"'),
        (CLEAN.replace("labels", "frog"), "Give --label-column. It has: file, frog, unsure"),
        (CLEAN.replace("Bo", "ann"), f'The group "Ann" has "{BUFO}" in the folds a, b'),
        (CLEAN + f"b.wav,{BUFO},,Bo,a\n", 'line 5: its file is in fold "b" higher up'),
        (CLEAN.replace("b.wav", "gone/b.wav"), 'line 3: there is no file "gone/b.wav"'),
        ("", "no header with the columns file and labels"),
        ("file,labels\n", "no labelled recordings"),
    ],
    ids=range(12),
)
def test_a_table_that_could_be_misread_is_refused_with_the_cause(tmp_path, text, cause):
    assert cause in faults(make(tmp_path, SOUND | {"t.csv": text}) / "t.csv")


def test_the_label_column_may_be_named(tmp_path):
    make(tmp_path, SOUND | {"t.csv": "file,labels,Latin name\nb.wav,toad,Bufo bufo\n"})
    assert labels(tmp_path, "t.csv", label_column="latin name") == {"b.wav": (BUFO,)}


def test_a_table_may_have_a_row_for_each_call(tmp_path):
    make(
        tmp_path, SOUND | {"recordings.csv": f"file;label;start;end\nb.wav;{BUFO};1,5;2\nb.wav;{HYLA};0,125;3\nc.wav\n"}
    )
    assert spans(tmp_path) == {"b.wav": (Span(HYLA, 0.125, 3), Span(BUFO, 1.5, 2)), "c.wav": None}


def test_label_files_beside_a_tables_recordings_time_its_labels(tmp_path):
    make(tmp_path, SOUND | {"recordings.csv": CLEAN, "b.txt": f"1\t2\t{BUFO}\n", "unlisted.txt": "1\t2\tx\n"})
    recording = load_dataset(tmp_path)[1]
    assert (recording.labels, recording.spans, recording.group) == ((BUFO, HYLA), (Span(BUFO, 1, 2),), "Bo")


def test_folds_are_chosen_by_letter_or_by_name(tmp_path):
    make(tmp_path, SOUND | {"t.csv": CLEAN, "u.csv": CLEAN.replace(",a\n", ",train\n").replace(",b\n", ",test\n")})
    assert list(labels(tmp_path, "t.csv", folds="b")) == list(labels(tmp_path, "u.csv", folds="test")) == ["b.wav"]
    assert len(labels(tmp_path, "t.csv", folds="AB")) == len(labels(tmp_path, "u.csv", folds="train, test")) == 3
    assert '--folds "ac" is not among its folds, which are a, b' in faults(tmp_path / "t.csv", folds="ac")


def test_all_faults_are_reported_at_once(tmp_path):
    table = f"file,labels\ngone.wav,{BUFO}\nb.wav,{BUFO}\nc.wav,{BUFO}\nempty.wav,{BUFO}\npond/río 1.wav,Bufo buf\n"
    make(tmp_path, SOUND | {"t.csv": table, "empty.wav": "", "b.txt": f"1\t7\t{BUFO}\n3\t2\t{BUFO}\n"})
    heading, *lines = faults(tmp_path / "t.csv", min_recordings=2).replace(f"{tmp_path}/", "").split("\n  ")
    assert heading == "t.csv has 5 faults:"
    assert lines == [
        't.csv, line 2: there is no file "gone.wav".',
        "b.txt, line 2: a label cannot run from 3 s to 2 s.",
        "b.txt, line 1: it ends at 7 s, past the end of b.wav at 5 s.",
        "empty.wav: the file is empty.",
        '"Bufo buf" has 1 recording, and a label needs 2. Check its spelling, add recordings, or take it out.',
    ]


def test_a_folder_is_a_label_and_its_subfolders_are_groups(tmp_path):
    names = [
        f"{folder}/{who}/{n}.wav" for folder in (BUFO, "Background") for who in ("Ann", "Bo", "Cy") for n in (1, 2)
    ]
    make(tmp_path, dict.fromkeys([*names, "bufo_bufo/x.WAV"]) | {"README.txt": "Frogs", f"{BUFO}/._1.wav": "junk"})
    recordings = load_dataset(tmp_path)
    assert [item.labels for item in recordings] == [()] * 6 + [(BUFO,)] * 7
    assert {item.group for item in recordings} == {"Ann", "Bo", "Cy", "bufo_bufo/x.WAV"}
    assert len({(item.group, item.fold) for item in recordings}) == 4
    assert {item.fold for item in recordings} == set("abc")
    assert load_dataset(tmp_path, "ab") == [item for item in recordings if item.fold != "c"]


def test_call_types_are_labels_and_spellings_follow_the_known_ones(tmp_path):
    text = "1\t2\tEpidalea calamita:release\n2\t3\tepidalea  calamita : Release\n3\t4\tEPIDALEA CALAMITA\n"
    make(tmp_path, {"a.wav": None, "a.txt": text})
    assert labels(tmp_path, known_labels=["Epidalea calamita"]) == {
        "a.wav": ("Epidalea calamita", "Epidalea calamita: release")
    }


def test_folders_and_label_files_work_together(tmp_path):
    make(tmp_path, dict.fromkeys([f"{BUFO}/{name}.wav" for name in "abcd"] + ["background/e.wav", f"{HYLA}/f.wav"]))
    make(tmp_path / BUFO, {"a.txt": "1\t2\t\n", "b.txt": f"1\t2\t{BUFO}: release\n", "c.txt": f"1\t2\t{HYLA}\n"})
    assert [(item.labels, item.spans) for item in load_dataset(tmp_path)] == [
        ((BUFO,), (Span(BUFO, 1, 2),)),
        ((f"{BUFO}: release",), (Span(f"{BUFO}: release", 1, 2),)),
        ((BUFO, HYLA), (Span(HYLA, 1, 2),)),
        ((BUFO,), None),
        ((HYLA,), None),
        ((), None),
    ]


def test_a_sites_folder_is_no_label_and_its_unlabelled_audio_is_no_background(tmp_path, caplog):
    make(tmp_path, dict.fromkeys(["marsh/a.wav", "marsh/b.wav", "dune/a.wav", "dune/b.wav"]))
    make(tmp_path, {"marsh/a.txt": f"1\t2\t{BUFO}", "dune/a.txt": f"1\t2\t{HYLA}", "dune/b.txt": ""})
    assert [(item.group, item.labels) for item in load_dataset(tmp_path)] == [
        ("dune", (HYLA,)),
        ("dune", ()),
        ("marsh", (BUFO,)),
    ]
    assert "marsh/b.wav" in caplog.text
    assert "quarry: it has no label files" in faults(make(tmp_path, {"quarry/a.wav": None}))


def test_a_selection_listed_under_two_views_counts_once(tmp_path):
    rows = [
        f"1|Waveform 1|1|1.5|2.25|0|4000|{BUFO}",
        "1|Spectrogram 1|1|1.5|2.25|800|1900",
        f"2|Waveform 1|1|3|4|700|1000|{HYLA}",
        f"2|Spectrogram 1|1|3|4|700|1000|{HYLA}",
    ]
    make(tmp_path, {"a.1.wav": None, "a.wav": None, "a.1.Table.1.selections.txt": raven("Species", *rows)})
    assert spans(tmp_path) == {"a.1.wav": (Span(BUFO, 1.5, 2.25, 800, 1900), Span(HYLA, 3, 4, 700, 1000))}


def test_a_table_over_several_files_uses_begin_file_and_file_offset(tmp_path):
    rows = [
        f"1|Spectrogram 1|1|1|2|800|1900|a.wav|a.wav|1|{BUFO}",
        f"2|Spectrogram 1|1|4.5|5.25|800|1900|a.wav|b.wav|4.5|{BUFO}",
        f"3|Spectrogram 1|1|7.5|8|800|1900|B.WAV|B.WAV|2.5|{HYLA}",
    ]
    make(
        tmp_path,
        {"a.wav": None, "b.wav": None, "all.txt": raven("Begin File|End File|File Offset (s)|Annotation", *rows)},
    )
    expected = {
        "a.wav": (Span(BUFO, 1, 2, 800, 1900), Span(BUFO, 4.5, 5, 800, 1900)),
        "b.wav": (Span(BUFO, 0, 0.25, 800, 1900), Span(HYLA, 2.5, 3, 800, 1900)),
    }
    assert spans(tmp_path) == expected
    assert [item.spans for item in load_dataset(tmp_path / "all.txt")] == list(expected.values())
    make(tmp_path, {"all.txt": raven("Begin File|End File|Delta|Annotation", *rows)})
    assert "needs Raven's measurement File Offset" in faults(tmp_path)


def test_begin_path_may_be_another_computers_and_tells_namesakes_apart(tmp_path):
    rows = [
        rf"1|Spectrogram 1|1|1|2|1|2|C:\Users\Ann\dune\a.wav|1|{BUFO}",
        rf"2|Spectrogram 1|1|8|9|1|2|C:\Users\Ann\marsh\a.wav|3|{HYLA}",
    ]
    columns = "Begin Path|File Offset (s)|Species"
    make(tmp_path, {"dune/a.wav": None, "marsh/a.wav": None, "all.txt": raven(columns, *rows)})
    assert spans(tmp_path) == {"dune/a.wav": (Span(BUFO, 1, 2, 1, 2),), "marsh/a.wav": (Span(HYLA, 3, 4, 1, 2),)}
    assert "it could mean" in faults(make(tmp_path, {"all.txt": raven(columns, rows[0].replace("dune", "x"))}))
    assert "no recording" in faults(make(tmp_path, {"all.txt": raven(columns, rows[0].replace("a.wav", "x.wav"))}))


def test_ravens_label_column_is_species_annotation_or_the_one_named(tmp_path):
    make(
        tmp_path,
        {"a.wav": None, "a.txt": raven("Species|Annotation|Frog", f"1|Spectrogram 1|1|1|2|1|2||{BUFO}|{HYLA}")},
    )
    assert labels(tmp_path) == {"a.wav": (BUFO,)}
    assert labels(tmp_path, label_column="frog") == {"a.wav": (HYLA,)}
    assert "Give --label-column. It has: Selection" in faults(tmp_path, label_column="toad")


def test_an_empty_table_is_background_and_decimals_may_follow_commas(tmp_path):
    row = f"1|Spectrogram 1|1|1,250|2,5|1.326,3|3266,5|{BUFO}"
    make(tmp_path, {"a.wav": None, "a.txt": raven("Species|Notes", row), "b.wav": None, "b.txt": raven("")})
    assert spans(tmp_path) == {"a.wav": (Span(BUFO, 1.25, 2.5, 1326.3, 3266.5),), "b.wav": ()}


@pytest.mark.parametrize(
    ("start", "cause"), [("1,250", "decimals or thousands"), ("1.897.648", "not a number"), ("nan", "not a number")]
)
def test_a_doubtful_number_is_refused(tmp_path, start, cause):
    make(tmp_path, {"a.wav": None, "a.txt": raven("Species", f"1|Spectrogram 1|1|{start}|2.5|1|2|{BUFO}")})
    assert f'line 2: start "{start}"' in faults(tmp_path)
    assert cause in faults(tmp_path)


def test_a_chosen_channel_keeps_its_own_selections_and_its_own_sound(tmp_path):
    write(tmp_path / "a.wav", np.stack([tone(3) * 0, tone(3)], axis=1), subtype="FLOAT")
    make(
        tmp_path, {"a.txt": raven("Species", f"1|Spectrogram 1|1|1|2|1|2|{BUFO}", f"2|Spectrogram 1|2|1|2|1|2|{HYLA}")}
    )
    (first,), (second,) = load_dataset(tmp_path, channel=1), load_dataset(tmp_path, channel=2)
    assert (first.labels, second.labels) == ((BUFO,), (HYLA,))
    assert not first.read()[0].any()
    np.testing.assert_array_equal(second.read()[0], tone(3))


def test_audacitys_frequency_rows_point_labels_and_empty_labels(tmp_path, caplog):
    text = f"Pond, by Ann\r\n0,5\t1,5\t{BUFO}\r\n\\\t641,5\t1296,5\r\n2,0\t2,0\t{BUFO}\r\n"
    text += f"\\\t-1,0\t900,0\r\n3,0\t4,0\t\r\n4\t5,04\t{BUFO}"
    make(tmp_path, {"a.wav": None, "a_labels.txt": text, "b.wav": None, "b.txt": f"1\t2\t{HYLA}\n"})
    make(tmp_path, {"c.wav": None, "c.txt": "1\t2\n"})
    first, second = load_dataset(tmp_path)
    assert first.spans == (Span(BUFO, 0.5, 1.5, 641.5, 1296.5), Span(BUFO, 2, 2, None, 900), Span(BUFO, 4, 5))
    assert (first.unsure, second.unsure) == ((HYLA,), ())
    assert "Labels without a name" in caplog.text


@given(st.lists(st.tuples(st.integers(0, 4000), st.integers(0, 1000)), min_size=1, unique=True), st.sampled_from(".,"))
def test_a_label_exported_for_both_raven_and_audacity_counts_once(tmp_path_factory, times, mark):
    cells = [f"{start / 1000:.3f}|{(start + length) / 1000:.3f}".replace(".", mark) for start, length in times]
    files = {
        "a.wav": None,
        "a.txt": "".join(f"{pair}|{BUFO}\n" for pair in cells).replace("|", "\t"),
        "a.selections.txt": raven("Species", *(f"{n}|Spectrogram 1|1|{pair}|||{BUFO}" for n, pair in enumerate(cells))),
    }
    expected = tuple(Span(BUFO, start / 1000, (start + length) / 1000) for start, length in sorted(times))
    assert spans(make(tmp_path_factory.mktemp("both"), files)) == {"a.wav": expected}


def test_a_label_file_that_fits_no_recording_or_no_format_is_a_fault(tmp_path):
    make(tmp_path, {"pond.wav": None, "pond.txt": "toads at 3 s", "pond_2.txt": f"1\t2\t{BUFO}\n"})
    assert "pond.txt: named after pond.wav, but neither" in faults(tmp_path)
    assert "pond_2.txt: there is no recording of that name" in faults(tmp_path)


def test_labels_whose_recording_is_missing_do_not_go_to_another_sites_namesake(tmp_path):
    make(tmp_path, dict.fromkeys(["dune/a.wav", "marsh/b.wav"]) | {"dune/a.txt": "", "marsh/a.txt": f"1\t2\t{BUFO}"})
    assert "marsh/a.txt: there is no recording of that name" in faults(tmp_path)


def test_anurasets_layout_works_through_a_label_map(tmp_path):
    files = {
        "raw_data/INCT4/INCT4_20191005_173000.wav": None,
        "raw_data/INCT17/INCT17_20191005_173000.wav": None,
        "strong_labels/INCT4/INCT4_20191005_173000.txt": "0\t1\tBOAFAB_M\n1\t2\tBOAFAB_H\n2\t3\tPHYCUV_L\n",
        "strong_labels/INCT17/INCT17_20191005_173000.txt": "0\t1\tBIRD\n",
        "species.csv": "FAMILY,SPECIES,CODE\nHylidae,Boana faber,BOAFAB\n,Physalaemus cuvieri,PHYCUV\n,background,BIRD",
    }
    assert 'The code "BOAFAB" comes with a quality grade' in faults(make(tmp_path, files))
    assert [(item.group, item.spans) for item in load_dataset(tmp_path, label_map=tmp_path / "species.csv")] == [
        ("raw_data/INCT17", ()),
        ("raw_data/INCT4", (Span("Boana faber", 0, 1), Span("Boana faber", 1, 2), Span("Physalaemus cuvieri", 2, 3))),
    ]


def test_replays_results_do_not_pass_for_a_persons_labels(tmp_path):
    make(tmp_path / "1", {"a.wav": None, "a.txt": f"1\t2\t{BUFO}", "a.wav.station.txt": f"1\t2\t{HYLA}"})
    make(tmp_path / "2", {f"{BUFO}/a.wav": None, "background/a.wav": None, "background/a.wav.station.txt": "1\t2\tx"})
    assert labels(tmp_path / "1") == {"a.wav": (BUFO,)}
    assert labels(tmp_path / "2") == {f"{BUFO}/a.wav": (BUFO,), "background/a.wav": ()}


def test_data_past_a_limit_is_refused(tmp_path, monkeypatch):
    make(tmp_path, SOUND | {"t.csv": CLEAN})
    monkeypatch.setattr(discover, "MAX_RECORDINGS", 2)
    assert "more than 2 recordings" in faults(tmp_path)
    assert "more than 2 recordings" in faults(tmp_path / "t.csv")
    with (tmp_path / "t.csv").open("wb") as table:
        table.truncate(tables.MAX_BYTES + 1)
    assert "larger than 100 MB" in faults(tmp_path / "t.csv")


def test_the_real_tables_are_read(data):
    europe = load_dataset(data / "europe" / "recordings.csv")
    assert (len(europe), sum(bool(item.labels) for item in europe)) == (647, 87)
    assert sum(bool(item.labels) for item in load_dataset(data / "north-america")) == 52


def test_real_label_files_are_read(data, tmp_path):
    folder = data / "formats" / "labels"
    (spinetail,) = load_dataset(folder / "spinetail.txt")
    assert (len(spinetail.spans), spinetail.spans[0]) == (18, Span("SP", 0.101385, 0.36752, 6441.064453, 12296.577148))
    for table in folder.glob("*.txt"):
        make(tmp_path, {table.name: table.read_bytes()})
        wav(tmp_path / f"{table.name.split('.')[0]}.wav", np.zeros(8000 * 20), 8000)
    found = spans(tmp_path)
    assert found["EmptyExample.wav"] == ()
    assert found["raven_with_Annotation_col.wav"] == (
        Span("CSWA", 1.897648165999982, 4.110570810999974, 1326.3, 3266.5),
    )
    assert len(found["MSD-0003_20180427_2minstart00.wav"]) == 9  # The tenth has no label.


def summary(data, **options):
    return {
        item.path.name: ([(span.label, span.start, span.end) for span in item.spans], item.unchecked)
        for item in load_dataset(data, **options)
    }


@pytest.mark.parametrize("way", SAVED_AS)
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("r1.Table.1.selections.txt", {"r1.wav": ([(HYLA, 1.25, 1.75)], ())}),
        ("kaleidoscope.csv", {"r1.wav": ([(HYLA, 1.25, 1.75)], ((4, 4.4),)), "r2.wav": ([], ())}),
        (
            "one-column-a-species.csv",
            {"r1.wav": ([(HYLA, 0, 3), (BUFO, 3, 5), (HYLA, 3, 5)], ()), "r2.wav": ([], ((3, 5),))},
        ),
    ],
    ids=["raven", "kaleidoscope", "columns"],
)
def test_each_peers_table_gives_its_labels_however_it_was_saved(data, tmp_path, name, expected, way):
    make(tmp_path, {"r1.wav": None, "r2.wav": None})
    table = saved(tmp_path / name, (data / "formats/awkward" / name).read_text(), way)
    options = {"species": HYLA if "selections" in name else None}
    assert summary(table, **options) == summary(tmp_path, **options) == expected


def test_what_nobody_checked_is_neither_a_call_nor_background(data, tmp_path):
    wav(tmp_path / "north/r1.wav", np.zeros(160_000), 8000)
    rows = f'FOLDER,IN FILE,OFFSET,DURATION,MANUAL ID\nnorth,r1.wav,1,1,"{BUFO},{HYLA}"\nnorth,r1.wav,12,1,\n'
    (recording,) = load_dataset(make(tmp_path, {"cluster.csv": rows + "north,unheard.wav,1,1,"}) / "cluster.csv")
    first, second = excerpt(recording, 0, 10), excerpt(recording, 10, 20)
    assert (recording.group, first.labels, first.unsure) == ("north", {BUFO, HYLA}, set())
    assert (second.labels, second.unsure) == (set(), {BUFO, HYLA})


def test_a_raven_table_without_labels_takes_a_species_folder_or_the_option_and_never_a_site(tmp_path):
    table = raven("Delta Time (s)", "1|Spectrogram 1|1|1|2|1|2|1")
    for folder in f"1/{BUFO}/marsh", "2/North pond", "2/south", f"3/marsh/{BUFO}", "4/toads":
        make(tmp_path / folder, {"a.wav": None, "a.Table.1.selections.txt": table})
    make(tmp_path, {"4/Background/a.wav": None})
    for root in "1", f"1/{BUFO}", f"1/{BUFO}/marsh/..", "3":
        assert list(spans(tmp_path / root).values()) == [(Span(BUFO, 1, 2, 1, 2),)]
    assert [item.labels for item in load_dataset(tmp_path / "4")] == [(), ("toads",)]
    assert "Give --species NAME" in faults(tmp_path / "2")
    found = load_dataset(tmp_path / "2", species=HYLA)
    assert [(item.group, item.labels) for item in found] == [("North pond", (HYLA,)), ("south", (HYLA,))]


def test_the_species_option_labels_recordings_that_have_nothing_else(tmp_path):
    make(tmp_path, dict.fromkeys(["a.wav", "Ana/b.wav", "noise/c.wav", f"{HYLA}/d.wav"]))
    assert list(labels(tmp_path, species=BUFO).values()) == [(BUFO,), (BUFO,), (HYLA,), ()]
    assert labels(tmp_path, "a.wav", species="common toad", known_labels=[BUFO]) == {"a.wav": (BUFO,)}


def test_birdnets_training_folders(tmp_path):
    toad, frog = f"{BUFO}_Common Toad", f"{HYLA}_Mediterranean Tree Frog"
    expected = {
        toad: ((BUFO,), ()),
        f"{toad},{frog}": ((BUFO, HYLA), ()),
        f"{frog}, Noise": ((HYLA,), ()),
        f"-{toad}": ((), (HYLA,)),
        **dict.fromkeys(["Noise", "other", "Background", "SILENCE", "Noise_Noise"], ((), ())),
    }
    make(tmp_path, dict.fromkeys(f"{folder}/a.wav" for folder in expected))
    assert {item.path.parent.name: (item.labels, item.unsure) for item in load_dataset(tmp_path)} == expected


def test_anurasets_tables_find_their_clips_and_recordings(tmp_path):
    clips = "sample_name,fname,min_t,max_t,site,date,subset,species_number,BOAFAB,PHYCUV\n"
    clips += "S0.wav,I4_1,0,3,I4,2019-10-05,train,1,1,0\nS1.wav,I7_1,1,4,I7,2019-10-05,test,0,0,0\n"
    weak = "MONITORING_SITE,AUDIO_FILE_ID,SPECIES_BOAFAB,SPECIES_PHYCUV\nI4,I4_2,3,0\n"
    sound = dict.fromkeys(["audio/I4/I4_1_0_3.wav", "audio/I7/I7_1_1_4.wav", "raw/I4/I4_2.wav"])
    make(tmp_path, sound | {"metadata.csv": clips, "weak.csv": weak, "map.csv": "code,label\nBOAFAB,Boana faber"})
    found = load_dataset([tmp_path / "metadata.csv", tmp_path / "weak.csv"], label_map=tmp_path / "map.csv")
    assert [(item.path.stem, item.labels, item.spans, item.group, item.fold) for item in found] == [
        ("I4_1_0_3", ("Boana faber",), None, "I4", "train"),
        ("I7_1_1_4", (), None, "I7", "test"),
        ("I4_2", ("Boana faber",), None, "I4", ""),
    ]


def test_scores_and_remarks_are_not_taken_for_species(tmp_path, caplog):
    make(tmp_path, SOUND | {"t.csv": f",file,{BUFO},{HYLA},rain,by\n0,b.wav,True,NA,1,Ann\n"})
    assert [(item.labels, item.unsure) for item in load_dataset(tmp_path / "t.csv")] == [((BUFO,), (HYLA,))]
    assert "not taken as species: rain" in caplog.text
    make(tmp_path, {"t.csv": f"file,{BUFO}\nb.wav,1\nc.wav,0.87\n"})
    assert 'line 3: "Bufo bufo" is "0.87"' in faults(tmp_path / "t.csv")


def test_several_data_sets_share_spellings_and_counts_and_hold_a_recording_once(tmp_path):
    make(tmp_path, SOUND | {"t.csv": CLEAN, "u.csv": "file,labels,fold\nc.wav,,a\n"})
    make(tmp_path, {"own/bufo_BUFO/x.wav": None, "quiet/background/x.wav": None})
    sets = [tmp_path / name for name in ("t.csv", "u.csv", "own", "quiet")]
    assert [item.labels for item in load_dataset(sets, "a", min_recordings=2)] == [(BUFO,), (), (BUFO,), ()]
    make(tmp_path, {"u.csv": f"file,labels\nc.wav,{BUFO}\n"})
    assert "c.wav is listed twice, with different labels" in faults(sets)


TABLES = [
    CLEAN,
    raven("Begin File|File Offset (s)|Species", f"1|Spectrogram 1|1|1|2|800|1900|b.wav|1|{BUFO}"),
    f"1\t2\t{BUFO}\n\\\t600\t900\n",
    f"FOLDER,IN FILE,CHANNEL,OFFSET,DURATION,MANUAL ID\n,b.wav,0,1,1,{BUFO}\n,b.wav,0,2,1,\n",
    f"file,start_time,end_time,{BUFO}\nb.wav,0,3,1\nc.wav,0,3,0\n",
]
JUNK = st.sampled_from([*'",;\t\n\\/-_?.~:', "1e999", "-1", "..", "9" * 5000, "a " * 3000, "\0"]) | st.text(max_size=3)


@pytest.fixture(scope="module")
def sounds(tmp_path_factory):
    return make(tmp_path_factory.mktemp("fuzz") / "data", SOUND)


@settings(max_examples=150)
@given(
    st.sampled_from(TABLES), st.lists(st.tuples(st.integers(0, 200), st.integers(0, 9), JUNK), min_size=1, max_size=5)
)
def test_a_scrambled_table_is_read_or_refused_at_once(sounds, text, edits):
    for place, length, junk in edits:
        place %= len(text) + 1
        text = text[:place] + junk + text[place + length :]
    began = time.process_time()
    for data in make(sounds, {"b.txt": text}) / "b.txt", sounds:
        with suppress(StationError):
            assert load_dataset(data)
    assert time.process_time() - began < 2
