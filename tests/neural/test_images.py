import json
import shutil
import struct
import subprocess
import sys
import tracemalloc

import numpy as np
import polars as pl
import pytest
from PIL import Image

import steepest
from steepest import SteepestError
from steepest.cli import images as commands
from steepest.cli.main import main
from steepest.jobs.images.predict import predict_images
from steepest.jobs.images.run import evaluate_images, train_images
from steepest.neural import Dense, Flatten, ImageFiles, Sequential
from steepest.neural.vision.image_files import open_image, read_image

COLOURS = {"red": (200, 40, 40), "green": (40, 200, 40), "<b>蓝": (40, 40, 200)}


def write_folder(root, each=10, seed=0):
    rng = np.random.default_rng(seed)
    for label, colour in COLOURS.items():
        (root / label).mkdir(parents=True)
        for number in range(each):
            pixels = colour + rng.integers(-40, 40, (*rng.integers(12, 40, 2), 3))
            suffix = (".png", ".JPG", ".bmp")[number % 3]
            Image.fromarray(pixels.astype(np.uint8)).save(root / label / f"{number}{suffix}")
    return root


@pytest.fixture(scope="module")
def trained(tmp_path_factory, small_resnet):
    root = write_folder(tmp_path_factory.mktemp("run") / "colours")
    (root / "red" / "empty.png").touch()
    (root / "red" / "cut.jpg").write_bytes((root / "red" / "1.JPG").read_bytes()[:-60])
    for clutter in (".DS_Store", "._1.JPG", "Thumbs.db", "notes.txt"):
        (root / "green" / clutter).write_text("no image")
    result = train_images(root, base=small_resnet, image_size=16)
    return root, result, result.save(root.parent / "out")


def test_every_kind_of_file_gives_the_same_pixels(tmp_path):
    upright = np.full((16, 32), 255, np.uint8)
    upright[:8, :16], upright[8:, :16] = 0, 120
    grey = Image.fromarray(upright)
    exif = Image.Exif()
    exif[0x0112] = 6  # To be turned clockwise for viewing.
    grey.rotate(90, expand=True).save(tmp_path / "turned.jpg", exif=exif, quality=98)
    Image.fromarray(upright.astype(np.uint16) * 257).save(tmp_path / "deep.png")
    ink = np.where(upright == 255, 0, upright)
    Image.fromarray(np.dstack([ink] * 3 + [255 * (upright < 255)]).astype(np.uint8)).save(
        tmp_path / "transparent.png"
    )
    grey.convert("P").save(tmp_path / "palette.gif")
    grey.convert("CMYK").save(tmp_path / "print.tif")
    grey.save(tmp_path / "misnamed.jpg", "PNG")
    for file in tmp_path.iterdir():
        pixels = read_image(file, (16, 32, 3)).astype(int)
        assert np.abs(pixels - upright[..., None]).max() <= 2, file.name


def test_training_scores_unseen_images_and_names_the_unreadable(trained):
    _, result, out = trained
    facts = json.loads((out / "result.json").read_text("utf-8"))
    assert facts["images"] == {"read": 30, "test": 6, "final": 30}
    assert facts["scores"]["accuracy"]["value"] == 1
    assert facts["scores"]["accuracy"]["trivial"] == pytest.approx(1 / 3)
    assert [one["file"][-7:] for one in facts["unreadable"]] == ["cut.jpg", "pty.png"]
    assert [note["message"] for note in facts["notes"]] == [
        "Left out 1 file not named as an image: green/notes.txt."
    ]
    assert "2 unreadable images" in repr(result)


def test_predict_keeps_a_row_for_each_file(trained, tmp_path, capsys):
    root, result, out = trained
    commands.predict(out, [root / "red", root / "<b>蓝" / "0.png"], out=tmp_path / "said.csv")
    said = pl.read_csv(tmp_path / "said.csv")
    assert said["predicted_class"].to_list() == ["red"] * 10 + [None, None, "<b>蓝"]
    assert said["problem"].is_not_null().sum() == 2
    assert "cut.jpg" in capsys.readouterr().err
    files = root / "green"
    assert predict_images(out, root / "gr*").equals(predict_images(out, files))
    np.testing.assert_array_equal(
        steepest.load(out).predict_proba(files), result.model.predict_proba(files)
    )
    with pytest.raises(SteepestError, match=r"empty\.png"):
        predict_images(out, root / "red" / "empty.png")


def test_mistakes_are_shown_as_pictures(trained, tmp_path):
    new = write_folder(tmp_path / "new", each=3, seed=1)
    (new / "<b>蓝" / "0.png").rename(new / "red" / "misfiled.png")
    scores = evaluate_images(trained[2], new)
    assert [(one["file"], one["predicted_class"]) for one in scores.mistakes] == [
        ("red/misfiled.png", "<b>蓝")
    ]
    page = scores.report().to_html()
    assert page.count("data:image/png") == 1
    assert "misfiled.png" in page
    assert "<b>蓝" not in page


