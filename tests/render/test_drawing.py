import io

import matplotlib
import pytest
from PIL import Image, ImageColor
from sample_reports import ADDED_TOKENS, FIGURES, SHORT_BLOCKS, SPLIT

from nbguard.render.drawing import draw
from nbguard.render.drawing.canvas import BACKGROUND, FAULT, legible
from nbguard.report.figures import Grid, IdRange, Lengths

pytestmark = pytest.mark.filterwarnings("error")


def image_of(figure) -> Image.Image:
    return Image.open(io.BytesIO(draw(figure).png))


def colors(image: Image.Image) -> set[tuple[int, int, int]]:
    return {color for _, color in image.convert("RGB").getcolors(image.width * image.height)}


@pytest.mark.parametrize("name", FIGURES)
def test_a_picture_is_opaque_sharp_bounded_and_not_cut_off(name):
    picture = draw(FIGURES[name])
    image = Image.open(io.BytesIO(picture.png)).convert("RGBA")
    assert image.getextrema()[3] == (255, 255)
    assert image.width == 2 * picture.width
    assert picture.width <= 1400
    assert image.height <= 2 * 260
    right, bottom = image.size
    for edge in [(0, 0, 4, bottom), (right - 4, 0, right, bottom), (0, 0, right, 4), (0, bottom - 4, right, bottom)]:
        assert colors(image.crop(edge)) == {ImageColor.getrgb(BACKGROUND)}


@pytest.mark.parametrize(
    ("faulty", "sound"),
    [
        (SPLIT, Grid(SPLIT.columns, SPLIT.lanes[:1])),
        (SHORT_BLOCKS, Lengths("input_ids", ((256, 9),), 256, "block_size")),
        (ADDED_TOKENS, IdRange("wte", 57, (), 0)),
    ],
)
def test_only_a_fault_is_marked(faulty, sound):
    assert ImageColor.getrgb(FAULT) in colors(image_of(faulty))
    assert ImageColor.getrgb(FAULT) not in colors(image_of(sound))


def test_the_users_style_neither_changes_the_picture_nor_is_changed():
    plain = draw(SPLIT)
    style = {
        "text.usetex": True,
        "text.antialiased": False,
        "font.size": 30,
        "figure.dpi": 20,
        "figure.frameon": False,
        "figure.autolayout": True,
        "patch.linewidth": 6,
        "path.sketch": (5, 20, 2),
        "savefig.transparent": True,
    }
    with matplotlib.rc_context(style):
        assert draw(SPLIT) == plain
        assert {key: matplotlib.rcParams[key] for key in style} == style


def test_dollar_signs_are_not_a_formula():
    formula, letters = (draw(Grid((name,), ())) for name in (r"$\nonsense{$", "twelve chars"))
    assert formula.width == letters.width


def test_characters_that_the_font_lacks_are_written_as_escapes():
    assert legible("é猫\n", 20) == r"é\u732b\n"
