"""A module a format, each giving a lazy Cube."""
