from tests.ci.conftest import run_pytest
from tests.interop.conftest import server

__all__ = ["run_pytest", "server"]
