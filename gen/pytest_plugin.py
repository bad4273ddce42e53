"""What pytest loads in every run, so it imports nothing more until --specgen is given."""

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("specgen").addoption(
        "--specgen", action="store_true", help="collect each case and variant of a spec as a test"
    )


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("specgen"):
        for name in ("turns", "collecting"):
            config.pluginmanager.import_plugin(f"specgen.testing.{name}")
