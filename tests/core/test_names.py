"""A reader who searches for a class finds exactly one."""

import re
from collections import Counter
from pathlib import Path

import pratique


def test_no_class_name_occurs_twice():
    sources = (file.read_text() for file in Path(pratique.__file__).parent.rglob("*.py"))
    names = Counter(name for text in sources for name in re.findall(r"(?m)^ *class (\w+)", text))

    assert len(names) > 100
    assert [name for name, count in names.items() if count > 1] == []
