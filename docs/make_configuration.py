"""Print docs/configuration.md from the schema. A test fails when the page is out of date."""

from somrpm.config.schema import Config
from somrpm.config.text import PRESETS, preset_names, render_value, settings

INTRODUCTION = """\
# Configuration

<!-- Made by: python docs/make_configuration.py > docs/configuration.md -->

Most cubes need no settings. To change some, give `-c` one YAML file or one preset's name, or give
`--set KEY=VALUE`, which wins over both. `somrpm config` prints the result with comments, ready to
edit.

```sh
somrpm config -c airborne --set som.size=24 > mine.yaml
```

- A file needs only the keys that it changes. An unknown or repeated key is an error.
- Paths in a file are relative to that file, and those of `--set` to the working folder.
- In the path of a mask or capture, `{stem}` stands for each cube's name, and the file is also
  [looked for beside the cube](masks.md#a-mask-for-each-scene).
- Files are UTF-8, and `1e-3` is a number.
- One file can serve all commands: each takes [its own settings](commands.md#settings) from it.
- A list for `preprocess` means just those steps, so `[tic, sqrt]` denoises nothing.
  [Denoising](denoising.md) explains `auto`, `denoise` and their settings.
"""


def limits(setting):
    signs = {"ge": "from", "gt": "above", "le": "to", "lt": "and below"}
    numbers = next((kind for kind in setting.kinds if hasattr(kind, "ge")), None)
    bounds = {word: getattr(numbers, name, None) for name, word in signs.items()}
    words = [
        f"{word} {bound:,g}" for word, bound in bounds.items() if bound is not None and bound < 1e12
    ]
    names = ", ".join(f"`{choice}`" for choice in setting.choices)
    return ", or ".join(filter(None, (names, " ".join(words))))


def page():
    lines = [INTRODUCTION, "## Presets"]
    for name in preset_names():
        text = (PRESETS / f"{name}.yaml").read_text().strip()
        lines += ["", f"`{name}`", "", "```yaml", text, "```"]
    for section in dict.fromkeys(key.rpartition(".")[0] for key in settings()):
        summary = (
            type(getattr(Config(), section)).__doc__ if section else "Keys outside any section."
        )
        lines += ["", f"## {section or 'General'}", "", summary.splitlines()[0], ""]
        lines += ["| Key | Default | Values | Meaning |", "|---|---|---|---|"]
        lines += [
            f"| `{key}` | `{render_value(setting.default)}` | {limits(setting)} | "
            f"{setting.description} |"
            for key, setting in settings().items()
            if key.rpartition(".")[0] == section
        ]
    return "\n".join(lines)


if __name__ == "__main__":
    print(page())
