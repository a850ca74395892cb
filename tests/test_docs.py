"""The manual is true: its examples run, its links lead somewhere, and its names exist."""

import re
import sys
from itertools import takewhile
from pathlib import Path

import pytest
import yaml

import fl_fair as ff
from fl_fair import federation
from fl_fair.cli.main import COMMANDS, main
from fl_fair.core.installation import CONF
from fl_fair.experiments import server_app
from fl_fair.federation.flower_internals import server_identity
from fl_fair.training.method import CLIENT_HOOKS, SERVER_HOOKS
from tests.docs import options, samples
from tests.docs.options import parser
from tests.docs.pages import CHECKOUT, PAGES, anchors, blocks, links, quoted

# By page and first words. Any other block has to run. The arguments of `fl-fair` are still checked.
NOT_RUN = {
    "README.md": {
        "make demo": "creates an environment, and runs these tests",
        "pip install .": "needs a package index; `make wheel-check` and `make skinny-check`",
    },
    "architecture.md": {"rows → partition": "a diagram"},
    "deployment.md": {
        "export FLWR_DISABLE": "deployment/test_flwr_run.py",
        "for site in cleveland hungarian switzerland va; do\n": "deployment/slow_checks.py",
        "fl-fair coordinator": "deployment/slow_checks.py",
        "for site in cleveland hungarian switzerland va; do fl-fair": "deployment/slow_checks.py",
        "cd docker": "needs Docker; deployment/test_flwr_run.py",
    },
    "experiments.md": {
        "pip install hydra-submitit": "needs a cluster, and its launcher",
        "fl-fair reproduce": "dozens of runs; cli/test_reproduce.py runs a few",
    },
    "monitor.md": {
        "flwr run examples/monitor-app": "deployment/slow_checks.py",
        "flwr run examples/sklearn-app": "deployment/slow_checks.py",
    },
    "start-auditor.md": {"python3 -m venv": "needs a package index; `make skinny-check`"},
    "start-engineer.md": {
        "python3 -m venv": "needs a package index",
        "fl-fair run runtime=processes postprocess": "real processes; deployment/test_processes.py",
        "fl-fair run runtime=processes data": "real processes; deployment/test_processes.py",
    },
}
WRITTEN = {name: path for name, path in PAGES.items() if name != "options.md"}
SHORT = ["rounds=1", "training.epochs=1", "training.batch_size=512"]


def provide(words):
    for word in words:
        if not Path(name := word.rpartition("=")[2]).exists():
            samples.write_file(name)


def run_command(words, monkeypatch, capsys):
    if words[0].startswith("PYTHONPATH="):
        monkeypatch.syspath_prepend(Path(words.pop(0).partition("=")[2]).resolve())
    output = words[-1] if words[-2] == ">" else None
    program, *arguments = words[:-2] if output else words
    assert program == "fl-fair", f"Cannot run {words}. List its block in NOT_RUN, with the reason."
    provide(word for at, word in enumerate(arguments) if arguments[at - 1] != "-o")
    if arguments[0] == "run" and "--config-path" not in arguments:
        arguments = [re.sub(r"^(seed=\d+),.*", r"\1", word) for word in arguments] + SHORT
    capsys.readouterr()
    status, printed = main(arguments), capsys.readouterr()
    assert status == 0, f"{' '.join(words)}\n{printed.err}"
    if output:
        assert printed.out
        Path(output).write_text(printed.out)


def check_arguments(block):
    for program, *arguments in block.commands():
        if program == "fl-fair":
            arguments = list(takewhile(lambda word: word not in (">", "&"), arguments))
            parser(arguments[0]).parse_intermixed_args(arguments[1:])
            if arguments[0] == "run" and "-m" not in arguments:
                assert main([*arguments, "--cfg", "job"]) == 0
        elif program == "make":
            assert f"\n{arguments[0]}:" in (CHECKOUT / "Makefile").read_text()


def use_fragment(page, block):
    """Each block of data is given to the code that reads such data."""
    match page, block.language:
        case "formats.md", "json" if "fl-fair counts" in block.text:
            Path("example.json").write_text(block.text)
            assert main(["audit", "example.json"]) == 0
        case "formats.md", "json":
            provide(["rows.csv"])
            columns = ["--sensitive", "sex", "--score", "chance", "--threshold", "0.5"]
            assert main(["fix", "rows.csv", *columns, "-o", "rule.json"]) == 0
            lines = Path("rule.json").read_text().splitlines()
            real = next(line for line in lines if '"steps"' in line and '"at_least"' in line)
            assert set(re.findall(r'"(\w+)":', block.text)) == set(re.findall(r'"(\w+)":', real))
        case _:
            pytest.fail(f"Say here how to use this block, or list it in NOT_RUN:\n{block.text}")


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


