"""Renders a state as Salt would, and prints its steps in order as JSON.

Usage: render.py ROOT STATE, with a JSON object on stdin: the pillar as YAML,
the grains, and what qvm-ls prints.
"""

import json
import sys
from collections.abc import Iterator
from typing import Any

import jinja2
import jinja2.sandbox
import yaml  # type: ignore

QVM_LS = "qvm-ls --raw-data --fields name,class,template,tags"


def unique_mapping(loader: Any, node: Any) -> Any:
    """Salt refuses a key that is given twice."""
    mapping = loader.construct_mapping(node)
    if len(mapping) != len(node.value):
        raise ValueError(f"a key is given twice: {node.start_mark}")
    return mapping


def environment(root: str) -> jinja2.Environment:
    env = jinja2.sandbox.SandboxedEnvironment(
        loader=jinja2.FileSystemLoader(root), undefined=jinja2.StrictUndefined, extensions=["jinja2.ext.do"]
    )
    # Salt puts filters of its own in the place of these. They take no options.
    env.filters["unique"] = lambda values: [v for i, v in enumerate(values) if v not in values[:i]]
    env.filters["max"] = lambda values: max(values)
    env.filters["tojson"] = lambda value: json.dumps(value)
    return env


def steps(env: jinja2.Environment, state: str, context: dict[str, Any]) -> Iterator[dict[str, Any]]:
    path = state.replace(".", "/")
    document = yaml.safe_load(env.select_template([path + ".sls", path + "/init.sls"]).render(context))
    for included in document.pop("include", []):
        yield from steps(env, included, context)
    for state_id, body in document.items():
        ((function, arguments),) = body.items()
        yield {"ID": state_id, "Function": function, "Args": {"name": state_id} | keywords(arguments)}


def keywords(arguments: list[dict[str, Any]]) -> dict[str, Any]:
    merged = {key: value for argument in arguments for key, value in argument.items()}
    if len(merged) != len(arguments):
        raise ValueError(f"not one new argument to an item: {arguments}")
    return merged


def main() -> None:
    yaml.SafeLoader.add_constructor("tag:yaml.org,2002:map", unique_mapping)
    request = json.load(sys.stdin)

    def run_all(command: str) -> dict[str, Any]:
        if command != QVM_LS or request["Grains"]["id"] != "dom0":
            raise ValueError(f"cannot run {command}")
        return {"retcode": 0 if request["Qubes"] else 1, "stdout": request["Qubes"], "stderr": ""}

    context = {
        "pillar": yaml.safe_load(request["Pillar"]) or {},
        "grains": request["Grains"],
        "salt": {"cmd.run_all": run_all},
    }
    json.dump(list(steps(environment(sys.argv[1]), sys.argv[2], context)), sys.stdout)


main()
