"""The state behind an Interpreter: its model, plans and buffers."""
