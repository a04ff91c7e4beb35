"""A step's shapes as static HTML."""

from nbguard.render.views import render_view
from nbguard.report import shapes_text
from nbguard.report.shapes import StepShapes
from nbguard.report.shapes_table import ShapesTable


def shapes_html(shapes: StepShapes, table: ShapesTable) -> str:
    return render_view("shapes.html", shapes=shapes, table=table, words=shapes_text)