def test_copies_stay_on_one_side(trained, tmp_path):
    root = write_folder(tmp_path / "copies", each=5)
    for label in COLOURS:
        shutil.copytree(root / label, root / label / "again")
    tested = train_images(root, base=trained[2]).test
    names = [tested.folder.names[row].replace("again/", "") for row in tested.rows]
    assert len(names) == 6
    assert all(names.count(name) == 2 for name in names)
    with pytest.raises(SteepestError, match="Every image"):
        train_images(root, base=trained[2], test=root)


def test_a_new_network_and_all_layers_of_a_base(trained, tmp_path):
    root, frozen, out = trained
    test = write_folder(tmp_path / "test", each=2, seed=2)
    new = train_images(root, base="none", test=test, epochs=12, image_size=8)
    assert (new.scores["accuracy"].value, len(new.test.rows)) == (1, 6)
    tuned = train_images(root, base=out, layers="all", epochs=2)
    assert tuned.scores["accuracy"].value == 1
    before, after = (result.model.network.get_weights(1)[0] for result in (frozen, tuned))
    assert 0 < np.abs(after - before).max() < 0.01


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (["a.png"], "no subfolder with images"),
        (["cat/a.png", "cat/b.png"], "only the class 'cat'"),
        (["cat/a.png", "dog/b.png"], "none to score on"),
        (["pets/cat/a.png", "pets/dog/b.png"], "seem to be in"),
        (["train/cat/a.png", "test/cat/b.png"], "train with `test="),
    ],
)
def test_other_layouts_are_explained(tmp_path, files, message):
    for shade, name in enumerate(files):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (4, 4), shade).save(tmp_path / name)
    with pytest.raises(SteepestError, match=message):
        train_images(tmp_path, base="none")


def test_the_command_names_its_own_options(trained, tmp_path, capsys):
    arguments = ["train", trained[0], "--from", trained[2], "--flip", "--out", tmp_path]
    with pytest.raises(SystemExit):
        main(list(map(str, arguments)))
    assert capsys.readouterr().err == (
        "Error: --epochs, --flip and --checkpoint apply when all layers are trained. "
        "Add --layers all, or leave them out.\n"
    )


def test_without_pillow_the_job_and_the_model_give_the_install_command(trained):
    script = """
import sys
sys.modules["PIL"] = None
import steepest
for request in ("steepest.train_images(sys.argv[1])", "steepest.load(sys.argv[1])"):
    try:
        eval(request)
    except steepest.SteepestError as error:
        print(error)
"""
    printed = subprocess.check_output([sys.executable, "-c", script, trained[2]], text=True)
    assert printed.count("pip install '.[neural]'") == 2


def test_only_images_are_routed(trained, tmp_path):
    root = str(trained[0])
    for name in ("a.csv", "b.parquet", "plot.png"):
        (tmp_path / name).touch()
    assert commands.image_command_for("train", ["--json", root]) is commands.train
    assert commands.image_command_for("predict", ["m.steepest", "a.JPG"]) is commands.predict
    assert commands.image_command_for("train", [str(tmp_path)]) is None
    assert commands.image_command_for("train", ["--out", root, "table.csv"]) is None


@pytest.mark.parametrize("cache", [False, True])
def test_files_train_like_arrays_without_being_held(trained, cache):
    paths = sorted((trained[0] / "green").glob("[0-9]*")) * 50
    files, y = ImageFiles(paths, (256, 256, 3), cache), np.arange(500) % 10
    expected = Sequential([Flatten(), Dense(1)]).fit(files[:], y, epochs=2, batch_size=4)
    tracemalloc.start()
    model = Sequential([Flatten(), Dense(1)]).fit(files, y, epochs=2, batch_size=4)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert model.history_.loss == pytest.approx(expected.history_.loss, 0.01)
    assert peak < 0.6 * np.prod(files.shape)


@pytest.mark.parametrize(("dtype", "white"), [("f4", 1), ("f4", 1.02), ("i4", 255), ("i4", 300)])
def test_deep_tiffs_keep_their_shades(tmp_path, dtype, white):
    shades = np.arange(256).reshape(16, 16)
    Image.fromarray((shades / 255 * white).round(6).astype(dtype)).save(tmp_path / "a.tif")
    assert np.abs(read_image(tmp_path / "a.tif", (16, 16)) - shades).max() <= 1


@pytest.mark.parametrize("tag", [0x011A, 0x0128])
def test_a_mistyped_exif_tag_spoils_nothing(tmp_path, tag):
    turned, as_text = struct.pack("<HHII", 0x0112, 3, 1, 6), struct.pack("<HHI4s", tag, 2, 3, b"72")
    exif = b"Exif\0\0II*\0\x08\0\0\0\x02\0" + turned + as_text + bytes(4)
    Image.new("RGB", (40, 20)).save(tmp_path / "a.jpg", exif=exif)
    assert open_image(tmp_path / "a.jpg", (40, 40))[0].size == (20, 40)
