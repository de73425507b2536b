"""`--storage-option`, `--anon` and `--endpoint-url`, which every command shares."""

import click
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardkit.cli import options
from shardkit.errors import UsageError
from shardkit.storage.command_line import as_arguments


def received(*arguments):
    @click.command()
    @options.storage
    def command(storage_options):
        seen.append(storage_options)

    seen = []
    command(list(arguments), standalone_mode=False)
    return seen[0]


@pytest.mark.parametrize(
    ("text", "value"),
    [
        *[("true", True), ("30", 30), ("1.5", 1.5), ("null", None), ('{"a": [1]}', {"a": [1]})],
        *[("aws:kms", "aws:kms"), ("a=b;c==", "a=b;c=="), ("", ""), ("007", "007")],
        *[('"30"', "30"), ("NaN", "NaN"), ("é {", "é {")],
    ],
)
def test_a_value_is_json_or_else_text(text, value):
    assert received("--storage-option", f"key={text}") == {"key": value}


def test_the_flags_add_up():
    assert received() is None
    flags = ["--anon", "--endpoint-url", "e", "--storage-option", "a=1", "--storage-option=b=2"]
    assert received(*flags) == {"anon": True, "endpoint_url": "e", "a": 1, "b": 2}
    with pytest.raises(UsageError, match="disagree"):
        received("--anon", "--storage-option", "anon=false")


@pytest.mark.parametrize("setting", ["hunter2", "=hunter2", "secret hunter2=="])
def test_a_setting_with_no_key_is_refused_and_not_shown(setting):
    with pytest.raises(UsageError, match="KEY=VALUE") as raised:
        received("--storage-option", setting)
    assert "hunter2" not in str(raised.value)


@given(
    st.dictionaries(
        st.sampled_from(["anon", "endpoint_url", "region"]),
        st.booleans() | st.integers() | st.text(min_size=1) | st.sampled_from(["30", "true"]),
        min_size=1,
    )
)
def test_options_survive_a_command_line(given_options):
    assert received(*as_arguments(given_options)) == given_options
