"""The configuration: its one schema, and how it is read and printed."""
