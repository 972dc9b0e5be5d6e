"""What the pages share: the template environment of `assets/`, and the bundling of its scripts."""

import base64
import io
import re
import shlex
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from deepcurl.data.tables.relative_ids import make_ids_relative
from deepcurl.report import formatting
from deepcurl.report.redaction import redact_directories
from deepcurl.report.tables import group_rows

IMPORT_PATTERN = re.compile(r'^import (\{[^}]*\}) from "\./(\w+)\.js";\n', re.MULTILINE)
EXPORT_PATTERN = re.compile(r"^export (?=(?:async )?(?:function|class|const) (\w+))", re.MULTILINE)


def create_environment() -> Environment:
    loader = PackageLoader("deepcurl.report", "assets")
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    environment.filters.update(
        format_count=formatting.format_count,
        format_decimal=formatting.format_decimal,
        format_integer=formatting.format_integer,
        format_percent=formatting.format_percent,
        format_points=formatting.format_points,
        encode_base64=lambda content: base64.b64encode(content).decode(),
        get_image_size=lambda content: Image.open(io.BytesIO(content)).size,
        group_rows=group_rows,
        make_ids_relative=make_ids_relative,
        quote_path=lambda path: shlex.quote(str(path)),
        redact_directories=redact_directories,
    )
    return environment


def bundle_modules(entry_module: str) -> str:
    """Return `assets/{entry_module}.js` and its imports as one script, because a single-file page cannot import.

    Each module keeps its own scope, and follows its dependencies.
    """
    code_by_module: dict[str, str] = {}

    def add_module(name: str) -> None:
        if name in code_by_module:
            return
        source = (files("deepcurl.report") / "assets" / f"{name}.js").read_text(encoding="utf-8")
        for _, dependency in IMPORT_PATTERN.findall(source):
            add_module(dependency)
        body = IMPORT_PATTERN.sub(r"const \1 = $\2;\n", EXPORT_PATTERN.sub("", source))
        exports = ", ".join(EXPORT_PATTERN.findall(source))
        code_by_module[name] = f"const ${name} = await (async () => {{\n{body}\nreturn {{ {exports} }};\n}})();\n"

    add_module(entry_module)
    return "\n".join(code_by_module.values())
