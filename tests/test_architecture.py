import ast
import re

import pytest

import purejaxppo as pp
from purejaxppo.cli import flags
from purejaxppo.settings.declarations import JobSettings, RecordSettings, RunSettings, SeedSettings
from purejaxppo.settings.fields import settings_of
from tests.helpers import ROOT, python

PACKAGE = ROOT / "purejaxppo"
ENTRY_POINTS = (PACKAGE / "__init__.py", PACKAGE / "__main__.py")
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def imports(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_imports_run_from_experiments_to_host_to_the_core():
    for path in PACKAGE.rglob("*.py"):
        banned = ("experiments", "tests", "pickle")
        if "host" not in path.relative_to(PACKAGE).parts and path not in ENTRY_POINTS:
            banned += ("purejaxppo.host", "time", "pathlib", "pandas", "rich", "matplotlib")
            assert not re.search(r"\bprint\(|\bopen\(|jax\.config", path.read_text("utf-8")), path
        assert not [name for name in imports(path) if name.startswith(banned)], path


def test_importing_every_public_name_starts_no_back_end():
    code = """if True:
        import purejaxppo as pp
        [getattr(pp, name) for name in pp.__all__]
        import jax
        jax.config.update("jax_num_cpu_devices", 3)  # refused once a back end has started
        print(jax.device_count())"""
    assert python(code, JAX_PLATFORMS="cpu").strip() == "3"


def test_an_unknown_name_is_an_attribute_error():
    assert not hasattr(pp, "ppo")


def test_every_public_name_is_in_the_reference():
    page = (ROOT / "docs" / "api.md").read_text("utf-8")
    assert not [name for name in pp.__all__ if not re.search(rf"`pp\.{name}\b", page)]


def test_every_setting_is_documented():
    page = (ROOT / "docs" / "settings.md").read_text("utf-8")
    for name, by_algo in flags.algorithm_settings().items():
        assert f"| `{name}` | {flags.describe_defaults(by_algo)} |" in page
    for owner in (SeedSettings, RunSettings, RecordSettings, JobSettings):
        for name, setting in settings_of(owner).items():
            assert f"| `{name}` | {flags.as_typed(setting.default)} |" in page


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_to_the_functions_they_name(page):
    for text, target in re.findall(r"\[([^\]]*)\]\((?!http|#)([^)#]+)", page.read_text("utf-8")):
        path = page.parent / target
        assert path.exists(), target
        if path.suffix == ".py" and re.fullmatch(r"`[\w.]+`", text) and ".py" not in text:
            name = text.strip("`").split(".")[-1]
            assert re.search(rf"(def|class) {name}\b", path.read_text("utf-8")), text


@pytest.mark.slow
@pytest.mark.parametrize("page", ["environments.md", "design.md", "extending.md"])
def test_the_whole_programs_in_the_docs_run(page):
    text = (ROOT / "docs" / page).read_text("utf-8")
    assert python(re.findall(r"```python\n(.*?)```", text, re.DOTALL)[0]).strip()
