import hypothesis
import pytest

pytest.register_assert_rewrite("harness")
from harness import Lab  # noqa: E402
from scripted_model import Say, ScriptedModel  # noqa: E402

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session")
def host(tmp_path_factory):
    host = Lab(tmp_path_factory.mktemp("host"))
    yield host
    host.close()


@pytest.fixture
def lab(tmp_path, request):
    marker = request.node.get_closest_marker("daemon")
    shared = marker and marker.kwargs["shared"]
    lab = Lab(tmp_path, request.getfixturevalue("host") if shared else None)
    yield lab
    lab.close()


@pytest.fixture
def model():
    """A scripted server whose replies, by default, are programs that score 1, 2, 3 and so on."""
    with ScriptedModel(lambda request: Say(f"Up.\n```python\n{request.number}\n```")) as server:
        yield server
