from tests.toolbox.conftest import call, work

__all__ = ["call", "work"]
