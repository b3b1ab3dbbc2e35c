import json
from pathlib import Path

from twin.messages.asyncapi import describe_interface


def test_the_published_file_is_current():
    published = json.loads((Path(__file__).parents[2] / "docs" / "asyncapi.json").read_text())
    assert published == describe_interface(), "python -m twin.messages.asyncapi > docs/asyncapi.json"
