"""The SQL sources. Each kind implements `database.Database`, and gets its tools from `tools`."""
