from tests.llm.conftest import endpoint, wire

__all__ = ["endpoint", "wire"]
