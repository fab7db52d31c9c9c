import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_no_test_imports_from_another_test_module():
    imports = re.compile(r"^\s*(?:from|import) tests\b[\w.]*(?:\.| import )test_", re.MULTILINE)

    assert imports.search("from tests.unit.test_docs import links")
    assert [file.name for file in ROOT.glob("tests/**/*.py") if imports.search(file.read_text())] == []
