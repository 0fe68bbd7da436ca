import shlex

import pandas as pd
import pytest

import purejaxppo as pp
from purejaxppo.cli import flags
from purejaxppo.cli.config_file import read_config, with_flags
from purejaxppo.cli.main import main
from tests.helpers import assert_same_results, python, run

SHAPES = "--num-envs 4 --rollout-steps 16 --minibatches 2 --epochs 2 --hidden-sizes 16"
TOML = """# réglages
env = "CartPole-v1"
steps = 1e6
gamma = [0.9, 0.99]

[env_params]
gravity = 5
"""


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def call(line, code=0):
        assert main(shlex.split(line)) == code
        printed = capsys.readouterr()
        return printed.err if code else printed.out

    return call


def test_a_whole_session(cli, tmp_path):
    out = cli(f"train --env CartPole-v1 --gamma 0.9 0.99 --steps 640 {SHAPES} --out a --plot")
    assert out.count("CartPole-v1") == 2 and (tmp_path / "a/curves.png").exists()
    assert_same_results(pp.load("a"), run(gamma=[0.9, 0.99]))

    cli("resume a --steps 1_280")
    assert pp.load("a").summary.steps.tolist() == [1280, 1280]

    assert "5 sampled episodes" in cli("eval a --episodes 5 --sample --out scores.csv")
    assert pd.read_csv("scores.csv").eval_return.between(8, 500).all()
    assert "already exists" in cli("eval a --out a/summary.csv", 2)
    pp.load("a").policy(0).save("policy.safetensors")
    assert "Mean return" in cli("eval policy.safetensors --env CartPole-v1 --episodes 5")
    assert "Acrobot-v1 has observations of" in cli("eval policy.safetensors --env Acrobot-v1", 2)

    (tmp_path / "sweep.toml").write_text(TOML, "utf-8")
    cli(f"train --config sweep.toml --gamma 0.5 --steps 640 {SHAPES}")
    (default,) = (tmp_path / "runs").iterdir()
    (cell,) = pp.load(default).manifest["cells"]
    assert (cell["settings"]["gamma"], cell["env_params"]["gravity"]) == (0.5, 5)

    cli(f"plot a {default} --y kl --out both.svg")
    cli("plot a --x gamma")
    assert (tmp_path / "both.svg").exists() and (tmp_path / "a/final_return_by_gamma.png").exists()

    cli("resume a --seeds 2")
    assert pp.load("a").summary.seed.tolist() == [0, 0, 1, 1]
    table = cli(f"table a {default} --labels Old New --score kl --lower-is-better")
    assert table.startswith("| Task | Old, gamma=0.9 | Old, gamma=0.99 | New |")
    cli("table a --out t.tex")
    assert (tmp_path / "t.tex").read_text().startswith(r"\begin{tabular}")
    cli("plot a --kind profile --size 4 3 --score-ranges CartPole-v1=0,500 --lines ppo-clip")
    assert (tmp_path / "a/profile.png").exists()
    assert "There is no run 9" in cli("render a --run 9", 2)


