"""Request out, reply in, retries: the only package that knows the wires."""
