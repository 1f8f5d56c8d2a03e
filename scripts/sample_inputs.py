# /// script
# requires-python = ">=3.14"
# dependencies = ["mlxtend>=0.25", "pillow", "scikit-learn"]
# ///
"""Draw the pictures in models/samples: `uv run scripts/sample_inputs.py`."""

import numpy as np
from PIL import Image, ImageDraw

from sample_data import MODELS, SCENE_SIZE


def draw_seven() -> Image.Image:
    """One dark pen stroke on white, drawn large and then reduced to smooth its edges."""
    image = Image.new("L", (448, 448), "white")
    stroke = [(122, 122), (170, 108), (250, 110), (328, 100), (290, 170), (250, 250), (206, 366)]
    pen = ImageDraw.Draw(image)
    pen.line(stroke, fill="black", width=38, joint="curve")
    for end in (stroke[0], stroke[-1]):
        pen.circle(end, 18, fill="black")
    return image.reduce(4)


def draw_shapes() -> Image.Image:
    """One shape of each class on a gradient."""
    corners = np.array([[(236, 240, 244), (214, 226, 240)], [(222, 230, 222), (200, 212, 230)]], np.uint8)
    image = Image.fromarray(corners).resize((SCENE_SIZE, SCENE_SIZE), Image.Resampling.BILINEAR)
    pen = ImageDraw.Draw(image)
    pen.circle((26, 27), 17, fill="crimson")
    pen.regular_polygon((69, 33, 20), 4, rotation=20, fill="royalblue")
    pen.regular_polygon((43, 70, 21), 3, rotation=-12, fill="seagreen")
    return image


def main() -> None:
    folder = MODELS / "samples"
    folder.mkdir(exist_ok=True)
    draw_seven().save(folder / "digit.png")
    draw_shapes().save(folder / "shapes.png")


if __name__ == "__main__":
    main()
