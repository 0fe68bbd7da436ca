import re

from purejaxppo.cli import flags
from purejaxppo.settings.declarations import (
    JobSettings,
    RecordSettings,
    RunSettings,
    SeedSettings,
    TuneSettings,
    unknown_setting,
)
from purejaxppo.settings.fields import settings_of
from tests.helpers import ROOT


def test_every_setting_is_documented():
    page = (ROOT / "docs" / "settings.md").read_text("utf-8")
    for name, by_algo in flags.algorithm_settings().items():
        assert f"| `{name}` | {flags.describe_defaults(by_algo)} |" in page
    for owner in (SeedSettings, RunSettings, RecordSettings, JobSettings):
        for name, setting in settings_of(owner).items():
            assert f"| `{name}` | {flags.as_typed(setting.default)} |" in page


def test_every_setting_of_tune_is_documented():
    page = (ROOT / "docs" / "tuning.md").read_text("utf-8")
    for name, setting in settings_of(TuneSettings).items():
        assert f"| `{name}` | {flags.as_typed(setting.default)} |" in page


def test_each_name_on_the_migration_page_leads_to_ours():
    table = (ROOT / "docs" / "migrating.md").read_text("utf-8").split("## Where")[0]
    rows = [line.split("|")[1:-1] for line in table.splitlines() if line.startswith("| `")]
    ours = {name for row in rows for name in re.findall(r"`(\w+)", row[0])}
    for own, *others in rows:
        for cell in others:
            for theirs in re.findall(r"^ `(\w+)` $", cell):
                if theirs.lower() not in ours:
                    assert re.search(r"\w+", own)[0] in str(unknown_setting(theirs, [])), theirs