@pytest.mark.parametrize("page", [name for name, path in WRITTEN.items() if blocks(path)])
def test_the_examples_run(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    if page != "README.md":  # drawing takes longer than these runs
        monkeypatch.setattr(server_app, "write_report", lambda path: None)
    variables = samples.variables(page)
    for block in blocks(PAGES[page]):
        if block.text.startswith(tuple(NOT_RUN.get(page, ()))):
            check_arguments(block)
        elif block.file_name:
            write(block.file_name, block.text)
            provide(re.findall(r'"([\w.]+)"', block.text))
            monkeypatch.delitem(sys.modules, Path(block.file_name).stem, raising=False)
            if "on PYTHONPATH" in block.text:
                monkeypatch.syspath_prepend(tmp_path)
        elif block.language == "python":
            with server_identity(1):
                exec(compile(block.text, page, "exec"), variables)
        elif block.language in ("sh", "bash", "console", "text", ""):
            for words in block.commands():
                run_command(words, monkeypatch, capsys)
        else:
            use_fragment(page, block)


def test_each_excuse_is_for_one_block():
    for page, excuses in NOT_RUN.items():
        for start, reason in excuses.items():
            assert sum(block.text.startswith(start) for block in blocks(PAGES[page])) == 1, start
            for test in re.findall(r"\S+\.py", reason):
                assert (CHECKOUT / "tests" / test).is_file()


def test_links_lead_somewhere():
    broken = []
    for page, path in PAGES.items():
        for link in links(path):
            name, _, anchor = link.partition("#")
            target = path.parent / name if name else path
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page}: {link}")
    assert broken == []


def test_the_readme_links_to_every_page():
    linked = {Path(link.partition("#")[0]).name for link in links(PAGES["README.md"])}
    assert PAGES.keys() - linked == {"README.md"}


def test_the_page_of_options_is_that_of_the_code():
    assert PAGES["options.md"].read_text(encoding="utf-8") == options.page(), "Run `make docs`."


def test_every_public_name_and_hook_is_named():
    spans = " ".join(span for spans in quoted(PAGES["python.md"]) for span in spans)
    public = {*ff.__all__, *federation.__all__, *SERVER_HOOKS, *CLIENT_HOOKS}
    assert public - set(re.findall(r"\w+", spans)) == set()


def config_keys():
    """The keys of the primary config's sections, and those of every group's choices."""
    primary = yaml.safe_load((CONF / "config.yaml").read_text())
    sections = list(primary.items())
    groups = [path for path in CONF.glob("*/*.yaml") if path.parent.name != "experiment"]
    choices = [(path.parent.name, yaml.safe_load(path.read_text())) for path in groups]
    choices = [(name, values.get(name, values)) for name, values in choices]
    found = [(name, values) for name, values in sections + choices if isinstance(values, dict)]
    return {f"{name}.{key}" for name, values in found for key in values}


def named_keys(page, sections):
    """In a list such as `training.epochs`, `.batch_size`, the section is written once."""
    for spans in quoted(PAGES[page]):
        section = None
        for word in " ".join(spans).split():
            match = re.fullmatch(r"(\w*)\.(\w+)(=.*)?", word)
            if match and match[2] != "safetensors":
                section = match[1] or section
                if section in sections:
                    yield f"{section}.{match[2]}"


def test_the_config_keys_and_choices_exist():
    keys = config_keys()
    sections = {key.partition(".")[0] for key in keys}
    named = {(page, key) for page in PAGES for key in named_keys(page, sections)}
    # Python names that look like config keys.
    python = {("python.md", f"federation.{name}") for name in federation.__all__}
    python |= {("monitor.md", "strategy.rounds"), ("monitor.md", "strategy.rule")}
    assert {(page, key) for page, key in named - python if key not in keys} == set()

    for page, path in PAGES.items():
        for word in " ".join(span for spans in quoted(path) for span in spans).split():
            match = re.fullmatch(r"\+?(\w+)=([a-z]\w*)", word)
            if match and (CONF / match[1]).is_dir():
                assert (CONF / match[1] / f"{match[2]}.yaml").is_file(), f"{page}: {word}"


def test_the_commands_and_flags_exist():
    flags = {command: set(parser(command)._option_string_actions) for command in COMMANDS}
    for page, path in WRITTEN.items():
        for span in (span for spans in quoted(path) for span in spans):
            words = span.replace("[no-]", "no-").split()
            if words[0] == "fl-fair" and len(words) > 1 and not words[1].startswith("-"):
                assert words[1] in COMMANDS, f"{page}: {span}"
                known = flags[words[1]]
            elif words[0].startswith("-"):
                known = set.union(*flags.values())
            else:
                continue
            assert {word for word in words if re.match("--?[a-z]", word)} <= known, (
                f"{page}: {span}"
            )
