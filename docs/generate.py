"""Generate the config's JSON schema, the tables of config keys and scores, and the CLI and API reference.

In a page, each generated block is between `<!-- name -->` and `<!-- end -->`. `make reference` runs this script.
"""

import argparse
import inspect
import json
import re
import textwrap
from annotationlib import Format
from collections.abc import Callable, Iterable, Sequence
from dataclasses import MISSING, Field, fields
from pathlib import Path
from typing import Any, Literal, TypeAliasType, Union, get_args, get_origin, get_type_hints

from pydantic import TypeAdapter

import deepcurl
from deepcurl.cli import build_parser
from deepcurl.config import schema
from deepcurl.scores import registry

CHECKOUT = Path(__file__).parents[1]
GENERATED_PAGES = ("configuration.md", "reference.md", "scores.md")
PUBLIC_METHODS = ("update", "scores", "state_dict", "load_state_dict")
SIGNATURE_WIDTH = 100

BLOCK_PATTERN = re.compile(r"<!-- (\w+) -->\n.*?<!-- end -->", re.DOTALL)
# A section of a Google-style docstring: its title, and the indented or blank lines after it.
SECTION_PATTERN = re.compile(r"^([A-Z]\w+):\n((?:[ ]+.*\n|\n)+)", re.MULTILINE)
TABLE_SECTIONS = {"Args": "parameter", "Attributes": "attribute", "Raises": "exception"}


