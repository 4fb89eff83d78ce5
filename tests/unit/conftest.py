from concurrent.futures import Future, ThreadPoolExecutor

import pytest


@pytest.fixture(autouse=True)
def without_threads(monkeypatch):
    """On traces this small, starting threads costs more than their work. The integration tests run with them."""

    def submit(_, function, /, *arguments, **options):
        future = Future()
        try:
            future.set_result(function(*arguments, **options))
        except Exception as error:
            future.set_exception(error)
        return future

    monkeypatch.setattr(ThreadPoolExecutor, "submit", submit)
