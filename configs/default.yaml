# The built-in defaults. `somrpm config` prints them all, with their meaning.