def format_table(column_names: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Return a Markdown table. Pipes in cells are escaped, and line breaks become spaces."""

    def format_row(cells: Sequence[str]) -> str:
        return "| " + " | ".join(" ".join(cell.split()).replace("|", r"\|") for cell in cells) + " |"

    return "\n".join([format_row(column_names), "|---" * len(column_names) + "|", *map(format_row, rows)])


def format_choices(choices: Iterable[object]) -> str:
    return f"One of {', '.join(f'`{choice}`' for choice in choices)}."


def format_setting_default(setting: Field[Any]) -> str:
    default = setting.default if setting.default_factory is MISSING else setting.default_factory()
    return "required" if default is MISSING else f"`{json.dumps(default).strip('"')}`"


def list_setting_rows(settings_class: type, excluded_base: type | None = None) -> list[list[str]]:
    """Return the key, default and description of each field of `settings_class` that `excluded_base` lacks."""
    excluded_names = {setting.name for setting in fields(excluded_base)} if excluded_base else set()
    settings = [setting for setting in fields(settings_class) if setting.name not in excluded_names]
    type_hints = get_type_hints(settings_class)
    rows = []
    for setting in sorted(settings, key=lambda setting: format_setting_default(setting) != "required"):
        description = setting.metadata["description"]
        if get_origin(type_hints[setting.name]) is Literal:
            description += f" {format_choices(get_args(type_hints[setting.name]))}"
        rows.append([f"`{setting.name}`", format_setting_default(setting), description])
    return rows


def format_settings_table(rows: list[list[str]]) -> str:
    return format_table(["key", "default", "meaning"], rows)


def format_scores_table() -> str:
    scores = [registry.DIFFICULTY, *registry.MEMBER_SCORES.values(), *registry.HUMAN_SCORES.values()]
    rows = [[f"`{score.name}`", score.high, score.description] for score in scores]
    return format_table(["column", "high means", "definition"], rows)


def allow_function_names(mapping_schema: dict[str, Any]) -> dict[str, Any]:
    """Extend the schema of an ensemble's `scores` to a function name, a list of names, and names or null as values."""
    name_schema = {"type": "string"}
    value_schema = {"anyOf": [name_schema, mapping_schema["additionalProperties"], {"type": "null"}]}
    list_schema = {"type": "array", "items": name_schema}
    return {"anyOf": [name_schema, list_schema, mapping_schema | {"additionalProperties": value_schema}]}


def build_json_schema() -> dict[str, Any]:
    """Return the config's schema for editors. `holdout` and every student setting accept a value or a list."""
    json_schema = TypeAdapter(schema.Config).json_schema()
    definitions = json_schema["$defs"]
    student_properties, curriculum = definitions.pop("Student")["properties"], definitions["Curriculum"]
    del curriculum["properties"]["cells"], curriculum["required"]
    for key, value_schema in student_properties.items():
        curriculum["properties"][key] = {"anyOf": [value_schema, {"type": "array", "items": value_schema}]}
    ensemble_properties = definitions["Ensemble"]["properties"]
    ensemble_properties["holdout"] = {"anyOf": [{"type": "number"}, ensemble_properties["holdout"]]}
    ensemble_properties["scores"] = allow_function_names(ensemble_properties["scores"])
    return json_schema


def format_sentence(text: str) -> str:
    """Return a subcommand's help `text` with a capital first letter and a final period."""
    return f"{text[0].upper()}{text[1:].removesuffix('.')}." if text else ""


def format_argument(action: argparse.Action) -> str:
    """Return `action` as it appears in a usage line, such as `DATA`, `--out DIR` or `--preset {quick,careful}`."""
    value = action.metavar or action.dest.upper()
    if action.choices and not action.metavar:
        value = f"{{{','.join(map(str, action.choices))}}}"
    if not action.option_strings:
        return f"[{value} ...]" if action.nargs in (argparse.ZERO_OR_MORE, argparse.REMAINDER) else str(value)
    return action.option_strings[-1] if action.nargs == 0 else f"{action.option_strings[-1]} {value}"


def describe_argument(action: argparse.Action) -> str:
    """Return the help text of `action`, with its default unless the text already states one."""
    description = (action.help or "") % vars(action)
    if action.nargs != 0 and action.default is not None and "default" not in description.lower():
        description += f" (default: `{action.default}`)"
    return description


def format_command(name: str, summary: str, parser: argparse.ArgumentParser) -> str:
    """Return the heading, usage line and table of arguments of the subcommand `name`."""
    actions = [action for action in parser._actions if action.dest != "help" and action.help != argparse.SUPPRESS]
    usage_lines = [f"deepcurl {name}"]
    for action in actions:
        is_optional = action.option_strings and not action.required
        argument = f"[{format_argument(action)}]" if is_optional else format_argument(action)
        if len(usage_lines[-1]) + len(argument) >= SIGNATURE_WIDTH:
            usage_lines.append("   ")
        usage_lines[-1] += f" {argument}"
    paragraphs = [f"### `deepcurl {name}`", format_sentence(summary), "\n".join(["```", *usage_lines, "```"])]
    if actions:
        rows = [[f"`{format_argument(action)}`", describe_argument(action)] for action in actions]
        paragraphs.append(format_table(["argument", "description"], rows))
    return "\n\n".join(paragraphs)


def format_cli_reference() -> str:
    # argparse has no public way to list a parser's arguments or subcommands.
    (subparsers,) = (action for action in build_parser()._actions if isinstance(action, argparse._SubParsersAction))
    summaries = {action.dest: action.help or "" for action in subparsers._choices_actions}
    return "\n\n".join(
        format_command(name, summaries.get(name, ""), parser) for name, parser in subparsers.choices.items()
    )


def format_docstring_section(match: re.Match[str]) -> str:
    """Return a match of `SECTION_PATTERN` as Markdown: a table if it lists `name: description` entries."""
    title, body = match[1], textwrap.dedent(match[2]).strip()
    entries = [entry.partition(":") for entry in re.split(r"\n(?=\S)", body)]
    if title in TABLE_SECTIONS and all(separator for _, separator, _ in entries):
        rows = [[f"`{name}`", description] for name, _, description in entries]
        return format_table([TABLE_SECTIONS[title], "description"], rows) + "\n\n"
    return f"**{title}:** {' '.join(body.split())}\n\n"


def format_docstring(docstring: str) -> str:
    """Return `docstring` as Markdown. Text outside Google-style sections is unchanged."""
    return SECTION_PATTERN.sub(format_docstring_section, inspect.cleandoc(docstring) + "\n").strip()


def expand_type_aliases(annotation: str, namespace: dict[str, Any]) -> str:
    """Replace each name in `annotation` that is a union or `Literal` alias in `namespace`, except `ArrayLike`."""

    def expand_name(match: re.Match[str]) -> str:
        value = namespace.get(match[0])
        value = value.__value__ if isinstance(value, TypeAliasType) else value
        is_expanded = match[0] != "ArrayLike" and get_origin(value) in (Literal, Union)
        return inspect.formatannotation(value) if is_expanded else match[0]

    return re.sub(r"\w+", expand_name, annotation)


def format_signature(name: str, function: Callable[..., Any]) -> str:
    """Return the signature of `function` without `self`. Its parameters must be annotated."""
    signature = inspect.signature(function, annotation_format=Format.STRING)
    namespace = vars(inspect.getmodule(function))
    parameters = [
        parameter.replace(annotation=expand_type_aliases(parameter.annotation, namespace))
        for parameter in signature.parameters.values()
        if parameter.name != "self"
    ]
    signature = signature.replace(parameters=parameters)
    if inspect.isclass(function):
        signature = signature.replace(return_annotation=inspect.Signature.empty)
    return name + signature.format(max_width=SIGNATURE_WIDTH - len(name), quote_annotation_strings=False)


def format_api_entry(name: str, value: Any, heading: str) -> str:
    """Return the `heading` (such as `###`), signature and docstring of the function or class `value`."""
    is_exception = inspect.isclass(value) and issubclass(value, Exception)
    signature = f"class {name}({value.__base__.__name__})" if is_exception else format_signature(name, value)
    docstrings = [value.__doc__]
    if inspect.isclass(value) and "__init__" in vars(value):
        docstrings.append(value.__init__.__doc__)
    paragraphs = [f"{heading} `{name}`", f"```python\n{signature}\n```"]
    return "\n\n".join(paragraphs + [format_docstring(docstring) for docstring in docstrings if docstring])


def format_api_reference() -> str:
    entries = []
    for name in sorted(deepcurl.__all__, key=lambda name: name[0].isupper()):  # functions before classes
        value = getattr(deepcurl, name)
        entries.append(format_api_entry(f"deepcurl.{name}", value, "###"))
        entries += [
            format_api_entry(f"{name}.{method}", getattr(value, method), "####")
            for method in PUBLIC_METHODS
            if hasattr(value, method)
        ]
    return "\n\n".join(entries)


def generate_files() -> dict[Path, str]:
    """Return the expected text of each generated file, by path."""
    curriculum_rows = list_setting_rows(schema.Student, schema.Recipe) + list_setting_rows(schema.Repeats)
    blocks = {
        "config": format_settings_table(list_setting_rows(schema.Config)),
        "study": format_settings_table(list_setting_rows(schema.Study)),
        "recipe": format_settings_table(list_setting_rows(schema.Recipe)),
        "ensemble": format_settings_table(list_setting_rows(schema.Ensemble, schema.Recipe)),
        "curriculum": format_settings_table(curriculum_rows),
        "scores": format_scores_table(),
        "cli": format_cli_reference(),
        "api": format_api_reference(),
    }
    texts = {CHECKOUT / "workflow/schemas/config.schema.json": json.dumps(build_json_schema(), indent=1) + "\n"}
    for page_name in GENERATED_PAGES:
        page = CHECKOUT / "docs" / page_name
        texts[page] = BLOCK_PATTERN.sub(
            lambda match: f"<!-- {match[1]} -->\n{blocks[match[1]]}\n<!-- end -->", page.read_text(encoding="utf-8")
        )
    return texts


def main() -> None:
    for path, text in generate_files().items():
        path.parent.mkdir(exist_ok=True)
        path.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
