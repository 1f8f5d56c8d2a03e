"""Files as people save them, to tensors and to names."""

import itertools

import numpy as np
import pytest
import soundfile
from PIL import Image, ImageOps

from cldelegate.media.inputs import Source, read_inputs
from cldelegate.media.labels import Labels
from cldelegate.media.ports import Port
from cldelegate.schema.metadata import Normalization, TensorMetadata

PIXELS = np.random.default_rng(0).integers(0, 4, (30, 40, 3), np.uint8) * 85  # few enough colours for a palette
PHOTO, GREY = Image.fromarray(PIXELS), Image.fromarray(PIXELS[..., 0])
CENTRED = Normalization((127.5,), (127.5,))


def port(shape, dtype="float32", *quantization, **settings):
    return Port("x", shape, np.dtype(dtype), *quantization, **settings)


def read(path, wanted, **settings):
    return read_inputs([Source(path)], [wanted], **settings)["x"].array


@pytest.fixture
def saved(tmp_path):
    def save(name, content, **settings):
        path = tmp_path / name
        if isinstance(content, Image.Image):
            content.save(path, **settings)
        elif isinstance(content, np.ndarray):
            np.save(path, content)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


def turned(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return {"exif": exif}


@pytest.mark.parametrize(
    ("original", "name", "copy", "settings"),
    [
        (PHOTO, "a.BMP", PHOTO, {}),
        (PHOTO, "a.webp", PHOTO, {"lossless": True}),
        (PHOTO, "alpha.png", PHOTO.convert("RGBA"), {}),
        (PHOTO, "palette.gif", PHOTO.quantize(), {}),
        (PHOTO, "cmyk.TIFF", PHOTO.convert("CMYK"), {}),
        (PHOTO, "turned.png", PHOTO.transpose(Image.Transpose.ROTATE_90), turned(6)),
        (PHOTO, "turned.tif", PHOTO.transpose(Image.Transpose.ROTATE_90), turned(6)),
        (PHOTO, "mirrored.png", PHOTO.transpose(Image.Transpose.FLIP_LEFT_RIGHT), turned(2)),
        (GREY, "rgb.png", GREY.convert("RGB"), {}),
        (GREY, "alpha.png", GREY.convert("LA"), {}),
        (GREY, "wide.png", Image.fromarray(PIXELS[..., 0].astype(np.uint16) * 257), {}),
        (GREY, "wide.tif", Image.fromarray(PIXELS[..., 0].astype(np.uint16) * 257), {}),
        (GREY, "wide.pgm", Image.fromarray(PIXELS[..., 0].astype(np.uint16) * 257), {}),
    ],
)
@pytest.mark.parametrize("shape", [(1, 7, 6, 3), (1, 24, 24, 1)])
def test_lossless_copies_give_one_tensor(saved, original, name, copy, settings, shape):
    wanted = read(saved("original.png", original), port(shape, "uint8"))
    np.testing.assert_array_equal(read(saved(name, copy, **settings), port(shape, "uint8")), wanted)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_as_pillow_has_it_at_any_size(saved, orientation):
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (60, 84, 3), np.uint8))
    tagged = saved("tagged.jpg", noise, **turned(orientation))
    upright = saved("upright.png", ImageOps.exif_transpose(Image.open(tagged)))
    for rows, columns in itertools.product((2, 5, 7, 10, 14, 21, 50), repeat=2):
        wanted = port((rows, columns, 3), "uint8")
        np.testing.assert_array_equal(read(tagged, wanted), read(upright, wanted))


def test_images_follow_the_layout_of_the_input(saved):
    path = saved("a.png", PHOTO)
    np.testing.assert_array_equal(read(path, port((1, 3, 30, 40), "uint8"))[0], PIXELS.transpose(2, 0, 1))
    np.testing.assert_array_equal(read(path, port((1, 30, 40, 3), "uint8"), bgr=True)[0], PIXELS[..., ::-1])
    np.testing.assert_array_equal(read(path, port((1, 1, 1, 3), "uint8", free_axes=(0, 1, 2)))[0], PIXELS)
    np.testing.assert_array_equal(read(path, port((1, PIXELS.size), "uint8"))[0], PIXELS.ravel())


def test_colours_under_transparency_play_no_part(saved):
    hidden = Image.fromarray(np.dstack([PIXELS, np.zeros((30, 40), np.uint8)]))
    assert (read(saved("a.png", hidden), port((1, 8, 8, 3), "uint8")) == 255).all()


@pytest.mark.parametrize(
    ("dtype", "quantization", "stated", "wanted"),
    [
        ("float32", (), CENTRED, (PIXELS - 127.5) / 127.5),
        ("int8", (1 / 100, 0), CENTRED, np.round((PIXELS - 127.5) / 1.275)),
        ("int8", (1 / 255, -128), None, PIXELS - 128.0),
        ("uint8", (1 / 128, 128), CENTRED, PIXELS),
        ("uint8", (1 / 100, 128), CENTRED, np.round((PIXELS - 127.5) / 1.275) + 128),
    ],
)
def test_pixels_are_scaled_as_the_model_says(saved, dtype, quantization, stated, wanted):
    described = port((30, 40, 3), dtype, *quantization, metadata=TensorMetadata(normalization=stated))
    np.testing.assert_allclose(read(saved("a.png", PHOTO), described), wanted, rtol=1e-6)


