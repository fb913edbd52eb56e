"""Modules joined into one script must behave as the modules would."""

import jinja2

from somrpm_cli.report import templates

MODULES = {
    "scripts/shared.js": """
        export const seen = ["shared"];
        export const { one, two } = await Promise.resolve({ one: 1, two: 2 });
        const own = "shared's";
        export async function whose() { return own; }
        export class Box {}""",
    "scripts/effect.js": """
        import { seen } from "./shared.js";
        seen.push("effect");""",
    "scripts/entry.js": """
        import {
          Box, one, seen, two as second, whose,
        } from "./shared.js";
        import "./effect.js";
        const own = "entry's";
        export const found = [seen, one, second, own, await whose(), Box.name];""",
}


def test_each_module_runs_once_in_order_and_in_its_own_scope(browser, monkeypatch):
    sources = {name: text.replace("\n" + 8 * " ", "\n") + "\n" for name, text in MODULES.items()}
    monkeypatch.setattr(templates, "_loader", jinja2.DictLoader(sources))
    joined = templates.script.__wrapped__("entry")
    with browser.new_page() as page:
        found = page.evaluate(f"async () => {{ {joined}; return $entry.found; }}")
    assert found == [["shared", "effect"], 1, 2, "entry's", "shared's", "Box"]
