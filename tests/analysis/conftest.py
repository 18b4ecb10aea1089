import pytest

from tests.analysis.quiz import Quiz


@pytest.fixture
def quiz(project, server):
    return Quiz(project, server)
