"""The pages' templates, and their script modules joined into one script."""

import re
from functools import cache

import jinja2

IMPORT = re.compile(r'^import (?:(\{[^}]*\}) from )?"\./(\w+)\.js";$', re.MULTILINE)
EXPORT = re.compile(r"^export ((?:async )?\w+ (?:\{([^}]*)\}|(\w+)))", re.MULTILINE)

_loader = jinja2.PackageLoader(__package__, "assets")
_environment = jinja2.Environment(loader=_loader, autoescape=True, undefined=jinja2.StrictUndefined)


def template(name: str) -> jinja2.Template:
    return _environment.get_template(name)


@cache
def script(entry: str) -> str:
    """Join a module and all that it imports, as one file can import nothing.

    Each keeps its own scope. Only named imports and exported declarations are understood.
    """
    joined: dict[str, str] = {}

    def add(name: str) -> None:
        source = _loader.get_source(_environment, f"scripts/{name}.js")[0]
        for _, needed in IMPORT.findall(source):
            if needed not in joined:
                add(needed)
        exported = ", ".join(several or one for _, several, one in EXPORT.findall(source))
        body = IMPORT.sub(_binding, source)
        body = EXPORT.sub(r"\1", body) + f"return {{ {exported} }};"
        joined[name] = f"const ${name} = await (async () => {{\n{body}\n}})();"

    add(entry)
    return "\n".join(joined.values())


def _binding(statement: re.Match[str]) -> str:
    names, module = statement.groups()
    return f"const {names.replace(' as ', ': ')} = ${module};" if names else ""
