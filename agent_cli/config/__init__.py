"""The config file, provider presets, and the settings that they resolve to."""
