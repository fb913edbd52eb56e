"""The `somrpm` command: a thin user of the library, and all that writes its output folders."""
