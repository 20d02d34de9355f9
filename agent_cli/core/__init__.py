"""The bounded loop and the conversation that it works on."""
