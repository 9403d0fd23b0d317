import random
import signal

import hypothesis
import pytest

pytest.register_assert_rewrite("harness", "workload")
from harness import Lab  # noqa: E402
from scripted_model import Say, ScriptedModel  # noqa: E402

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")
hypothesis.settings.register_profile("long", derandomize=False, max_examples=3000)


def pytest_configure():
    # A background job or `nohup` ignores these, and so would the processes that tests send them to.
    for number in signal.SIGINT, signal.SIGHUP:
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)  # Unlike SIG_IGN, a handler is not inherited.


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="run the long form of tests/chaos")
    parser.addoption("--seed", type=int, default=0, help="for the random choices in tests/chaos")


def pytest_collection_modifyitems(config, items):
    if config.getoption("--long"):  # The soak takes longest, so it starts first.
        items.sort(key=lambda item: item.path.name != "test_soak.py")
    else:
        items[:] = [item for item in items if not item.get_closest_marker("long_only")]


def pytest_terminal_summary(terminalreporter):
    for report in terminalreporter.getreports("passed"):
        for name, figure in report.user_properties:
            terminalreporter.write_line(f"{name}: {figure}")


@pytest.fixture
def chance(request):
    """Random choices that follow from `--seed` and the test's name alone."""
    return random.Random(f"{request.config.getoption('--seed')}/{request.node.name}")


@pytest.fixture(scope="session")
def host(tmp_path_factory):
    host = Lab(tmp_path_factory.mktemp("host"))
    yield host
    host.close()


@pytest.fixture(scope="session")
def host_without_namespaces(tmp_path_factory):
    host = Lab(tmp_path_factory.mktemp("host"), namespaces=False)
    yield host
    host.close()


@pytest.fixture
def namespaces():
    """Whether the daemon may make namespaces. `in_both_sandboxes` overrides this."""
    return True


@pytest.fixture
def lab(tmp_path, request, namespaces):
    marker = request.node.get_closest_marker("daemon")
    shared = marker and marker.kwargs["shared"]
    host = "host" if namespaces else "host_without_namespaces"
    lab = Lab(tmp_path, request.getfixturevalue(host) if shared else None, namespaces=namespaces)
    yield lab
    lab.close()


@pytest.fixture
def model():
    """A scripted server whose replies, by default, are programs that score 1, 2, 3 and so on."""
    with ScriptedModel(lambda request: Say(f"Up.\n```python\n{request.number}\n```")) as server:
        yield server
