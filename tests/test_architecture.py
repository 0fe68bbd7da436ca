import ast
import graphlib
import re

import pytest

import purejaxppo as pp
from tests.helpers import ROOT, python

PACKAGE = ROOT / "purejaxppo"
ENTRY_POINTS = (PACKAGE / "__init__.py", PACKAGE / "__main__.py")
# Each may import only from those before it.
LAYERS = [
    *(
        "errors",
        "system",
        "settings",
        "backend",
        "maths",
        "tracing",
        "agent",
        "envs",
        "algorithms",
        "training",
    ),
    *("plan", "storage", "config", "devices", "results", "sweep", "tuning", "cli"),
]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def imports(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def part_of(name):
    return name.removeprefix("purejaxppo.").split(".")[0]


MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
    if path not in ENTRY_POINTS
}


def test_imports_run_one_way_between_the_folders():
    for module, path in MODULES.items():
        used = {part_of(name) for name in imports(path) if name.startswith("purejaxppo.")}
        assert used <= set(LAYERS[: LAYERS.index(part_of(module)) + 1]), module
        assert not [x for x in imports(path) if x.startswith(("experiments", "tests", "pickle"))]


def test_no_modules_import_each_other_in_a_circle():
    def module_of(name):
        return name if name in MODULES else name.rpartition(".")[0]

    graph = {
        name: set(map(module_of, imports(path))) & set(MODULES) for name, path in MODULES.items()
    }
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(MODULES)


def test_the_core_has_no_printing_files_clock_or_global_settings():
    for module, path in MODULES.items():
        if LAYERS.index("settings") <= LAYERS.index(part_of(module)) <= LAYERS.index("training"):
            assert not re.search(r"\bprint\(|\bopen\(|jax\.config", path.read_text("utf-8")), path
            banned = ("time", "pathlib", "pandas", "rich", "matplotlib")
            assert not [name for name in imports(path) if name.startswith(banned)], path


def test_the_folders_are_small_and_the_tests_and_the_docs_mirror_them():
    design = (ROOT / "docs" / "design.md").read_text("utf-8")
    for folder in (path.parent for path in PACKAGE.rglob("__init__.py")):
        assert len(list(folder.glob("[!_]*.py"))) <= 10, folder
        if folder.parent == PACKAGE:
            assert list((ROOT / "tests" / folder.name).glob("test_*.py")), folder
            assert f"`{folder.name}/`" in design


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


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_to_the_functions_they_name(page):
    for text, target in re.findall(r"\[([^\]]*)\]\((?!http|#)([^)#]+)", page.read_text("utf-8")):
        path = page.parent / target
        assert path.exists(), target
        if path.suffix == ".py" and re.fullmatch(r"`[\w.]+`", text) and ".py" not in text:
            name = text.strip("`").split(".")[-1]
            assert re.search(rf"(def|class) {name}\b", path.read_text("utf-8")), text


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", ["environments", "gymnasium", "suites", "design", "extending", "new_algorithms"]
)
def test_the_whole_programs_in_the_docs_run(page):
    text = (ROOT / "docs" / f"{page}.md").read_text("utf-8")
    assert python(re.findall(r"```python\n(.*?)```", text, re.DOTALL)[0]).strip()


@pytest.mark.slow
def test_the_tutorial_runs(tmp_path):
    text = (ROOT / "docs" / "tutorial.md").read_text("utf-8")
    blocks = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    printed = python("\n".join(["import os, sys; os.chdir(sys.argv[1])", *blocks]), tmp_path)
    assert "'probability'" in printed and "Rollback" in (tmp_path / "scores.tex").read_text()
    assert {path.suffix for path in tmp_path.glob("*.*")} == {".pdf", ".tex", ".gif", ".onnx"}
