"""The front ends. Each only reads input and shows events."""
