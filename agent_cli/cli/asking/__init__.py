"""The parts of `agent ask`."""
