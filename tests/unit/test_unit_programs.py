"""Runs each cmocka program, which `make unit-tests` builds under ASan and UBSan."""

import pytest

from harness import BUILD, ROOT, execute

NAMES = sorted(source.stem for source in (ROOT / "tests" / "unit").glob("test_*.c"))


@pytest.mark.parametrize("name", NAMES)
def test_unit_program(name):
    result = execute(BUILD / "unit" / name, status=None, errors="replace")
    assert result.returncode == 0, result.stdout + result.stderr
