"""Reads and writes a sweep as a TOML file, and lays the command line's flags over it."""

import json
import tomllib
from pathlib import Path
from typing import Any

from purejaxppo.errors import InputError, first_line
from purejaxppo.system.files import replacing

MAX_BYTES = 20_000_000


def read_config(path: str) -> dict[str, Any]:
    try:
        with Path(path).open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise InputError(f"{path} is larger than the limit of {MAX_BYTES // 10**6} MB.")
        settings = tomllib.loads(data.decode(json.detect_encoding(data)))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not Unicode text; save it as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        hint = (
            "; write a Windows path in single quotes"
            if "\\" in str(error) or "hex" in str(error)
            else ""
        )
        raise InputError(f"{path} is not valid TOML: {first_line(error)}{hint}.") from error
    # "runs\new" is valid TOML for "runs", a line break and "ew".
    for name in ("out", "init_from"):
        if isinstance(settings.get(name), str) and any(ord(c) < 32 for c in settings[name]):
            raise InputError(
                f"In {path}, a backslash garbles {name}; put the path in single quotes."
            )
    return settings


def write_config(path: Path, settings: dict[str, Any]) -> None:
    def as_toml(value: Any) -> str:
        if isinstance(value, dict):
            return f"{{{', '.join(f'{as_toml(k)} = {as_toml(x)}' for k, x in value.items())}}}"
        if isinstance(value, list | tuple):
            return f"[{', '.join(map(as_toml, value))}]"
        if isinstance(value, float):
            return repr(value)
        return json.dumps("none" if value is None else value, ensure_ascii=False, default=str)

    with replacing(path) as scratch:
        scratch.write_text("".join(f"{k} = {as_toml(x)}\n" for k, x in settings.items()), "utf-8")


def with_flags(settings: dict[str, Any], flags: dict[str, Any]) -> dict[str, Any]:
    """A flag beats the file everywhere, in its `configs` too."""

    def unflagged(table: Any) -> Any:
        if not isinstance(table, dict):
            return table
        kept = {name: value for name, value in table.items() if name not in flags}
        if "env_params" in flags and "env_params" in table:
            own = table["env_params"]
            kept["env_params"] = (
                [_merged(x, flags) for x in own] if isinstance(own, list) else _merged(own, flags)
            )
        return kept

    merged = flags | unflagged(settings)
    if isinstance(merged.get("configs"), list):
        merged["configs"] = [unflagged(entry) for entry in merged["configs"]]
    return merged


def _merged(params: Any, flags: dict[str, Any]) -> Any:
    return params | flags["env_params"] if isinstance(params, dict) else params
