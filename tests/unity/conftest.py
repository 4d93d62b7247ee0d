import pytest


@pytest.fixture(autouse=True)
def _no_proxy(monkeypatch):
    """The stand-in follows these, and not every test starts it through erl."""
    for name in "grpc_proxy", "https_proxy", "http_proxy", "no_grpc_proxy", "no_proxy":
        monkeypatch.delenv(name, raising=False)
