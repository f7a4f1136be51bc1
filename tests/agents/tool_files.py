import io

from django.core.files.base import ContentFile
from PIL import Image

from agentenkit import Agent, ToolResult, tool


@tool
def draw(final: bool = False) -> ToolResult:
    chart = io.BytesIO()
    Image.linear_gradient("L").resize((480, 200)).save(chart, "PNG")
    files = {"chart.png": chart.getvalue(), "sales.csv": b"city\nBonn", "note.wav": b"RIFF\0\0\0\0WAVE\0\1\2\3"}
    return ToolResult("Sales by city.", files=[ContentFile(data, name) for name, data in files.items()], final=final)


class Painter(Agent):
    name = "files_painter"
    tools = [draw]


class Analyst(Agent):
    name = "files_analyst"
    access = "users"
    tools = [draw, Painter]