def test_list_shows_environments_and_defaults(cli):
    out = cli("list")
    assert "Pendulum-v1" in out and "ppo-penalty" in out and "max_kl" in out


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("--steps 1e6", {"steps": 10**6}),
        ("--steps=1_000_000", {"steps": 10**6}),
        ("--seeds 8", {"seeds": 8}),
        ("--seeds 0 5", {"seeds": [0, 5]}),
        ("--gamma 0.9 --gamma 1", {"gamma": [0.9, 1]}),
        ("--hidden-sizes 64,32", {"hidden_sizes": (64, 32)}),
        ("--hidden-sizes 64 32", {"hidden_sizes": (64, 32)}),
        ("--hidden-sizes 64,32 8", {"hidden_sizes": [(64, 32), (8,)]}),
        ("--hidden-sizes 64, 128", {"hidden_sizes": (64, 128)}),
        ("--hidden-sizes [64, 128]", {"hidden_sizes": (64, 128)}),
        ("--hidden-sizes [[64], [64, 128]]", {"hidden_sizes": [(64,), (64, 128)]}),
        ("--hidden-sizes 8, 4 16", {"hidden_sizes": [(8, 4), (16,)]}),
        ("--env-params g=5 g=10", {"env_params": {"g": ["5", "10"]}}),
        ("--env-params g=5, 10 --env-params g=3", {"env_params": {"g": ["5", "10", "3"]}}),
        ("--env-params t=[1, 2] t=[3,4]", {"env_params": {"t": [[1, 2], [3, 4]]}}),
        ("--anneal-lr true --anneal-lr false", {"anneal_lr": [True, False]}),
        ("--anneal-lr --no-normalize-obs", {"anneal_lr": True, "normalize_obs": False}),
        ("--anneal-lr True false", {"anneal_lr": [True, False]}),
        ("--clip none 0.2", {"clip": [None, 0.2]}),
        ("--env-params g=-1,2 m=3", {"env_params": {"g": ["-1", "2"], "m": "3"}}),
    ],
)
def test_flags_read_as_people_mean_them(line, expected):
    assert flags.parse(["train", *line.split()]) == ("train", expected)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("trian", "the nearest is 'train'"),
        ("train --gama 0.9", "the nearest is '--gamma'"),
        ("train --num_envs 4", "the nearest is '--num-envs'"),
        ("train --lr 1", "see --learning-rate"),
        ("train --total-timesteps 1", "see --steps"),
        ("train --num-steps 1", "see --rollout-steps"),
        ("train --env brax/ant", "the prefixes are craftax"),
        ("train --env Skiing", "'Skiing'; `purejaxppo list`"),
        ("train --gamma", "expected at least one argument"),
        ("train --learning-rate -1e-3", "at least 0"),
        ("train --env CartPole-v2", "the nearest is 'CartPole-v1'"),
        ("train --algo TRPO", "the nearest is 'trpo'"),
        ("train --env-params gravity", "NAME=VALUE"),
        ("train", "No environment"),
        ("train --config missing.toml", "Cannot read missing.toml"),
        ("resume nowhere", "not a run folder"),
        ("eval nowhere", "not a run folder"),
        ("plot nowhere", "not a run folder"),
    ],
)
def test_a_mistake_is_one_line_and_leaves_nothing(cli, tmp_path, line, message):
    err = cli(line, 2)
    assert message in err and err.count("\n") == 1
    assert not list(tmp_path.iterdir())


def test_help_and_a_mistyped_flag_do_not_import_jax():
    code = """if True:
        import contextlib, sys
        from purejaxppo.cli.main import main
        for line in ("--help", "train --help", "train --gama 1", "train --gamma 2"):
            with contextlib.suppress(SystemExit):
                main(line.split())
        assert "jax" not in sys.modules"""
    assert "--kl-target" in python(code)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_config_reads_the_same_as_windows_saves_it(tmp_path, encoding, newline):
    (tmp_path / "s.toml").write_text(TOML, encoding, newline=newline)
    expected = {
        "env": "CartPole-v1",
        "steps": 1e6,
        "gamma": [0.9, 0.99],
        "env_params": {"gravity": 5},
    }
    assert read_config(tmp_path / "s.toml") == expected


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"gamma = [0.9\nsteps = 3", "not valid TOML.*line 2"),
        (TOML.encode("cp1252"), "save it as UTF-8"),
        (rb'out = "C:\Users\me"', "single quotes"),
        (rb'out = "runs\new"', "single quotes"),
    ],
)
def test_a_malformed_config_names_its_cause(tmp_path, data, message):
    (tmp_path / "s.toml").write_bytes(data)
    with pytest.raises(pp.InputError, match=message):
        read_config(tmp_path / "s.toml")


def test_a_mistyped_key_is_refused(cli, tmp_path):
    (tmp_path / "s.toml").write_text('env = "CartPole-v1"\nlearning-rate = 0.1')
    assert "the nearest is 'learning_rate'" in cli("train --config s.toml", 2)


def test_a_flag_beats_the_file_everywhere():
    file = {"gamma": 0.1, "env_params": {"g": 1, "m": 2}, "configs": [{"gamma": 0.2, "clip": 0.3}]}
    merged = with_flags(file, {"gamma": 0.9, "env_params": {"g": 5}})
    assert merged == {"gamma": 0.9, "env_params": {"g": 5, "m": 2}, "configs": [{"clip": 0.3}]}
