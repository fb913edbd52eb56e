"""The relational perspective map."""
