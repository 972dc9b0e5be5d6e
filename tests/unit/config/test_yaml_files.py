from functools import reduce

import pytest
from helpers.errors import get_error_message

from deepcurl import cli
from deepcurl.pipeline.validation import resolve_config

ALIAS_CHAIN = "a0: &a0 {k: 1}\n" + "".join(f"a{n + 1}: &a{n + 1} {{k: *a{n}}}\n" for n in range(5000))
ALIAS_TREE = "a0: &a0 [1, 1]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(9))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("studies: " + "[" * 5000 + "]" * 5000, "line 1: the config is nested more than 32 levels deep"),
        ("".join(f"{' ' * depth}k:\n" for depth in range(500)), "line 33: the config is nested"),
        ('{\t"k":' * 5000 + "1" + "}" * 5000, "line 1: the config is nested"),
        (ALIAS_CHAIN, "line 32: the config is nested"),
        (ALIAS_TREE, "the config expands to more than 1,000,000 values"),
    ],
    ids=["flow", "block", "json", "alias chain", "alias tree"],
)
def test_oversized_config_is_rejected_before_snakemake_starts(tmp_path, text, cause):
    (path := tmp_path / "deep.yaml").write_text(text)
    assert cause in get_error_message(cli.COMMANDS["run"], ["--configfile", str(path), "-n"])


def test_deep_settings_in_memory_are_rejected():
    data = reduce(lambda inner, _: [inner], range(5000), [])
    assert (
        get_error_message(resolve_config, {"studies": {"a": {"data": data}}})
        == "the config is nested more than 32 levels deep"
    )
