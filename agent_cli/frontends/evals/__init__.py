"""`agent eval`: runs a suite of cases, and reports which of their checks hold."""