def test_unknown_scaling_is_asked_for(saved):
    with pytest.raises(ValueError, match="--mean and --std"):
        read(saved("a.png", PHOTO), port((1, 8, 8, 3)))


@pytest.mark.parametrize(
    "text",
    [
        "0.5 -1.25 1200.5 3 1e-3 -7",
        "\ufeffExport\r\n\r\na,b,c\r\n0.5,-1.25,1200.5\r\n3,0.001,-7\r\n",
        "0,5;-1,25;1200,5\n3;0,001;-7\n",
        "0,5\n-1,25\n1200,5\n3\n0,001\n-7\n",
        "# made by hand\n[[0.5, \N{MINUS SIGN}1.25, 1200.5], [3, .001, -7]]",
    ],
)
def test_numbers_in_text(saved, text):
    wanted = np.float32([[[0.5, -1.25, 1200.5], [3, 0.001, -7]]])
    np.testing.assert_array_equal(read(saved("a.csv", text), port((1, 2, 3))), wanted)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", "1,2,3\n4,n/a,6", "line 2: 'n/a'"),
        ("a.csv", "1,2,3\n4,#DIV/0!,6", "line 2: '#DIV/0!'"),
        ("a.csv", "1,2,3\n4,,6", "line 2 has 2"),
        ("a.csv", "1,2\n3,4\n5,6", "other way round"),
        ("a.csv", "1,234;2;3\n4;5;6", "decimals or thousands"),
        ("a.txt", "1 2 3 4 5 6".encode("utf-16"), "UTF-8"),
        ("a.npy", np.zeros((3, 2)), r"shape is \[3, 2\]"),
        ("a.npy", np.array([{}] * 6), "pickled"),
        ("a.npz", b"PK\x03\x04", "damaged"),
        ("a.bin", bytes(5), "holds 5.* needs 24"),
        ("a.png", b"<html>", "not an image"),
        ("a.wav", b"RIFF", "not a readable sound"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(saved, name, content, cause):
    with pytest.raises(ValueError, match=f"{name}: .*{cause}"):
        read(saved(name, content), port((1, 2, 3)))


def test_quantized_inputs_take_stored_or_real_values(saved):
    quantized = port((1, 3), "int8", 0.5, 10)
    assert read(saved("a.npy", np.int8([1, 2, 3])), quantized).tolist() == [[1, 2, 3]]
    assert read(saved("a.npy", np.float32([1, 2, 3])), quantized).tolist() == [[12, 14, 16]]
    assert read(saved("a.txt", "0.5 1 -1.25"), quantized).tolist() == [[11, 12, 7]]
    assert read(saved("a.txt", "-128 0 127"), quantized).tolist() == [[-128, 0, 127]]
    with pytest.raises(ValueError, match="stored or real"):
        read(saved("a.txt", "1 2 3"), quantized)


def test_a_file_sets_the_sizes_that_the_model_leaves_open(saved):
    assert read(saved("a.txt", "1 2 3 4"), port((1, 1, 1), free_axes=(1,))).shape == (1, 4, 1)
    assert read(saved("a.npy", np.zeros((5, 3))), port((1, 3), free_axes=(0,))).shape == (5, 3)


@pytest.mark.parametrize("subtype", ["PCM_U8", "PCM_16", "PCM_24", "FLOAT"])
def test_sound_is_mixed_and_padded(tmp_path, subtype):
    soundfile.write(tmp_path / "a.WAV", np.tile([0.5, 0.0], (6, 1)), 8000, subtype)
    assert read(tmp_path / "a.WAV", port((1, 8))).tolist() == [[0.25] * 6 + [0, 0]]
    with pytest.raises(ValueError, match=r"8000 Hz.*16000 Hz"):
        read(tmp_path / "a.WAV", port((1, 8), metadata=TensorMetadata(sample_rate=16000)))


@pytest.mark.parametrize(
    "text",
    [
        "cat\nsea lion\ndog, hound",
        "\ufeffcat\r\nsea\N{NO-BREAK SPACE}lion  \r\ndog, hound\r\n\r\n",
        "# pets\ncat # purrs\nsea lion\ndog, hound\n\nand 255 is ignored\nin training\n",
        "background\ncat\nsea lion\ndog, hound",
        "2  dog, hound\n0  cat\n1  sea lion",
        "Pets\n1. cat\n2. sea lion\n3. dog, hound\nThat is all.",
        'name;id;legs\ncat;0;4\nsea lion;1;0\n"dog, hound";2;4',
        '["cat", "sea lion", "dog, hound"]',
        "{0: 'cat',\n 1: 'sea lion',\n 2: 'dog, hound'}",
    ],
)
def test_label_files(text):
    assert Labels.parse(text.encode(), "labels").for_classes(3) == {0: "cat", 1: "sea lion", 2: "dog, hound"}


@pytest.mark.parametrize(
    ("text", "named"),
    [("a\nb\nc", 3), ("a\nb\nc\n\na remark", 3), ("0 a\n1 b\n2 c\na remark", 3), ("a\nb\nc\nd\ne", 5)],
)
def test_labels_never_shift(text, named):
    with pytest.raises(ValueError, match=f"names {named} classes, but the model has 4"):
        Labels.parse(text.encode(), "labels").for_classes(4)


def test_a_name_may_start_with_a_number():
    assert Labels.parse(b"1 euro\n2 euros\n10 euros", "labels").for_classes(3)[2] == "10 euros"
